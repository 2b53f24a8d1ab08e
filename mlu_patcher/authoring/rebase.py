"""`rebase`: carry every patch to another vLLM, and write down what became of each."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from mlu_patcher.authoring import guard_edits
from mlu_patcher.authoring.carrying import Carrier, CarryResult
from mlu_patcher.authoring.changes import Changes
from mlu_patcher.authoring.yaml_text import ManifestText
from mlu_patcher.check.subject import Subject
from mlu_patcher.check.workspace import Baselines, Workspace
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.problems import short_path
from mlu_patcher.manifest.reader import read_manifest
from mlu_patcher.manifest.versions import admits, parse_guard, parse_version, require_version
from mlu_patcher.source.releases import Release


@dataclass(frozen=True)
class Rebased:
    outcomes: list[CarryResult]
    changes: Changes


def rebase(subject: Subject, release: Release, baselines: Baselines) -> Rebased:
    version = require_version(release.version)
    if release.as_baseline is None:
        raise PatchError(f"vLLM {release.label} is no release, so it cannot be a `based_on`: use `--to git:REV`")
    changes = Changes()
    workspace = Workspace(release, changes.drafts)
    baselines.provide(release.as_baseline, workspace)
    carrier = Carrier(subject, workspace, baselines, changes)
    outcomes = {patch: carrier.carry(patch) for patch in _to_carry(subject.patches, version)}
    by_manifest: dict[Path, list[Patch]] = defaultdict(list)
    for patch in subject.patches:
        by_manifest[patch.manifest].append(patch)
    for patches in by_manifest.values():
        _Rewrite(patches, subject, version, baselines).run(outcomes, changes)
    return Rebased(list(outcomes.values()), changes)


def _to_carry(patches: Sequence[Patch], version: Version) -> list[Patch]:
    """Of patches that take turns by version, the one that applies here, or else the nearest."""
    groups: dict[object, list[Patch]] = defaultdict(list)
    for patch in patches:
        groups[patch.patch_set, patch.id, patch.is_variant or patch.action].append(patch)

    def distance(patch: Patch) -> tuple[bool, bool, tuple[int, ...]]:
        base = parse_version(patch.based_on) or max(patch.guard_edges, default=version)
        return not patch.admits(version), base > version, tuple(n if base > version else -n for n in base.release)

    def is_outranked(patch: Patch) -> bool:
        base = parse_version(patch.based_on)
        group = groups[patch.patch_set, patch.id, patch.is_variant or patch.action]
        in_turn = [o for o in group if patch.is_variant or (base and not o.admits(base))]
        return not patch.admits(version) and any(distance(other) < distance(patch) for other in in_turn)

    return [patch for patch in patches if not is_outranked(patch)]


class _Rewrite:
    """One manifest's guards and variants."""

    def __init__(self, patches: list[Patch], subject: Subject, version: Version, baselines: Baselines) -> None:
        self.patches, self.subject, self.version, self.baselines = patches, subject, version, baselines
        self.path, self.file_guard = patches[0].manifest, patches[0].file_guards.vllm
        self.release = Version(version.base_version)

    def run(self, outcomes: dict[Patch, CarryResult], changes: Changes) -> None:
        mine = [outcomes.get(patch, CarryResult(patch, "manual", "")) for patch in self.patches]
        is_carried = any(outcome.verdict in ("widened", "variant") for outcome in mine)
        if not is_carried and not any(o.verdict == "obsolete" and o.patch.admits(self.version) for o in mine):
            return
        text = ManifestText(changes.read(self.path), self.path)
        widens_file = bool(self.file_guard and not admits(parse_guard(self.file_guard), self.version))
        expected: list[tuple[str, bool]] = []
        for index, outcome in reversed(list(enumerate(mine))):
            expected[:0] = self._edit(text, index, outcome, widens_file=widens_file)
        if self.file_guard and widens_file:
            text.set_in_file("vllm", guard_edits.widened(self.file_guard, self.release))
        written = read_manifest(text.text, self.path, self.patches[0].patch_set)
        if [(str(patch.target), patch.admits(self.version)) for patch in written] != expected:
            raise PatchError(
                f"{short_path(self.path)} shares its guards through anchors: write them out, then run again"
            )
        changes.put(self.path, text.text)

    def _edit(
        self, text: ManifestText, index: int, outcome: CarryResult, *, widens_file: bool
    ) -> list[tuple[str, bool]]:
        """Returns the target of the entry, and of its variant, with whether each should now apply."""
        patch, variant = outcome.patch, outcome.variant
        own, applies = patch.own_guards.vllm, patch.admits(self.version)
        theirs = f"=={self.release}"
        if outcome.verdict == "widened":
            own, applies = own and guard_edits.widened(own, self.release), True
        elif applies and outcome.verdict in ("variant", "obsolete"):
            (own, theirs), applies = self._split(patch), False
        elif widens_file and (not own or admits(parse_guard(own), self.version)):
            own = ",".join(guard_edits.clauses_of(self.file_guard, own))  # It keeps the limit that the file gave it.
        if variant:
            variant = replace(variant, id=self._variant_id(patch))
            text.insert_after(index, _entry(variant, theirs))
        if own and guard_edits.clauses_of(own) != guard_edits.clauses_of(patch.own_guards.vllm):
            text.set_in_patch(index, "vllm", own)
        if variant and not patch.is_variant:
            text.set_in_patch(index, "id", variant.id)
        return [(str(patch.target), applies), *([(str(variant.target), True)] if variant else [])]

    def _split(self, patch: Patch) -> tuple[str, str]:
        baseline = self.baselines.of(patch)
        base = baseline.version if isinstance(baseline, Workspace) else None
        if base is None or base.public == self.version.public:
            raise PatchError(f"{patch.location}: no guard can tell vLLM {self.version} from `{patch.based_on}`")
        boundary = Version(self.version.public) if base.base_version == self.version.base_version else self.release
        return guard_edits.split(patch.own_guards.vllm, boundary, upward=base < self.version)

    def _variant_id(self, patch: Patch) -> str:
        """The id that it has already, unless other patches have that by default too."""
        namesakes = [other for other in self.subject.patches if other.full_id == patch.full_id]
        position = namesakes.index(patch)
        return patch.id if patch.is_variant or not position else f"{patch.id}-{position + 1}"


def _entry(patch: Patch, guard: str) -> dict[str, object]:
    own = patch.own_guards
    return {
        "target": str(patch.target),
        "id": patch.id,
        "vllm": guard,
        "based_on": patch.based_on,
        "requires": list(own.requires),
        "env": dict(own.env),
        "when": own.when and str(own.when),
        "action": patch.action.as_written,
        **({"replacement": str(patch.replacement)} if patch.replacement else {"value": patch.value}),
        "needs": list(patch.needs),
        "overrides": patch.overrides,
        "scope": patch.scope != "everywhere" and patch.scope,
        "ignore": sorted(patch.ignore),
        "watch": list(map(str, patch.watch)),
        "reason": patch.reason,
        "link": patch.link,
    }
