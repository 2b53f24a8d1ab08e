"""`new`: a manifest entry and a starting replacement for one target."""

import ast
import keyword
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mlu_patcher.analysis.code import code_lines, statement_of
from mlu_patcher.analysis.names.symbols import Symbol, shape_of
from mlu_patcher.analysis.release import Release
from mlu_patcher.analysis.standalone_copy import DefiningModule, copy_function
from mlu_patcher.check.patches import effects, targets
from mlu_patcher.check.patches.targets import owner_of
from mlu_patcher.convert.placement import Destination, baseline_remarks, guard_for
from mlu_patcher.edits import matching
from mlu_patcher.edits.definitions import blocks_of
from mlu_patcher.edits.deriving import proposals
from mlu_patcher.edits.places import statements
from mlu_patcher.edits.places.base import Unfit
from mlu_patcher.edits.places.statements import end_of
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest import document
from mlu_patcher.manifest.decoding import read_text
from mlu_patcher.manifest.errors import Location
from mlu_patcher.manifest.names import Reference, Target, guess_colon
from mlu_patcher.manifest.patch import ACTIONS, Action, Edit, Guards, Patch
from mlu_patcher.manifest.reader import read_manifest
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import snake_case
from mlu_patcher.pycode.imports import Origin, import_block, with_absolute_imports
from mlu_patcher.pycode.scopes import global_names
from mlu_patcher.pycode.signatures import Signature
from mlu_patcher.pycode.text import Source
from mlu_patcher.writing.changes import Changes
from mlu_patcher.writing.yaml_text import ManifestText
from mlu_patcher.writing.yaml_writing import new_manifest

_LONG_COPY = 30  # Lines.


@dataclass(frozen=True)
class Started:
    """The files of a new patch, not yet written, and what its author should know."""

    changes: Changes
    remarks: list[str]


def start_patch(target: Target, action_name: str, destination: Destination) -> Started:
    """Draft a patch on the target, unless the set has it already."""
    action = ACTIONS[action_name]
    release, changes = destination.release, Changes()
    draft = Patch(str(target), False, destination.patch_set, Location(destination.folder / "new"), target, action)
    for patch in destination.project.patches:
        if (patch.target, patch.action) == (target, action) and destination.is_for_this_vllm(patch):
            return Started(changes, [f"{patch.location} already has this patch; nothing was changed."])
    rivals = destination.rivals(draft)
    symbol = _look_up(draft, destination)
    entry, remarks = _entry_for(draft, symbol, rivals, destination)
    if action.edits_source:
        entry["edits"] = [starting_edit(target, release)]
        remarks.append(f"It changes nothing yet. `mlu-patcher show {target}` prints the code to `find` in.")
    else:
        name, code = starter(target, action, symbol, release)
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
    release = destination.release
    entry: dict[str, object] = {"target": str(draft.target), "action": draft.action.as_written}
    remarks = []
    if draft.target.package == "vllm":
        entry["vllm"] = guard_for(release)
        entry["based_on"] = release.source.as_baseline
        remarks += baseline_remarks(release)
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
    for finding in effects.effect_findings(draft, symbol, release):
        if symbol and symbol.kind == "class" and finding.severity == "error":
            entry["scope"] = "module"
        remarks.append(f"{finding.message}: {finding.help}.")
    for finding in targets.re_export(draft, release):
        remarks.append(f"{finding.message}: {finding.help}.")
    return entry, remarks


def _look_up(draft: Patch, destination: Destination) -> Symbol | None:
    """What the replacement starts from, if anything. Refuses a target that does not suit the action."""
    release, target = destination.release, draft.target
    release.include(target.package, draft)
    answer = targets.in_source(target, release) if draft.action.edits_source else release.target(target, draft)
    if draft.action.creates_target and answer.state == "present":
        label = release.label
        raise PatchError(f"`{target}` already exists in vLLM {label}: use `--action replace` or `wrap`")
    if target.is_module and draft.action.receives_original:
        raise PatchError(f"a module cannot take `{draft.action}`; {guess_colon(target.module)}")
    has_owner = target.is_module or targets.owner_of(target, release).state == "present"
    if draft.action.creates_target and has_owner:
        return None
    if answer.state == "missing":
        gone = targets.gone(target, answer.reason, release, None, adding=draft.action.creates_target)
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
    """Whether the file has guards of its own, which would hold for a new entry too."""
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


class Starter(NamedTuple):
    """A module's text, and the name of the replacement in it."""

    name: str
    text: str


def starter(target: Target, action: Action, symbol: Symbol | None, release: Release) -> Starter:
    """The replacement to start from. `symbol` is upstream's definition, or None if the patch adds the target."""
    if target.is_module:
        return Starter("", _whole_module(symbol, release))
    name = short_name(target)
    if not action.installs:
        text = f'def {name}(target):\n    """Called once with the target, when its module is imported."""\n'
        return Starter(name, text)
    if symbol is None:
        return _new_function(name, target, release)
    if action.decorates:
        return Starter(f"wrap_{name}", _decorator(f"wrap_{name}", symbol, release))
    if symbol.kind == "class":
        return _subclass(symbol)
    return _copy(name, target, symbol, release)


