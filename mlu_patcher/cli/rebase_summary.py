"""The outcome of `rebase`, gathered for people: the parts that every format shows."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from mlu_patcher.authoring.upgrading.outcome import Mend, Upgrade, passed_over
from mlu_patcher.authoring.verdicts import CarryResult
from mlu_patcher.check.findings import MOST_SEVERE_FIRST, Finding
from mlu_patcher.cli.check_causes import Cause, causes_among
from mlu_patcher.cli.terminal import counted
from mlu_patcher.cli.writing import what_was_written
from mlu_patcher.manifest.problems import short_path
from mlu_patcher.syntax import last_name


@dataclass
class Summary:
    result: Upgrade
    label: str
    wrote: bool
    in_place: bool
    shows_diff: bool
    has_markers: bool

    @cached_property
    def causes(self) -> list[Cause]:
        """Errors first, and stale copies last."""
        found = causes_among(self.result.left)
        return sorted(found, key=lambda one: (MOST_SEVERE_FIRST.index(one.finding.severity), bool(one.finding.diff)))

    @property
    def manual(self) -> list[CarryResult]:
        return [outcome for outcome in self.result.patches if outcome.verdict == "manual"]

    @property
    def copies(self) -> list[Mend]:
        return [mend for mend in self.result.mends if mend.kind == "copy"]

    @property
    def merged(self) -> list[Mend]:
        """Other stale copies turned out to need no change."""
        return [mend for mend in self.copies if mend.detail == "merged"]

    @property
    def still_different(self) -> list[str]:
        """A line for each copy that has all that can be merged, and differs from upstream where that has changed."""
        dropping = [mend for mend in self.copies if mend.passed_over]
        said = set(map(passed_over, dropping))
        others = [finding for finding in self.result.still_stale if finding.help not in said]
        return [*(f"{place_of(mend)}: {passed_over(mend)}" for mend in dropping), *map(stale_line, others)]

    @property
    def needs_a_person(self) -> bool:
        return bool(self.manual) or any(one.severity == "error" or one.code == "copy-stale" for one in self.result.left)

    def opening(self) -> Iterator[str]:
        changed = len(self.result.changes.changed)
        if self.in_place and changed and not self.wrote:
            written = f"Without --dry-run, this would change {counted(changed, 'file')}."
        else:
            written = what_was_written(changed, wrote=self.wrote)
        verdicts = Counter(outcome.verdict for outcome in self.result.patches)
        tally = ", ".join(f"{number} {verdict}" for verdict, number in sorted(verdicts.items()))
        patches = counted(len(self.result.patches), "patch")
        if not self.in_place:
            yield f"{patches} to vLLM {self.label}: {tally or 'none is meant for it'}. {written}"
            return
        kinds = Counter(mend.kind for mend in self.result.mends)
        merged = len(self.merged)
        stale = merged + len(self.result.unmerged)
        yield f"Rebased to vLLM {self.label}. {written}"
        followed = (
            f"{counted(kinds['name'], 'use')} of moved names and {counted(kinds['signature'], 'signature change')}"
        )
        yield f"Followed {followed}, and merged {merged} of {stale} stale {'copy' if stale == 1 else 'copies'}."
        if verdicts:
            yield f"{patches}: {tally}."
        left = len(self.causes) + len(self.manual)
        yield f"Left for you: {counted(left, 'cause')}." if left else "Nothing is left for you but to review and test."


def stale_line(finding: Finding) -> str:
    assert finding.location is not None
    where = f"{short_path(finding.location.file)}:{finding.location.line}"
    name = ".".join(finding.within[-2:]) or last_name(finding.name)
    return f"{where}: `{name}`: {finding.help or finding.message}"


def place_of(mend: Mend) -> str:
    return short_path(mend.file) + (f": `{'.'.join(mend.within)}`" if mend.within else "")
