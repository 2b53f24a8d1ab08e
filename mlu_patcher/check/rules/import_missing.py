"""An import from vLLM fails. `suggestions` says where the name went.

It is a warning under `if TYPE_CHECKING:`, and for a dotted name in a string.
"""

from collections.abc import Iterator

from mlu_patcher.analysis.files.facts import Import, Quote
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check import missing_names, wording
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.rule import rule
from mlu_patcher.check.ty import findings


@rule("import-missing", "error", raises="ImportError", is_about_absence=True, fix=["moved_names"])
def find(upgrade: Upgrade) -> Iterator[Finding]:
    yield from by_name(upgrade)
    yield from findings.with_code("import-missing", upgrade)


def by_name(upgrade: Upgrade) -> Iterator[Finding]:
    yield from missing_names.with_code("import-missing", upgrade)
    for file in upgrade.project.checked:
        yield from filter(None, (_of_re_export(one, file, upgrade) for one in file.facts.imports if one.path))
        yield from filter(None, (_of_quote(quote, file, upgrade) for quote in file.facts.quotes))


def _of_re_export(imported: Import, file: PythonFile, upgrade: Upgrade) -> Finding | None:
    """A name that one of the project's modules had from `from vllm.module import *`."""
    holder = upgrade.project.files.get(imported.module)
    if holder is None or not any(one.name == "*" for one in holder.facts.imports):
        return None
    old = upgrade.old_at(file, imported.line, imported.column)
    before = old.resolver.resolve(imported.module, imported.path).symbol if old else None
    if before is None or not is_vllm(before.module) or imported.name in holder.facts.names:
        return None
    if upgrade.new.resolver.resolve(imported.module, imported.path).state != "missing":
        return None
    return wording.import_missing(upgrade, wording.target_of(before), file.location(imported.line, imported.column))


def _of_quote(quote: Quote, file: PythonFile, upgrade: Upgrade) -> Finding | None:
    """A string may be anything, such as a logger's name, so it counts only if it used to name something."""
    old = upgrade.old_at(file, quote.line, quote.column)
    wanted = old.named_by(quote.text) if old else None
    if wanted is None or upgrade.new.resolver.resolve(wanted.module, wanted.path).state != "missing":
        return None
    if upgrade.new.release.is_added(wanted) or wanted in upgrade.assigned:
        return None
    finding = wording.import_missing(upgrade, wanted, file.location(quote.line, quote.column))
    return finding.as_warning(", though only a string names it")
