"""Which findings the drafts have gained, and which fixes have brought each about."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from mlu_patcher.check.findings import Finding
from mlu_patcher.check.fix import Fix, FixKey
from mlu_patcher.manifest.errors import short_path
from mlu_patcher.pycode.syntax import last_name

# As warnings, these say that something wants a look, and would say so of upstream's own new code too.
_NO_FAULTS = (
    "copy-stale",
    "original-changed",
    "not-followed",
    "unresolved",
    "deprecated",
    "choice-changed",
    "type-mismatch",
)


def counts_against_a_fix(finding: Finding) -> bool:
    return finding.severity == "error" or (finding.severity == "warning" and finding.code not in _NO_FAULTS)


def gained(before: Iterable[Finding], after: Iterable[Finding]) -> list[Finding]:
    """Lines shift and names move, so a finding is known by its function and by the last part of its name."""

    def key(finding: Finding) -> tuple[object, ...]:
        name = last_name(finding.name.removesuffix(".__init__"))
        return finding.location and finding.location.file, finding.within, finding.code, name

    known = {(*key(one), severity) for one in before for severity in (one.severity, "warning")}
    return [finding for finding in after if (*key(finding), finding.severity) not in known]


def changed_words(fix: Fix, text: str) -> set[str]:
    """Those that it adds to a file's text, or removes. The fixes of moved names share a splice, but not their names."""
    if fix.kind == "name":
        return {last_name(fix.name)}
    before = Counter(word for start, end, _ in fix.splices for word in re.findall(r"\w+", text[start:end]))
    after = Counter(word for splice in fix.splices for word in re.findall(r"\w+", splice.text))
    return {*(before - after), *(after - before), *(alias for alias, _ in fix.imports)}


def blamed(finding: Finding, fixes: Sequence[Fix], words: Mapping[FixKey, set[str]]) -> list[Fix]:
    """The nearest ones that have to do with it. If the next draft still has it, the next nearest go too."""
    file, path = finding.location and finding.location.file, tuple(finding.name.partition(":")[2].split("."))
    name = last_name(finding.name.removesuffix(".__init__"))
    around = [fix for fix in fixes if fix.file == file and finding.within[: len(fix.within)] == fix.within]
    here = [fix for fix in around if fix.within == finding.within and fix.kind != "name"]
    of_the_name = [fix for fix in fixes if fix.within == path and fix.kind != "name"]
    with_the_word = [fix for fix in fixes if name in words[fix.key]]
    candidates = (
        [fix for fix in here if fix in with_the_word],
        here if finding.code == "call-mismatch" else [],
        of_the_name,
        [fix for fix in with_the_word if fix in around],
        [fix for fix in with_the_word if fix.file == file],
        here,
        with_the_word,
        [fix for fix in around if fix.kind != "name"],
    )
    return next(filter(None, candidates), [])


def as_reason(finding: Finding, fix: Fix) -> str:
    if finding.location is None or (finding.location.file, finding.within) == fix.place:
        return finding.message
    where = "" if finding.location.file == fix.file else f" of {short_path(finding.location.file)}"
    return f"in {f'`{finding.within[-1]}`' if finding.within else 'the top level'}{where}, {finding.message}"
