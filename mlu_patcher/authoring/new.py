"""`new`: a manifest entry and a starting replacement for one target."""

from dataclasses import dataclass
from pathlib import Path

from mlu_patcher.authoring.changes import Changes
from mlu_patcher.authoring.placement import Destination, baseline_remarks, guard_for
from mlu_patcher.authoring.python_text import snake_case
from mlu_patcher.authoring.templates import short_name, starter, starting_edit
from mlu_patcher.authoring.yaml_text import ManifestText
from mlu_patcher.authoring.yaml_writing import new_manifest
from mlu_patcher.check import targets
from mlu_patcher.check.effects import all_effects
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest import document
from mlu_patcher.manifest.actions import ACTIONS
from mlu_patcher.manifest.decoding import read_text
from mlu_patcher.manifest.names import Reference, Target, guess_colon
from mlu_patcher.manifest.patch import Guards, Patch
from mlu_patcher.manifest.problems import Location
from mlu_patcher.manifest.reader import read_manifest
from mlu_patcher.source.read.symbols import Symbol

_LONG_COPY = 30  # Lines.


@dataclass(frozen=True)
class Started:
    """The files of a new patch, not yet written, and what its author should know."""

    changes: Changes
    remarks: list[str]


def start_patch(target: Target, action_name: str, destination: Destination) -> Started:
    """Draft a patch on the target, unless the set has it already."""
    action = ACTIONS[action_name]
    workspace, changes = destination.workspace, Changes()
    draft = Patch(str(target), False, destination.patch_set, Location(destination.folder / "new"), target, action)
    for patch in destination.subject.patches:
        if (patch.target, patch.action) == (target, action) and destination.is_for_this_vllm(patch):
            return Started(changes, [f"{patch.location} already has this patch; nothing was changed."])
    rivals = destination.rivals(draft)
    symbol = _look_up(draft, destination)
    entry, remarks = _entry_for(draft, symbol, rivals, destination)
    if action.edits_source:
        entry["edits"] = [starting_edit(target, workspace)]
        remarks.append(f"It changes nothing yet. `mlu-patcher show {target}` prints the code to `find` in.")
    else:
        name, code = starter(target, action, symbol, workspace)
        module = changes.create(destination.folder, short_name(target), code)
        entry["replacement"] = str(Reference(f".{module.stem}", (name,) if name else ()))
        if action.discards_upstream and (lines := code.count("\n")) > _LONG_COPY:
            remarks.append(
                f"The copy has {lines} lines, which go stale. To change a few, `--action edit` needs no copy."
            )
    _add_entry(entry, _manifest_for(target, rivals, destination), destination, changes)
    return Started(changes, remarks)


def _entry_for(
    draft: Patch, symbol: Symbol | None, rivals: list[Patch], destination: Destination
) -> tuple[dict[str, object], list[str]]:
    """The manifest's keys but for `replacement`, and remarks on the choices made."""
    workspace = destination.workspace
    entry: dict[str, object] = {"target": str(draft.target), "action": draft.action.as_written}
    remarks = []
    if draft.target.package == "vllm":
        entry["vllm"] = guard_for(workspace)
        entry["based_on"] = workspace.release.as_baseline
        remarks += baseline_remarks(workspace)
    rivals = [
        rival
        for rival in rivals
        if draft.action.claims_target or (draft.action.edits_source and rival.action.claims_target)
    ]
    if rivals:
        entry["overrides"] = destination.reference_to(rivals[-1])
        remarks.append(f"It overrides `{rivals[-1].full_id}`, which stops running; `--action wrap` would keep it.")
    if draft.shapes_module:
        return entry, remarks
    for finding in all_effects.findings(draft, symbol, workspace):
        if symbol and symbol.kind == "class" and finding.severity == "error":
            entry["scope"] = "module"
        remarks.append(f"{finding.message}: {finding.help}.")
    for finding in targets.re_export(draft, workspace):
        remarks.append(f"{finding.message}: {finding.help}.")
    return entry, remarks


def _look_up(draft: Patch, destination: Destination) -> Symbol | None:
    """What the replacement starts from, if anything. Refuses a target that does not suit the action."""
    workspace, target = destination.workspace, draft.target
    workspace.include(target.package, draft)
    answer = targets.in_source(target, workspace) if draft.action.edits_source else workspace.target(target, draft)
    if draft.action.creates_target and answer.state == "present":
        label = workspace.release.label
        raise PatchError(f"`{target}` already exists in vLLM {label}: use `--action replace` or `wrap`")
    if target.is_module and draft.action.receives_original:
        raise PatchError(f"a module cannot take `{draft.action}`; {guess_colon(target.module)}")
    has_owner = target.is_module or targets.owner_of(target, workspace).state == "present"
    if draft.action.creates_target and has_owner:
        return None
    if answer.state == "missing":
        gone = targets.gone(target, answer.reason, workspace, None, adding=draft.action.creates_target)
        lines = [gone.message, *(f"did you mean `{suggestion}`?" for suggestion in gone.suggestions)]
        if has_owner:
            lines.append("`--action add` would add it")
        raise PatchError("\n".join(lines))
    if draft.action.edits_source and answer.symbol and target.key is None and str(answer.symbol) != str(target):
        raise PatchError(f"an edit names the definition itself, and `{target}` is defined at `{answer.symbol}`")
    if answer.symbol is None and draft.action.installs:
        raise PatchError(f"cannot start from `{target}`: {answer.reason}")
    return answer.symbol


def _manifest_for(target: Target, rivals: list[Patch], destination: Destination) -> Path:
    """One file for each target module, sorting after the set's other patches on this target."""
    path = destination.folder / f"{snake_case(target.module.removeprefix('vllm.'))}.yaml"
    last = max((rival.manifest for rival in rivals if rival.manifest in destination.manifests), default=path)
    if last > path:
        path = path.with_stem(f"{Path(last.relative_to(destination.folder).parts[0]).stem}_{path.stem}")
    while _has_guards(path):
        path = path.with_stem(f"{path.stem}_more")
    return path


def _has_guards(manifest: Path) -> bool:
    """A file's own guards would hold for a new entry too, even if it has no other."""
    root = document.parse(read_text(manifest), manifest, []) if manifest.is_file() else None
    guards = [root.get(key) for key in Guards._fields] if root else []
    return any(not guard.is_null and (guard.text or guard.items or guard.entries) for guard in guards if guard)


def _add_entry(entry: dict[str, object], path: Path, destination: Destination, changes: Changes) -> None:
    text = new_manifest([entry])
    if path.exists():
        manifest = ManifestText(changes.read(path), path)
        manifest.append(entry)
        text = manifest.text
    read_manifest(text, path, destination.patch_set)  # Never write what we could not read back.
    changes.put(path, text)
