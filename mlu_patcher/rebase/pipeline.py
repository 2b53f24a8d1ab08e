"""The steps of `rebase --in-place`, in order. Each reads what those before it have drafted."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from mlu_patcher.activity import announce
from mlu_patcher.analysis import calls
from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.release import Baselines, Release
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check.findings import Finding, ReleaseResult
from mlu_patcher.check.report import check
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.names import Target
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.problems import ManifestError
from mlu_patcher.manifest.relations import Relations
from mlu_patcher.manifest.versions import require_version
from mlu_patcher.rebase import doubts, patches
from mlu_patcher.rebase.copies import merge_copies
from mlu_patcher.rebase.manifests import ManifestUpgrade
from mlu_patcher.rebase.moved_names import follow_moves
from mlu_patcher.rebase.package import Package
from mlu_patcher.rebase.parameters import OwnCalls, PassingOn
from mlu_patcher.rebase.renames import follow_renames
from mlu_patcher.rebase.result import Mend, PatchOutcome, RebaseResult, Unmerged, passed_over
from mlu_patcher.rebase.variants import to_carry
from mlu_patcher.source.releases import Release as ReleaseSource
from mlu_patcher.writing.changes import Changes

_MOST_ROUNDS = 5  # Of a step in which one change makes way for another.


def rebase_in_place(project: Project, source: ReleaseSource, baselines: Baselines) -> RebaseResult:
    return _Steps(project, source, baselines).run()


class _Steps:
    def __init__(self, project: Project, source: ReleaseSource, baselines: Baselines) -> None:
        self._project, self._source, self._baselines = project, source, baselines
        self._outcome = RebaseResult(Changes())
        self._changes = self._outcome.changes
        self._own_calls = OwnCalls(self._changes)
        self._renamed: dict[Target, str] = {}
        self._release = Release(source)
        self._carried = []
        if project.patches:
            version = require_version(source.version)
            in_use = patches.in_use(project, version, baselines)
            self._carried = to_carry(in_use, version, self._release)
        # Each patch that is carried over stands in for all of its variants, on both releases.
        self._standing = {patch: patches.unguarded(patch) for patch in self._carried}
        retired = [patch for patch in project.patches if patch not in self._standing]
        self._package = Package(self._as_it_stands(), retired, self._release, baselines, self._changes)

    def run(self) -> RebaseResult:
        misfits_before = self._misfit_keys()
        self._mend_code()
        obsolete = self._follow_targets()
        result = self._checked()
        for _ in range(_MOST_ROUNDS):  # An override is renamed only once no other use has the old name.
            if not self._follow_renames(result):
                break
            result = self._checked()
        self._settle_patches(result, obsolete)
        self._sort_findings(result)
        self._outcome.left += self._new_misfits(misfits_before)
        listed = {finding.location for finding in self._outcome.left}
        self._outcome.left += [doubt for doubt in self._doubts() if doubt.location not in listed]
        return self._outcome

    def _follow_renames(self, result: ReleaseResult) -> bool:
        return self._in_each_share(lambda one: follow_renames(one, result.findings, self._changes, self._renamed))

    def _doubts(self) -> Iterator[Finding]:
        for upgrade, *_ in self._package.shares():
            yield from self._own_calls.doubts(upgrade)
            yield from doubts.uses_of_old_names(upgrade, self._renamed)
            yield from doubts.lost_optional_imports(upgrade)

    def _mend_code(self) -> None:
        announce("Following changed signatures")
        passing_on = PassingOn(self._changes, self._own_calls)
        for _ in range(_MOST_ROUNDS):
            if not self._in_each_share(passing_on.overrides) or not self._in_each_share(self._own_calls.follow):
                break
        # Before the moves, while the copies' names are still those of the originals that they are compared with.
        self._merge_copies()
        announce("Following moved names")
        for _ in range(2):  # Once a monkey patch has followed its name, it no longer supplies that to imports.
            self._in_each_share(lambda upgrade: follow_moves(upgrade, self._changes))

    def _merge_copies(self) -> None:
        """Again without those whose merged calls do not fit a function of the plugin's own."""
        announce("Merging upstream's changes into copies")
        drafts, mends, known = dict(self._changes.drafts), list(self._outcome.mends), self._misfit_keys()
        while True:
            for share in self._package.shares():
                merge_copies(share, self._outcome)
            merged = {(mend.file, mend.within) for mend in self._outcome.mends if mend.kind == "copy"}
            places = {(one.location.file, one.within): one for one in self._new_misfits(known) if one.location}
            vetoes = {place: f"after merging, {one.message}" for place, one in places.items() if place in merged}
            if not vetoes:
                return
            self._outcome.vetoes.update(vetoes)
            self._outcome.mends, self._outcome.unmerged = list(mends), []
            self._changes.drafts.clear()
            self._changes.drafts.update(drafts)

    def _in_each_share(self, step: Callable[[Upgrade], Iterable[Mend]]) -> bool:
        """Whether it has changed anything."""
        mends = [mend for share in self._package.shares() for mend in step(share.upgrade)]
        self._outcome.mends += mends
        return bool(mends)

    def _as_it_stands(self) -> Project:
        exchanged = {
            patch: [self._standing[patch]] if patch in self._standing else [] for patch in self._project.patches
        }
        return self._project.with_patches(exchanged)

    def _follow_targets(self) -> list[Patch]:
        """Returns the patches that upstream has made obsolete."""
        followed = patches.followed(self._as_it_stands(), self._release, self._baselines)
        self._standing = {patch: followed[old] for patch, old in self._standing.items() if old in followed}
        return [patch for patch in self._carried if patch not in self._standing]

    def _checked(self) -> ReleaseResult:
        """With the old `based_on`, since against the new one nothing would be new."""
        return check(self._as_it_stands().with_drafts(self._changes.drafts), [self._source], self._baselines).results[0]

    def _settle_patches(self, result: ReleaseResult, obsolete: list[Patch]) -> None:
        if not self._project.patches:
            return
        version, results = require_version(self._source.version), {one.patch: one for one in result.patches}
        outcomes = {
            patch: PatchOutcome(patch, "obsolete", "upstream now contains this patch's change") for patch in obsolete
        }
        up_to_date = self._package.up_to_date_among(self._standing.values(), self._outcome)
        for patch, standing in self._standing.items():
            outcomes[patch] = patches.verdict_on(
                patch, results[standing], applies=patch.admits(version), is_merged=standing in up_to_date
            )
        outcomes = patches.waiting_for_others(outcomes, self._project, version)
        by_manifest: dict[Path, list[Patch]] = defaultdict(list)
        for patch in self._project.patches:
            by_manifest[patch.manifest].append(patch)
        shared_ids = {
            name for name, count in Counter(one.full_id for one in self._project.patches).items() if count > 1
        }
        manifests = ManifestUpgrade(outcomes, shared_ids, self._source, self._baselines)
        written: dict[Patch, list[Patch]] = {}
        for of_manifest in by_manifest.values():
            new = manifests.rewrite(of_manifest, self._changes)
            written.update((patch, [one]) for patch, one in zip(of_manifest, new, strict=True))
        for patch in self._carried:
            # A person is sent to the line that the entry now has.
            is_left = outcomes[patch].verdict == "manual"
            self._outcome.patches.append(replace(outcomes[patch], patch=written[patch][0] if is_left else patch))
        try:
            Relations(self._project.with_patches(written).all_patches)
        except ManifestError as error:
            advice = "give each patch on a target that has moved an `id`, and run again"
            raise PatchError(f"nothing was written, because then {error.problems[0].message}: {advice}") from None

    def _sort_findings(self, result: ReleaseResult) -> None:
        """A copy that was merged can still differ from upstream's new code, and `check` may then call it stale."""
        outcome = self._outcome
        copies: dict[Path, list[Mend | Unmerged]] = defaultdict(list)
        for unmerged in outcome.unmerged:
            copies[unmerged.file].append(unmerged)
        for mend in (mend for mend in outcome.mends if mend.kind == "copy"):
            copies[mend.file].append(mend)
        for finding in (one for one in result.findings if one.severity != "note"):
            near = copies[finding.location.file] if finding.code == "copy-stale" and finding.location else []
            copy = next((one for one in near if _is_about(finding, one)), None)
            if copy is None:
                outcome.left.append(finding)
            elif isinstance(copy, Unmerged):
                outcome.left.append(
                    replace(finding, help=copy.reason, particular=copy.reason, cause=copy.cause or finding.cause)
                )
            else:
                outcome.still_stale.append(replace(finding, help=_why_still_stale(copy), own_severity="note"))

    def _misfit_keys(self) -> set[object]:
        misfits = (misfit for share in self._package.shares() for misfit in calls.own_misfits(share.upgrade))
        return {(file.path, str(callee), reason) for file, _, callee, reasons in misfits for reason in reasons}

    def _new_misfits(self, known: set[object]) -> Iterator[Finding]:
        """`check` passes over the plugin's calls of its own functions, of which an upgrade can change either side."""
        for share in self._package.shares():
            for file, call, callee, reasons in calls.own_misfits(share.upgrade):
                why = "; ".join(reason for reason in reasons if (file.path, str(callee), reason) not in known)
                cause = f"a call no longer fits your own `{'.'.join(callee.path)}`"
                functions = [block for block in file.blocks_at(call.line) if block.kind == "function"]
                if why:
                    yield Finding(
                        "call-mismatch",
                        f"{cause}: {why}",
                        location=file.location(call.line, call.column),
                        name=str(callee),
                        cause=cause,
                        particular=why,
                        within=tuple(functions[0].path) if functions else (),
                    )


def _is_about(finding: Finding, copy: Mend | Unmerged) -> bool:
    """A finding inside a function has the path of the outermost one."""
    is_inside = copy.within[: len(finding.within)] == finding.within and copy.name == finding.name
    return copy.within == finding.within or is_inside


def _why_still_stale(mend: Mend) -> str:
    if mend.passed_over:
        return passed_over(mend)
    if mend.detail == "merged":
        return "it has upstream's changes, beside your own"
    return "nothing of upstream's change is left to make in it"
