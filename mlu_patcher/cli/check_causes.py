"""Findings in the user's code, gathered by what caused them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from mlu_patcher.check.findings import Finding, listed, worst
from mlu_patcher.check.report import CheckReport
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.problems import Location, short_path


@dataclass
class Cause:
    """One change of vLLM's, and the places that it breaks, each as its first release has it."""

    places: dict[tuple[Location, str], Finding] = field(default_factory=dict)
    positions: list[int] = field(default_factory=list)  # Of the releases that have it.
    patches: dict[Patch, None] = field(default_factory=dict)  # Those that reach a place.

    @cached_property
    def finding(self) -> Finding:
        """The one that speaks for all."""
        return worst(self.places.values())

    @property
    def headline(self) -> str:
        return self.finding.message if len(self.places) == 1 else self.finding.cause

    @property
    def advice(self) -> str:
        """The help, if it is the same for every place."""
        return self.finding.help if len({one.help for one in self.places.values()}) == 1 else ""

    def notes(self) -> Iterator[tuple[str, str]]:
        """Labelled lines that say what vLLM changed."""
        finding = self.finding
        yield from finding.labelled_signatures
        yield from ((label, f"{short_path(where.file)}:{where.line}") for label, where in finding.related)
        if self.patches:
            yield "reached by", listed((patch.id for patch in self.patches), 3)
        if finding.code == "import-missing" and len({one.name for one in self.places.values()}) > 1:
            yield from self._new_homes()
        else:
            yield from (("help", text) for text in dict.fromkeys(one.help for one in self.places.values()) if text)
            yield from (("or", other) for other in finding.suggestions[1:])

    def place_lines(self) -> Iterator[tuple[str, str]]:
        """Where, and what is particular there. Places in one file that have nothing particular share a line."""
        lines: dict[tuple[str, str], dict[int, None]] = {}
        for (where, _), finding in sorted(self.places.items(), key=lambda place: place[0]):
            lines.setdefault((short_path(where.file), self._detail(finding)), {})[where.line] = None
        for (file, detail), numbers in lines.items():
            yield f"{file}:{', '.join(map(str, numbers))}", detail

    def _detail(self, finding: Finding) -> str:
        particular = finding.message if finding.particular is None else finding.particular
        if particular == finding.cause:
            particular = ""
        if finding.severity == self.finding.severity:
            return particular
        return f"{finding.severity}: {particular}" if particular else finding.severity

    def _new_homes(self) -> Iterator[tuple[str, str]]:
        """For the names of a module that is gone."""
        names: dict[str, dict[str, None]] = {}
        for finding in self.places.values():
            old_name = finding.name.rpartition(":")[2]
            module, _, new_name = "".join(finding.suggestions[:1]).partition(":")
            label = old_name if new_name in ("", old_name) else f"{old_name}` as `{new_name}"
            names.setdefault(module, {})[label] = None
        for module, moved in sorted(names.items(), key=lambda item: not item[0]):
            every = listed(moved, len(moved))
            yield ("help", f"`{module}` now has {every}") if module else ("no new home is known for", every)


def causes(report: CheckReport) -> list[Cause]:
    found: dict[str, Cause] = {}
    for position, release in enumerate(report.results):
        carriers: dict[Location | None, list[Patch]] = {}
        for result in release.patches:
            for finding in result.findings:
                carriers.setdefault(line_of(finding), []).append(result.patch)
        for finding in release.findings:
            assert finding.location is not None
            cause = found.setdefault(finding.cause, Cause())
            cause.places.setdefault((finding.location, finding.name), finding)
            cause.positions = sorted({*cause.positions, position})
            cause.patches.update(dict.fromkeys(carriers.get(line_of(finding), ())))
    return list(found.values())


def causes_among(findings: Iterable[Finding]) -> list[Cause]:
    """For one release."""
    found: dict[str, Cause] = {}
    for finding in findings:
        assert finding.location is not None
        found.setdefault(finding.cause, Cause()).places.setdefault((finding.location, finding.name), finding)
    return list(found.values())


def line_of(finding: Finding) -> Location | None:
    """The line of the user's Python that a finding is about. A patch's own check names it as a related place."""
    where = next((where for label, where in finding.related if label == "used at"), finding.location)
    return Location(where.file, where.line) if where else None