def starting_edit(target: Target, release: Release) -> Edit:
    """For a function, its last statement that is short and unambiguous, in the place of itself."""
    search = matching.search_in(Source(release.resolver.text(target.module)), target.path)
    if target.key is not None or not search.roots:
        raise PatchError(f"`{target}` has no source of its own to edit")
    with suppress(Unfit):
        if not isinstance(search.roots[0], syntax.Function) and end_of(search):
            return Edit(None, 1, "append", "# The new code goes here.")
    nodes = [node for node in statements.all_statements(search.roots) if isinstance(node, ast.stmt)]
    simple = [node for node in nodes if not any(blocks_of(node)) and not syntax.is_text_statement(node)]
    for node in sorted(simple or nodes, key=lambda node: (node.lineno != node.end_lineno, -node.lineno)):
        find = proposals.of_statements(search.source, [node])
        if len(matching.places_of(search, find)) == 1:
            return Edit(find, 1, "replace", find)
    find = proposals.of_statements(search.source, nodes[:1])
    return Edit(find, len(matching.places_of(search, find)), "replace", find)


def _whole_module(symbol: Symbol | None, release: Release) -> str:
    if symbol is None:
        return '"""New: vLLM does not have this."""\n'
    return with_absolute_imports(release.resolver.text(symbol.module), release.resolver.package_of(symbol.module))


def _new_function(name: str, target: Target, release: Release) -> Starter:
    owner = owner_of(target, release).symbol
    is_method = target.key is None and owner and owner.kind == "class"
    parameters = "self" if is_method else ""
    return Starter(name, f'def {name}({parameters}):\n    """New: vLLM does not have this."""\n')


def _subclass(symbol: Symbol) -> Starter:
    name, outermost = f"Patched{symbol.path[-1]}", symbol.path[0]
    body = f'class {name}({".".join(symbol.path)}):\n    """Takes the place of its base."""\n'
    return Starter(name, _module("", [(outermost, Origin(symbol.module, outermost))], body))


def _copy(name: str, target: Target, symbol: Symbol, release: Release) -> Starter:
    """Upstream's function, or the expression that it assigns."""
    statement = statement_of(code_lines(release.resolver, symbol))
    if isinstance(statement, syntax.Function):
        if len(symbol.path) == 1 and len(target.path) == 1:
            name = symbol.path[0]
        code, imports, licence = copy_function(release.resolver, symbol, name)
        heading = f"{licence}# Copied from {symbol}, vLLM {release.source.version}.\n"
        return Starter(name, _module(heading, imports, code))
    value = getattr(statement, "value", None)
    if value is None:
        raise PatchError(f"`{target}` has no source to copy: use `--action wrap`, or write its entry by hand")
    module = DefiningModule(release.resolver, symbol.module)
    code = f"{name} = {ast.unparse(value)}\n"
    return Starter(name, _module(module.licence, module.imports_for(global_names(code) - {name}), code))


def short_name(target: Target) -> str:
    """A name for the replacement and its module, made from the target's."""
    parts = list(target.path) or [target.module.rpartition(".")[2]]
    if target.key is not None:
        parts.append(str(target.key).rpartition(":")[2])
    name = snake_case(*parts)
    return f"patched_{name}" if keyword.iskeyword(name) or name[0].isdigit() else name


def _module(heading: str, imports: list[tuple[str, Origin]], code: str) -> str:
    above = "\n".join(filter(None, [heading, import_block(imports)]))
    return f"{above}\n\n{code}" if above else code


def _decorator(name: str, symbol: Symbol, release: Release) -> str:
    """A module with a decorator whose wrapper is called as the target is, and passes everything on."""
    if symbol.kind != "function":
        return f'def {name}(original):\n    """Gets the value once; returns the new one."""\n    return original\n'
    shape = shape_of(symbol.definition)
    heading, imports = _parameters(symbol, release)
    original = "original" if "original" not in {parameter.name for parameter in shape.signature} else "wrapped"
    call = f"{original}({_arguments(shape.signature)})"
    maker, body = {
        "plain": ("", f"return {call}"),
        "async": ("", f"return await {call}"),
        "async generator": ("", f"async for item in {call}:\n            yield item"),
        "context manager": ("contextmanager", f"with {call} as value:\n            yield value"),
        "async context manager": ("asynccontextmanager", f"async with {call} as value:\n            yield value"),
    }[shape.flavour]
    imports.append(("wraps", Origin("functools", "wraps")))
    decorators = f"    @wraps({original})\n"
    if maker:
        imports.append((maker, Origin("contextlib", maker)))
        decorators = f"    @{maker}\n{decorators}"
    definition = f"def wrapper({heading})"
    if shape.flavour.startswith("async"):
        definition = f"async {definition}"
    return _module(
        "", imports, f"def {name}({original}):\n{decorators}    {definition}:\n        {body}\n\n    return wrapper\n"
    )


def _parameters(symbol: Symbol, release: Release) -> tuple[str, list[tuple[str, Origin]]]:
    """Upstream's parameters with their defaults, and without annotations, which would need imports."""
    if not isinstance(statement_of(code_lines(release.resolver, symbol)), syntax.Function):
        return str(symbol.definition.signature)[1:-1].replace("=...", "=None"), []
    copy = copy_function(release.resolver, symbol, "copy")
    function = syntax.parse(copy.code).body[0]
    assert isinstance(function, syntax.Function)
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    heading = ast.unparse(function.args)
    needed = global_names(f"def copy({heading}): pass")
    return heading, [(alias, origin) for alias, origin in copy.imports if alias in needed]


def _arguments(signature: Signature) -> str:
    """The arguments that pass each parameter on."""
    spelled = {"*": "*{0}", "**": "**{0}", "keyword": "{0}={0}"}
    return ", ".join(spelled.get(parameter.kind, "{0}").format(parameter.name) for parameter in signature)
