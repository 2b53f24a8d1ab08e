"""Writing the new targets, guards and `based_on` into a manifest, with no variants."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from packaging.version import Version

from mlu_patcher.analysis.release import Baselines, Release
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest import document
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.problems import short_path
from mlu_patcher.manifest.reader import read_manifest
from mlu_patcher.manifest.versions import admits, parse_guard, require_version
from mlu_patcher.rebase import guards
from mlu_patcher.rebase.result import PatchOutcome
from mlu_patcher.rebase.variants import ending, require_baseline
from mlu_patcher.source.releases import Release as ReleaseSource
from mlu_patcher.writing.changes import Changes
from mlu_patcher.writing.yaml_text import ManifestText
from mlu_patcher.writing.yaml_writing import supply_of


class _FileChange(NamedTuple):
    keys: dict[str, str]  # To set at the top of the manifest.
    keeps_old_releases: bool  # Its guard goes on admitting them, for the patches that have not moved.

    @property
    def widens(self) -> bool:
        return "vllm" in self.keys


class ManifestUpgrade:
    """`shared_ids` are those that several patches have, in any manifest."""

    def __init__(
        self, outcomes: Mapping[Patch, PatchOutcome], shared_ids: set[str], to: ReleaseSource, baselines: Baselines
    ) -> None:
        self._outcomes, self._shared_ids, self._baselines = outcomes, shared_ids, baselines
        self._version, self._based_on = require_version(to.version), require_baseline(to)
        self._release = Version(self._version.base_version)
        self._moved = {patch: one.variant for patch, one in outcomes.items() if one.verdict == "moved" and one.variant}

    def rewrite(self, patches: Sequence[Patch], changes: Changes) -> list[Patch]:
        """Given all of one manifest's patches, returns them as written. One that has not moved keeps its releases."""
        path, patch_set = patches[0].manifest, patches[0].patch_set
        text = ManifestText(changes.read(path), path)
        root = document.parse(text.text, path, [])
        assert root is not None
        file = self._change_of_file(patches, has_baseline=root.get("based_on") is not None)
        entries = zip(patches, read_manifest(text.text, path, patch_set), root.entries["patches"][1].items, strict=True)
        keys = {}
        for index, (patch, as_written, entry) in enumerate(entries):
            has_own_baseline = entry.get("based_on") is not None
            if patch in self._moved:
                keys[index] = self._keys_of_moved(patch, file, has_own_baseline=has_own_baseline)
            else:
                keys[index] = _keys_that_hold(patch, self._outcomes.get(patch), self._version, widens=file.widens)
                keys[index] |= {} if has_own_baseline else self._kept_baseline(patch, as_written, file)
        text.set_in_patches(keys)
        for index, patch in enumerate(patches):
            if (new := self._moved.get(patch)) and new.edits != patch.edits:
                text.exchange_in_patch(index, "edits", {"edits": supply_of(new)["edits"]}, [])
        for key, value in file.keys.items():
            text.set_in_file(key, value)
        result = read_manifest(text.text, path, patch_set)
        _verify(result, patches, self._outcomes, self._version)
        changes.put(path, text.text)
        return result

    def _change_of_file(self, patches: Sequence[Patch], *, has_baseline: bool) -> _FileChange:
        guard, moving = patches[0].file_guards.vllm, [patch in self._moved for patch in patches]
        keys = {}
        if guard and any(moving):
            new_guard = _from(guard, self._release) if all(moving) else guards.widened(guard, self._release)
            if guards.clauses_of(new_guard) != guards.clauses_of(guard):
                keys["vllm"] = new_guard
        if has_baseline and any(moving):
            keys["based_on"] = self._based_on
        return _FileChange(keys, keeps_old_releases=bool(guard) and not all(moving))

    def _keys_of_moved(self, patch: Patch, file: _FileChange, *, has_own_baseline: bool) -> dict[str, object]:
        new, guard = self._moved[patch], patch.own_guards.vllm
        keys: dict[str, object] = {"based_on": self._based_on} if has_own_baseline else {}
        if new.target != patch.target:
            keys["target"] = str(new.target)
        if new.watch != patch.watch:
            keys["watch"] = list(map(str, new.watch))
        if (new.using, new.replacement) != (patch.using, patch.replacement):
            keys |= {key: value for key, value in supply_of(new).items() if key != "edits"}
        if guard and guards.clauses_of(_from(guard, self._release)) != guards.clauses_of(guard):
            keys["vllm"] = _from(guard, self._release)
        # Others may name it by its old target. An id that two patches wrote out would make them variants.
        if new.target != patch.target and patch.full_id not in self._shared_ids:
            keys["id"] = patch.id
        if not guard and file.keeps_old_releases:
            keys["vllm"] = f">={self._release}"
        return keys

    def _kept_baseline(self, patch: Patch, as_written: Patch, file: _FileChange) -> dict[str, object]:
        """A patch that stays behind gets its own `based_on`, if it had the file's old one or that of `--based-on`."""
        had_the_commands = patch in self._outcomes and not as_written.based_on
        if patch.based_on and ("based_on" in file.keys or had_the_commands):
            return {"based_on": as_written.based_on or _as_a_release(patch, self._baselines)}
        return {}


def _as_a_release(patch: Patch, baselines: Baselines) -> str | None:
    """`--based-on` may be a folder, which a manifest cannot name."""
    baseline = baselines.of(patch)
    return baseline.source.as_baseline if isinstance(baseline, Release) else None


def _keys_that_hold(patch: Patch, outcome: PatchOutcome | None, version: Version, *, widens: bool) -> dict[str, object]:
    own = patch.own_guards.vllm
    is_obsolete = outcome is not None and outcome.verdict == "obsolete"
    keys: dict[str, object] = {"ignore": ending(patch)} if is_obsolete else {}
    if is_obsolete and patch.admits(version):
        keys["vllm"] = ",".join(guards.clauses_of(own, f"<{version.base_version}"))
    elif widens and not patch.admits(version) and (not own or admits(parse_guard(own), version)):
        keys["vllm"] = ",".join(guards.clauses_of(patch.file_guards.vllm, own))
    return keys


def _from(guard: str, release: Version) -> str:
    """The guard that starts at this release. It ends where it did, if that is later."""
    clauses = guards.clauses_of(guards.widened(guard, release))
    if f"<={release}" in clauses or f"=={release}" in clauses:
        return f"=={release}"
    return ",".join([f">={release}", *(clause for clause in clauses if clause[0] != ">")])


def _verify(
    written: list[Patch], patches: Sequence[Patch], outcomes: Mapping[Patch, PatchOutcome], version: Version
) -> None:
    for patch, new in zip(patches, written, strict=True):
        verdict = outcomes[patch].verdict if patch in outcomes else None
        should_apply = verdict == "moved" or (verdict != "obsolete" and patch.admits(version))
        if new.admits(version) != should_apply:
            raise PatchError(f"{short_path(patch.manifest)} cannot be given new guards: change `{patch.id}` by hand")
