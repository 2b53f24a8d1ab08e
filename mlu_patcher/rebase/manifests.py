"""Writing what became of each patch into its manifest: guards, targets, `based_on` and variants."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path

from packaging.version import Version

from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.release import Baselines, Release
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest import document
from mlu_patcher.manifest.errors import ManifestError, short_path
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.reader import read_manifest
from mlu_patcher.manifest.relations import Relations
from mlu_patcher.manifest.versions import admits, parse_guard, require_version
from mlu_patcher.rebase.guards import clauses_of, split, starting_at, widened
from mlu_patcher.rebase.patches import will_apply
from mlu_patcher.rebase.result import PatchOutcome
from mlu_patcher.releases.specs import ReleaseSource
from mlu_patcher.writing.changes import Changes
from mlu_patcher.writing.yaml_text import ManifestText
from mlu_patcher.writing.yaml_writing import supply_of

_Keys = dict[str, object]
_NOT_THE_MEANING = {"id", "is_variant", "based_on", "location", "key_locations", "ambiguities"}


def require_baseline(source: ReleaseSource) -> str:
    if source.as_baseline is None:
        raise PatchError(f"vLLM {source.label} is no release, so it cannot be a `based_on`: use `--to git:REV`")
    return source.as_baseline


def write_manifests(
    project: Project, outcomes: Mapping[Patch, PatchOutcome], release: Release, baselines: Baselines, changes: Changes
) -> list[PatchOutcome]:
    """Drafts them. Returns the outcomes, in which a patch for a person has the line that its entry now has."""
    if not project.patches:
        return []
    by_manifest: dict[Path, list[Patch]] = defaultdict(list)
    for patch in project.patches:
        by_manifest[patch.manifest].append(patch)
    writer, written = _Writer(project.patches, outcomes, release, baselines), {}
    for patches in by_manifest.values():
        written.update(writer.rewrite(patches, changes))
    try:
        Relations(project.with_patches(written).all_patches)
    except ManifestError as error:
        advice = "give each patch on a target that has moved an `id`, and run again"
        raise PatchError(f"nothing was written, because then {error.problems[0].message}: {advice}") from None
    return [
        replace(one, patch=written[patch][0]) if one.verdict == "manual" else one for patch, one in outcomes.items()
    ]


class _Writer:
    """A patch that has no outcome stays as it is, as a `manual` one does."""

    def __init__(
        self, patches: Sequence[Patch], outcomes: Mapping[Patch, PatchOutcome], release: Release, baselines: Baselines
    ) -> None:
        self._outcomes, self._release, self._baselines = outcomes, release, baselines
        self._version, self._based_on = require_version(release.source.version), require_baseline(release.source)
        self._edge = Version(self._version.base_version)  # As guards name the release.
        self._id_counts, self._variant_ids = Counter(patch.full_id for patch in patches), _variant_ids(patches)

    def rewrite(self, patches: Sequence[Patch], changes: Changes) -> dict[Patch, list[Patch]]:
        """Given all of one manifest's patches, returns each as it is written, with its variant."""
        if all(self._verdict(patch) == "current" or patch not in self._outcomes for patch in patches):
            return {patch: [patch] for patch in patches}
        path, patch_set = patches[0].manifest, patches[0].patch_set
        text = ManifestText(changes.read(path), path)
        root = document.parse(text.text, path, [])
        assert root is not None
        file_keys = self._keys_of_file(patches, has_baseline=root.get("based_on") is not None)
        all_move = all(self._verdict(patch) == "moved" for patch in patches)
        keys = {}
        for index, (patch, entry) in enumerate(zip(patches, root.entries["patches"][1].items, strict=True)):
            keys[index] = self._keys_of_entry(patch)
            guard = self._guard_of(patch, widens_file="vllm" in file_keys, all_move=all_move)
            if clauses_of(guard) != clauses_of(patch.own_guards.vllm):
                keys[index]["vllm"] = guard
            if entry.get("based_on") is None:
                keys[index] |= self._kept_baseline(patch, file_keys, is_the_files=root.get("based_on") is not None)
            elif self._verdict(patch) == "moved":
                keys[index] = {"based_on": self._based_on, **keys[index]}
        text.set_in_patches(keys)
        moved = {index: self._variant(patch) for index, patch in enumerate(patches) if self._verdict(patch) == "moved"}
        changed = {index: one for index, one in moved.items() if one.edits != patches[index].edits}
        if changed:
            edits = {index: ({"edits": supply_of(one)["edits"]}, ()) for index, one in changed.items()}
            text.exchange_in_patches("edits", edits)
        with_variant = {index: patch for index, patch in enumerate(patches) if self._verdict(patch) == "variant"}
        text.insert_after_each({index: _entry(self._guarded_variant(patch)) for index, patch in with_variant.items()})
        for key, value in file_keys.items():
            text.set_in_file(key, value)
        result = iter(read_manifest(text.text, path, patch_set))
        written = {one: [next(result) for _ in range(1 + (self._verdict(one) == "variant"))] for one in patches}
        for patch, entries in written.items():
            self._verify(patch, entries)
        changes.put(path, text.text)
        return written

    def _verdict(self, patch: Patch) -> str:
        return self._outcomes[patch].verdict if patch in self._outcomes else "manual"

    def _variant(self, patch: Patch) -> Patch:
        """With the patch's own guards."""
        variant = self._outcomes[patch].variant
        assert variant is not None
        return replace(variant, file_guards=patch.file_guards, own_guards=patch.own_guards)

    def _keys_of_file(self, patches: Sequence[Patch], *, has_baseline: bool) -> dict[str, str]:
        verdicts, guard = set(map(self._verdict, patches)), patches[0].file_guards.vllm
        new_guard = guard
        if guard and verdicts == {"moved"}:
            new_guard = starting_at(guard, self._edge)
        elif guard and verdicts & {"moved", "widened", "variant"} and not admits(parse_guard(guard), self._version):
            new_guard = widened(guard, self._edge)
        keys = {"vllm": new_guard} if new_guard and clauses_of(new_guard) != clauses_of(guard) else {}
        return {**keys, "based_on": self._based_on} if has_baseline and "moved" in verdicts else keys

    def _guard_of(self, patch: Patch, *, widens_file: bool, all_move: bool) -> str | None:
        """The entry's own `vllm` guard."""
        verdict, own, of_file = self._verdict(patch), patch.own_guards.vllm, patch.file_guards.vllm
        if verdict == "moved" and own:
            return starting_at(own, self._edge)
        if verdict == "moved":  # The file's guard goes on admitting old releases, for the patches that stay.
            return f">={self._edge}" if of_file and not all_move else None
        if verdict == "widened":
            return own and widened(own, self._edge)
        if patch.admits(self._version):
            return self._split(patch)[0] if verdict in ("variant", "obsolete") else own
        if widens_file and (not own or admits(parse_guard(own), self._version)):
            return ",".join(clauses_of(of_file, own))  # It keeps the limit that the file gave it.
        return own

    def _split(self, patch: Patch) -> tuple[str, str]:
        """The patch's guard, cut between the release that it is based on and the new one."""
        baseline = self._baselines.opened(patch.based_on)
        base = baseline.version if baseline and baseline.version else self._version
        is_a_prerelease_apart = base.base_version == self._version.base_version and base != self._version
        boundary = Version(self._version.public) if is_a_prerelease_apart else self._edge
        return split(patch.own_guards.vllm, boundary, upward=base <= self._version)

    def _keys_of_entry(self, patch: Patch) -> _Keys:
        """Those besides its guard, its `based_on` and its edits."""
        verdict = self._verdict(patch)
        if verdict == "obsolete" and "unported" not in patch.ignore:
            return {"ignore": sorted({*patch.ignore, "unported"})}
        if verdict != "moved":
            return {"id": self._variant_ids[patch]} if verdict == "variant" else {}
        new, keys = self._variant(patch), _Keys()
        if new.target != patch.target:
            keys["target"] = str(new.target)
            # Others may name it by its old target. An id that two patches wrote out would make them variants.
            keys |= {"id": patch.id} if self._id_counts[patch.full_id] == 1 else {}
        if new.watch != patch.watch:
            keys["watch"] = list(map(str, new.watch))
        if (new.using, new.replacement) != (patch.using, patch.replacement):
            keys |= {key: value for key, value in supply_of(new).items() if key != "edits"}
        return keys

    def _kept_baseline(self, patch: Patch, file_keys: Mapping[str, str], *, is_the_files: bool) -> _Keys:
        """A patch that stays behind gets its own `based_on`, if it had the file's old one or that of `--based-on`."""
        if self._verdict(patch) == "moved" or not patch.based_on:
            return {}
        if is_the_files:
            return {"based_on": patch.based_on} if "based_on" in file_keys else {}
        baseline = self._baselines.opened(patch.based_on) if patch in self._outcomes else None
        return {"based_on": baseline.source.as_baseline} if baseline else {}  # A manifest cannot name a folder.

    def _guarded_variant(self, patch: Patch) -> Patch:
        guard = self._split(patch)[1] if patch.admits(self._version) else f"=={self._edge}"
        own_guards = patch.own_guards._replace(vllm=guard)
        return replace(
            self._variant(patch), id=self._variant_ids[patch], based_on=self._based_on, own_guards=own_guards
        )

    def _verify(self, patch: Patch, written: list[Patch]) -> None:
        """Its entries, read as the runtime will, must say what was meant. Only the last may apply to the release."""
        verdict = self._verdict(patch)
        old = replace(patch, ignore=patch.ignore | {"unported"}) if verdict == "obsolete" else patch
        intended = [*([] if verdict == "moved" else [old])]
        intended += [self._variant(patch)] if verdict in ("moved", "variant") else []
        applying = written[-1:] if will_apply(patch, self._outcomes.get(patch), self._release) else []
        if [one for one in written if one.admits(self._version)] != applying:
            raise PatchError(f"{short_path(patch.manifest)} cannot be given new guards: change `{patch.id}` by hand")
        if list(map(_meaning, written)) != list(map(_meaning, intended)):
            raise PatchError(f"{short_path(patch.manifest)} would not say what it should, so nothing was written")


def _variant_ids(patches: Sequence[Patch]) -> dict[Patch, str]:
    """The id that each has already, unless earlier patches have that by default too."""
    seen: Counter[str] = Counter()
    ids = {}
    for patch in patches:
        seen[patch.full_id] += 1
        ids[patch] = patch.id if patch.is_variant or seen[patch.full_id] == 1 else f"{patch.id}-{seen[patch.full_id]}"
    return ids


def _meaning(patch: Patch) -> dict[str, object]:
    """What a patch does, whatever it is called and whichever releases it is for."""
    meaning = {one.name: getattr(patch, one.name) for one in fields(patch) if one.name not in _NOT_THE_MEANING}
    meaning["edits"] = [edit.meaning for edit in patch.edits]
    meaning["value"] = repr(patch.value)  # To `==`, 1 is True and NaN is not itself.
    meaning["file_guards"], meaning["own_guards"] = (guards._replace(vllm=None) for guards in patch.guards)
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
