"""The way in: the findings on a plugin's code, from the cache if nothing has changed."""

from collections.abc import Sequence
from contextlib import suppress

from mlu_patcher.check.code import stored
from mlu_patcher.check.code.reading.plugin import Plugin
from mlu_patcher.check.code.setting import Replacement, Setting
from mlu_patcher.check.code.typed.program import find_ty
from mlu_patcher.check.findings import Finding
from mlu_patcher.source.cache import Entry


def check_code(
    plugin: Plugin, now: Setting, then: Setting | None, replacements: Sequence[Replacement]
) -> list[Finding]:
    ty = find_ty()
    files = [[file.key for file in group] for group in (plugin.files.values(), plugin.checked)]
    entry = Entry("code", now.key, then.key if then else "", ty.identity if ty else "", ascii([files, replacements]))
    with suppress(LookupError):
        return list(map(stored.finding_from, entry.read()))

    from mlu_patcher.check.code.comparison import Comparison  # A repeat does without all of the rules.
    from mlu_patcher.check.code.examination import Examination

    examination = Examination(Comparison(plugin, now, then, replacements), ty)
    findings = examination.findings()
    if not examination.inference.has_failed:
        entry.write(list(map(stored.finding_as_data, findings)))
    return findings
