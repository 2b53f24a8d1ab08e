"""`rebase`: carry every patch to another vLLM, and write down what became of each."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.release import Baselines, Release
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.plan import source_mismatch
from mlu_patcher.manifest.problems import short_path
from mlu_patcher.manifest.reader import read_manifest
from mlu_patcher.manifest.versions import admits, parse_guard, parse_version, require_version
from mlu_patcher.rebase.carrying import Carrier
from mlu_patcher.rebase.guards import clauses_of, split, widened
from mlu_patcher.rebase.result import PatchOutcome
from mlu_patcher.source.releases import Release as ReleaseSource
from mlu_patcher.writing.changes import Changes
from mlu_patcher.writing.yaml_text import ManifestText
from mlu_patcher.writing.yaml_writing import Entry, supply_of


@dataclass(frozen=True)
class Rebased:
    """What became of each patch, and the edits that record it, not yet written."""

    outcomes: list[PatchOutcome]
    changes: Changes


def rebase(project: Project, source: ReleaseSource, baselines: Baselines) -> Rebased:
    """Draft the guards, variants and modules that make the subject's patches work on `source` too."""
    version = require_version(source.version)
    based_on = require_baseline(source)
    changes = Changes()
    release = Release(source, changes.drafts)
    baselines.provide(based_on, release)
    carrier = Carrier(project, release, baselines, changes)
    outcomes = carrier.carry_all(to_carry(project.patches, version, release))
    by_manifest: dict[Path, list[Patch]] = defaultdict(list)
    for patch in project.patches:
        by_manifest[patch.manifest].append(patch)
    variant_ids = _variant_ids(project.patches)
    for patches in by_manifest.values():
        _ManifestRewrite(patches, variant_ids, version, baselines).run(outcomes, changes)
    return Rebased(list(outcomes.values()), changes)


def require_baseline(source: ReleaseSource) -> str:
    if source.as_baseline is None:
        raise PatchError(f"vLLM {source.label} is no release, so it cannot be a `based_on`: use `--to git:REV`")
    return source.as_baseline


def to_carry(patches: Sequence[Patch], version: Version, release: Release) -> list[Patch]:
    """Of patches that take turns by version, the one that applies here, or else the nearest unless it is to end."""
    patches = [patch for patch in patches if not source_mismatch(patch, release.stock)]
    groups: dict[object, list[Patch]] = defaultdict(list)
    for patch in patches:
        groups[_group_of(patch)].append(patch)
    nearest = (patch for patch in patches if not _is_outranked(patch, groups[_group_of(patch)], version))
    return [patch for patch in nearest if not ("unported" in patch.ignore and patch.end_before(version))]


def ending(patch: Patch) -> list[str]:
    """The `ignore` of a patch that upstream has made obsolete."""
    return sorted({*patch.ignore, "unported"})


def _group_of(patch: Patch) -> object:
    """Variants share an id. Without a written id, only patches with the same action can stand in for each other."""
    return patch.patch_set, patch.id, patch.is_variant or patch.action


def _is_outranked(patch: Patch, group: list[Patch], version: Version) -> bool:
    if patch.admits(version):
        return False
    base = parse_version(patch.based_on)
    for other in group:
        takes_turns = patch.is_variant or (base and not other.admits(base))
        if takes_turns and _distance(other, version) < _distance(patch, version):
            return True
    return False


def _distance(patch: Patch, version: Version) -> tuple[bool, bool, tuple[int, ...]]:
    """Sorts a patch that applies first, then those for older releases from the newest, then those for newer ones."""
    base = parse_version(patch.based_on) or max(patch.guard_edges, default=version)
    is_newer = base > version
    nearness = base.release if is_newer else tuple(-number for number in base.release)
    return not patch.admits(version), is_newer, nearness


class _NewGuards(NamedTuple):
    of_patch: str | None
    of_variant: str
    patch_applies: bool  # On the new release, once the manifest is edited.


