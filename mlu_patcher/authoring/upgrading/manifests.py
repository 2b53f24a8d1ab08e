"""Writing the new targets, guards and `based_on` into a manifest, with no variants."""

from collections.abc import Mapping, Sequence

from packaging.version import Version

from mlu_patcher.authoring import guard_edits
from mlu_patcher.authoring.changes import Changes
from mlu_patcher.authoring.rebase import require_baseline
from mlu_patcher.authoring.verdicts import CarryResult
from mlu_patcher.authoring.yaml_text import ManifestText
from mlu_patcher.authoring.yaml_writing import supply_of
from mlu_patcher.check.workspace import Baselines, Workspace
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest import document
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.problems import short_path
from mlu_patcher.manifest.reader import read_manifest
from mlu_patcher.manifest.versions import admits, parse_guard, require_version
from mlu_patcher.source.releases import Release


def rewrite_manifest(
    patches: Sequence[Patch],
    outcomes: Mapping[Patch, CarryResult],
    shared_ids: set[str],
    to: Release,
    baselines: Baselines,
    changes: Changes,
) -> list[Patch]:
    """Given all of one manifest's patches, returns them as written. One that has not moved stays on its releases."""
    version, based_on = require_version(to.version), require_baseline(to)
    path, release = patches[0].manifest, Version(version.base_version)
    moved = {
        patch: outcome.variant for patch in patches if (outcome := outcomes.get(patch)) and outcome.verdict == "moved"
    }
    text = ManifestText(changes.read(path), path)
    written = read_manifest(text.text, path, patches[0].patch_set)
    root = document.parse(text.text, path, [])
    assert root is not None
    file_guard, moves_file_baseline = patches[0].file_guards.vllm, bool(moved and root.get("based_on"))
    new_file_guard = file_guard
    if file_guard and moved:
        new_file_guard = (
            _from(file_guard, release) if len(moved) == len(patches) else guard_edits.widened(file_guard, release)
        )
    keys: dict[int, dict[str, object]] = {}
    for index, (patch, as_written) in enumerate(zip(patches, written, strict=True)):
        has_own_baseline = root.entries["patches"][1].items[index].get("based_on") is not None
        if new := moved.get(patch):
            keys[index] = _keys_of_moved(patch, new, release, based_on if has_own_baseline else None)
            # Others may name it by its old target. An id that two patches wrote out would make them variants.
            if new.target != patch.target and patch.full_id not in shared_ids:
                keys[index]["id"] = patch.id
            if file_guard and len(moved) < len(patches) and "vllm" not in keys[index]:
                keys[index]["vllm"] = f">={release}"
        else:
            keys[index] = _keys_that_hold(patch, outcomes.get(patch), version, widens=new_file_guard != file_guard)
            if (
                patch.based_on
                and not has_own_baseline
                and (moves_file_baseline or (patch in outcomes and not as_written.based_on))
            ):
                keys[index]["based_on"] = as_written.based_on or _as_a_release(patch, baselines)
    text.set_in_patches(keys)
    for index, patch in enumerate(patches):
        if (new := moved.get(patch)) and new.edits != patch.edits:
            text.exchange_in_patch(index, "edits", {"edits": supply_of(new)["edits"]}, [])
    if new_file_guard and guard_edits.clauses_of(new_file_guard) != guard_edits.clauses_of(file_guard):
        text.set_in_file("vllm", new_file_guard)
    if moves_file_baseline:
        text.set_in_file("based_on", based_on)
    result = read_manifest(text.text, path, patches[0].patch_set)
    _verify(result, patches, outcomes, version)
    changes.put(path, text.text)
    return result


def _as_a_release(patch: Patch, baselines: Baselines) -> str | None:
    """`--based-on` may be a folder, which a manifest cannot name."""
    baseline = baselines.of(patch)
    return baseline.release.as_baseline if isinstance(baseline, Workspace) else None


def _keys_of_moved(patch: Patch, new: Patch, release: Version, based_on: str | None) -> dict[str, object]:
    keys: dict[str, object] = {"based_on": based_on} if based_on else {}
    if new.target != patch.target:
        keys["target"] = str(new.target)
    if new.watch != patch.watch:
        keys["watch"] = list(map(str, new.watch))
    if (own := patch.own_guards.vllm) and guard_edits.clauses_of(_from(own, release)) != guard_edits.clauses_of(own):
        keys["vllm"] = _from(own, release)
    elif own:
        keys["vllm"] = own
    return keys


def _keys_that_hold(patch: Patch, outcome: CarryResult | None, version: Version, *, widens: bool) -> dict[str, object]:
    own = patch.own_guards.vllm
    if outcome and outcome.verdict == "obsolete" and patch.admits(version):
        return {"vllm": ",".join(guard_edits.clauses_of(own, f"<{version.base_version}"))}
    if widens and not patch.admits(version) and (not own or admits(parse_guard(own), version)):
        return {"vllm": ",".join(guard_edits.clauses_of(patch.file_guards.vllm, own))}
    return {}


def _from(guard: str, release: Version) -> str:
    """The guard that starts at this release. It ends where it did, if that is later."""
    clauses = guard_edits.clauses_of(guard_edits.widened(guard, release))
    if f"<={release}" in clauses or f"=={release}" in clauses:
        return f"=={release}"
    return ",".join([f">={release}", *(clause for clause in clauses if clause[0] != ">")])


def _verify(
    written: list[Patch], patches: Sequence[Patch], outcomes: Mapping[Patch, CarryResult], version: Version
) -> None:
    for patch, new in zip(patches, written, strict=True):
        verdict = outcomes[patch].verdict if patch in outcomes else None
        should_apply = verdict == "moved" or (verdict != "obsolete" and patch.admits(version))
        if new.admits(version) != should_apply:
            raise PatchError(f"{short_path(patch.manifest)} cannot be given new guards: change `{patch.id}` by hand")