class _ManifestRewrite:
    """One manifest's guards and variants."""

    def __init__(self, patches: list[Patch], ids: dict[Patch, str], version: Version, baselines: Baselines) -> None:
        self.patches, self.variant_ids, self.version, self.baselines = patches, ids, version, baselines
        self.path, self.file_guard = patches[0].manifest, patches[0].file_guards.vllm
        self.release = Version(version.base_version)

    def run(self, outcomes: dict[Patch, PatchOutcome], changes: Changes) -> None:
        # A patch that was not carried stays as it is, as a manual one does.
        mine = [outcomes.get(patch, PatchOutcome(patch, "manual", "")) for patch in self.patches]
        if not any(map(self._needs_edit, mine)):
            return
        text = ManifestText(changes.read(self.path), self.path)
        moves_any = any(outcome.verdict in ("widened", "variant") for outcome in mine)
        widens_file = bool(moves_any and self.file_guard and not admits(parse_guard(self.file_guard), self.version))
        file_guard = widened(self.file_guard, self.release) if self.file_guard and widens_file else None
        keys: dict[int, Entry] = {}
        variants: dict[int, Entry] = {}
        intended: list[Patch] = []
        for index, outcome in enumerate(mine):
            keys[index], patch, variant = self._plan(outcome, file_guard)
            intended.append(patch)
            if variant:
                variants[index] = _entry(variant)
                intended.append(variant)
        text.set_in_patches(keys)
        text.insert_after_each(variants)
        if file_guard:
            text.set_in_file("vllm", file_guard)
        self._verify(text.text, intended)
        changes.put(self.path, text.text)

    def _needs_edit(self, outcome: PatchOutcome) -> bool:
        if outcome.verdict == "obsolete":
            return outcome.patch.admits(self.version) or "unported" not in outcome.patch.ignore
        return outcome.verdict in ("widened", "variant")

    def _verify(self, text: str, intended: list[Patch]) -> None:
        """Read the result as the runtime will."""
        written = read_manifest(text, self.path, self.patches[0].patch_set)
        if list(map(_meaning, written)) != list(map(_meaning, intended)):
            raise PatchError(f"{short_path(self.path)} would not say what it should, so nothing was written")

    def _plan(self, outcome: PatchOutcome, file_guard: str | None) -> tuple[Entry, Patch, Patch | None]:
        """The keys to set in an entry, what it then is, and its variant. `file_guard` is the file's, if that is new."""
        patch, variant = outcome.patch, outcome.variant
        guards = self._new_guards(outcome, widens_file=bool(file_guard))
        file_guards = patch.file_guards._replace(vllm=file_guard or self.file_guard)
        keys: dict[str, object] = {}
        edited = replace(patch, file_guards=file_guards)
        if outcome.verdict == "obsolete" and "unported" not in patch.ignore:
            keys["ignore"], edited = ending(patch), replace(edited, ignore=frozenset(ending(patch)))
        if guards.of_patch and clauses_of(guards.of_patch) != clauses_of(patch.own_guards.vllm):
            keys["vllm"] = guards.of_patch
            edited = replace(edited, own_guards=patch.own_guards._replace(vllm=guards.of_patch))
        if variant:
            edited = replace(edited, id=self.variant_ids[patch], is_variant=True)
            keys["id"] = edited.id
            own_guards = variant.own_guards._replace(vllm=guards.of_variant)
            variant = replace(variant, id=edited.id, is_variant=True, file_guards=file_guards, own_guards=own_guards)
        if edited.admits(self.version) != guards.patch_applies or (variant and not variant.admits(self.version)):
            raise PatchError(f"{patch.location}: its guards cannot be made to fit vLLM {self.version}")
        return keys, edited, variant

    def _new_guards(self, outcome: PatchOutcome, *, widens_file: bool) -> _NewGuards:
        patch = outcome.patch
        own, applies = patch.own_guards.vllm, patch.admits(self.version)
        only_this_release = f"=={self.release}"
        if outcome.verdict == "widened":
            wider = widened(own, self.release) if own else own
            return _NewGuards(wider, only_this_release, patch_applies=True)
        if applies and outcome.verdict in ("variant", "obsolete"):
            old_side, new_side = self._split(patch)
            return _NewGuards(old_side, new_side, patch_applies=False)
        if widens_file and (not own or admits(parse_guard(own), self.version)):
            own = ",".join(clauses_of(self.file_guard, own))  # It keeps the limit that the file gave it.
        return _NewGuards(own, only_this_release, patch_applies=applies)

    def _split(self, patch: Patch) -> tuple[str, str]:
        """The patch's guard, cut between the release that it is based on and the new one."""
        baseline = self.baselines.of(patch)
        base = baseline.version if isinstance(baseline, Release) else None
        if base is None or base.public == self.version.public:
            raise PatchError(f"{patch.location}: no guard can tell vLLM {self.version} from `{patch.based_on}`")
        boundary = Version(self.version.public) if base.base_version == self.version.base_version else self.release
        return split(patch.own_guards.vllm, boundary, upward=base < self.version)


def _variant_ids(patches: Sequence[Patch]) -> dict[Patch, str]:
    """The id that each has already, unless earlier patches have that by default too."""
    seen: Counter[str] = Counter()
    ids = {}
    for patch in patches:
        seen[patch.full_id] += 1
        ids[patch] = patch.id if patch.is_variant or seen[patch.full_id] == 1 else f"{patch.id}-{seen[patch.full_id]}"
    return ids


def _meaning(patch: Patch) -> dict[str, object]:
    """All of a patch but where it is written."""
    meaning = {one.name: getattr(patch, one.name) for one in fields(patch) if "location" not in one.name}
    meaning["edits"] = [edit.meaning for edit in patch.edits]
    meaning["value"] = repr(patch.value)  # To `==`, 1 is True and NaN is not itself.
    meaning["own_guards"] = patch.own_guards._replace(vllm=",".join(clauses_of(patch.own_guards.vllm)))
    return meaning


def _entry(patch: Patch) -> dict[str, object]:
    """A variant's manifest entry. Empty keys are left out when it is written."""
    own = patch.own_guards
    return {
        "target": str(patch.target),
        "id": patch.id,
        "vllm": own.vllm,
        "based_on": patch.based_on,
        "has": list(map(str, own.has)),
        "lacks": list(map(str, own.lacks)),
        "requires": list(own.requires),
        "env": dict(own.env),
        "when": str(own.when) if own.when else None,
        "action": patch.action.as_written,
        **supply_of(patch),
        "needs": list(patch.needs),
        "overrides": patch.overrides,
        "scope": None if patch.scope == "everywhere" else patch.scope,
        "ignore": sorted(patch.ignore),
        "watch": list(map(str, patch.watch)),
        "reason": patch.reason,
        "link": patch.link,
    }
