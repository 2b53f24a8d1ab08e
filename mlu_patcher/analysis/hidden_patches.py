"""Code that may patch vLLM, where source does not show what it changes. `check` and `import` both list it."""

import ast
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mlu_patcher.analysis.files.facts import Assignment, Block, Call
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.members import vllm_ancestors
from mlu_patcher.analysis.monkey_patches import declared_class
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.analysis.project_on_release import ProjectOnRelease
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.pycode import syntax

COMPUTED_TARGET = "a computed target"
HOOK, REWRITE = "an import hook", "a rewrite of source text"
_MEANT_TO_BE_SET = "weight_loader"  # It is how vLLM learns to load a tensor.
_REWRITING = {"write_text", "write_bytes", "write", "writelines", "exec", "copyfile", "copy2", "copytree"}
_WRAPT = {
    "wrap_function_wrapper",
    "wrap_object",
    "patch_function_wrapper",
    "when_imported",
    "register_post_import_hook",
}
_FINDING_SOURCE = {"getsource", "getfile", "getsourcefile"}
_FINDING_PACKAGE = ("find_spec", "files", "distribution")
_SIGNS = ("meta_path", "__file__", "__path__", *_FINDING_SOURCE, *_FINDING_PACKAGE)


class HiddenPatch(NamedTuple):
    file: PythonFile
    line: int
    kind: str
    detail: str
    name: str  # What it names, of vLLM's if it can be told.
    helper: tuple[str, str] | None = None  # The module and name of the function or class that makes it.


def hidden_patches(view: ProjectOnRelease, files: Iterable[PythonFile]) -> list[HiddenPatch]:
    """One for each function and name. A helper is listed where it is used, if that names its target."""
    setters, found = _computed_setters(view), []
    for file in files:
        found += [*_of_assignments(view, file), *_of_helpers(view, file, setters), *_of_rewrites(view, file)]
        found += _of_classes(view, file, has_setters=bool(setters))
    running = [patch for patch in found if view.runs(patch.file, patch.line, 1 << 30)]
    spoken_for = {patch.helper for patch in running}
    listed: dict[object, HiddenPatch] = {}
    for patch in running:
        around = [block.path for block in patch.file.blocks_at(patch.line)]
        if patch.helper or not around or (patch.file.module, around[0][0]) not in spoken_for:
            listed.setdefault((patch.file, *map(tuple, around[:2]), patch.kind, patch.name), patch)
    return list(listed.values())


def _computed_setters(view: ProjectOnRelease) -> set[tuple[str, str]]:
    """The module and name of each function or class that sets an attribute of something which it is handed."""
    setters: set[tuple[str, str]] = set()
    for file in view.project.files.values():
        for one in (one for one in file.facts.assignments if one.is_variable):
            setters.update((file.module, block.path[0]) for block in file.blocks_at(one.line)[:1])
    return setters


def _of_assignments(view: ProjectOnRelease, file: PythonFile) -> Iterator[HiddenPatch]:
    for one in file.facts.assignments:
        if not one.is_variable:
            owner = view.lookup(file, one.owner, one.scope).symbol
            if owner and is_vllm(owner.module) and owner.kind in ("module", "class"):
                yield HiddenPatch(file, one.line, COMPUTED_TARGET, f"it sets names in `{owner}`", str(owner))
        elif one.name and _may_be_vllms(view, file, one):
            detail = f"it sets `{one.name}` of an object that may be vLLM's"
            yield HiddenPatch(file, one.line, COMPUTED_TARGET, detail, one.name)
        elif not one.name and _imports_by_name(file, one.line):
            yield HiddenPatch(file, one.line, COMPUTED_TARGET, "it sets names in a module that it imports by name", "")


def _may_be_vllms(view: ProjectOnRelease, file: PythonFile, assignment: Assignment) -> bool:
    """With a declared class it is followed, or it is none of vLLM's."""
    is_special = assignment.name.startswith("__") and assignment.name != "__init__"
    if is_special or assignment.name == _MEANT_TO_BE_SET or declared_class(view, file, assignment):
        return False
    return bool(view.release.search.catalog.files_defining(assignment.name))


def _imports_by_name(file: PythonFile, line: int) -> bool:
    code = "".join(text for block in file.blocks_at(line)[-1:] for text in file.code_of(block)) or file.text
    return "vllm" in file.text and any(word in code for word in ("import_module(", "sys.modules", "__import__("))


def _of_helpers(view: ProjectOnRelease, file: PythonFile, setters: set[tuple[str, str]]) -> Iterator[HiddenPatch]:
    """Calls of those setters, also as decorators, that name a module or class of vLLM's."""
    names = {name for _, name in setters} | _WRAPT
    for call in (call for call in file.facts.calls if names.intersection(call.chain.split("."))):
        helper = view.lookup(file, call.chain, call.scope).symbol
        if helper and helper.path and ((helper.module, helper.path[0]) in setters or helper.path[-1] in _WRAPT):
            arguments = [
                one for node in _nodes_of(file, call) for one in [*node.args, *(k.value for k in node.keywords)]
            ]
            if named := _first_named(view, file, arguments, call.scope):
                member = next((text for one in arguments if (text := syntax.text_of(one) or "").isidentifier()), "")
                named += f"{'.' if ':' in named else ':'}{member}" if member else ""
                detail = f"`{call.chain}` is given `{named}`"
                yield HiddenPatch(file, call.line, "a patch helper", detail, named, (helper.module, helper.path[0]))


def _nodes_of(file: PythonFile, call: Call) -> list[ast.Call]:
    return [node for node in file.nodes_at(call.line, call.column) if isinstance(node, ast.Call)][-1:]


def _of_classes(view: ProjectOnRelease, file: PythonFile, *, has_setters: bool) -> Iterator[HiddenPatch]:
    """Those with a base of the project's, or one that is called a patch, that name a part of vLLM.

    They do so in a string, or in brackets after their base.
    """
    for block in (block for block in file.facts.blocks if block.kind == "class"):
        cls = view.symbol_of(file, block)
        if cls is None or vllm_ancestors(view.resolver, cls):
            continue
        is_a_patch = any("Patch" in syntax.last_name(base) for base in cls.definition.bases)
        if not (is_a_patch or (has_setters and _has_an_own_base(view, cls))) or not _may_name_vllm(file, block):
            continue
        for node in (
            one for one in file.nodes_at(block.line, _indent(file, block.line)) if isinstance(one, ast.ClassDef)
        ):
            in_brackets = [base.slice for base in node.bases if isinstance(base, ast.Subscript)]
            values = [one.value for one in node.body if isinstance(one, ast.Assign | ast.AnnAssign) and one.value]
            if named := _first_named(view, file, [*in_brackets, *filter(syntax.text_of, values)], 0):
                yield HiddenPatch(
                    file,
                    block.line,
                    "a patch class",
                    f"`{node.name}` names `{named}`",
                    named,
                    (file.module, block.path[0]),
                )


def _may_name_vllm(file: PythonFile, cls: Block) -> bool:
    """It only spares parsing."""
    heading = "".join(file.lines[cls.line - 1 : cls.body[0]])
    return "[" in heading or any(cls.line <= quote.line <= cls.last_line for quote in file.facts.quotes)


def _has_an_own_base(view: ProjectOnRelease, cls: Symbol) -> bool:
    return any(base.module in view.project.files for base in view.resolver.classes.source_ancestors(cls)[1:])


def _indent(file: PythonFile, line: int) -> int:
    return file.column_of(file.location(line))


def _first_named(view: ProjectOnRelease, file: PythonFile, values: list[ast.expr], scope: int) -> str | None:
    """The first that is a module or class of vLLM's, or a dotted name of vLLM's in a string."""
    for value in values:
        text, chain = syntax.text_of(value) or "", syntax.dotted(value)
        if text.startswith("vllm.") and " " not in text:
            return str(view.named_by(text) or text)
        scopes = {0, scope, *(block.first_line for block in file.blocks_at(value.lineno))} if chain else set()
        for symbol in (view.lookup(file, chain or "", one).symbol for one in sorted(scopes)):
            if symbol and is_vllm(symbol.module) and symbol.kind in ("module", "class"):
                return str(symbol)
    return None


def _of_rewrites(view: ProjectOnRelease, file: PythonFile) -> Iterator[HiddenPatch]:
    """Writes and `exec` in a file that looks for vLLM's source, and import hooks in one that names vLLM."""
    words = {name for _, name in file.facts.attributes} | ({"exec"} if "exec(" in file.text else set())
    if "vllm" not in file.text or not words & {*_REWRITING, "meta_path", "copy", "move"} or file.facts.problem:
        return
    if not any(word in file.text for word in _SIGNS):  # It only spares parsing.
        return
    nodes = list(syntax.walk(syntax.parse_shared(file.text)))
    finds_source = any(_finds_vllms_source(view, file, node) for node in nodes)
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        callee = syntax.dotted(call.func) or getattr(call.func, "attr", "")
        if callee.startswith("sys.meta_path.") and not callee.endswith("remove"):
            yield HiddenPatch(file, call.lineno, HOOK, "it may change vLLM's modules as they load", "")
        elif finds_source and _changes_text(call, callee):
            yield HiddenPatch(file, call.lineno, REWRITE, "this file looks for vLLM's source", "")


def _changes_text(call: ast.Call, callee: str) -> bool:
    """A file may do all of its writing in one helper, so each replacement counts too."""
    is_a_replacement = syntax.last_name(callee) == "replace" and len(call.args) > 1
    return (
        is_a_replacement
        or callee in ("shutil.copy", "shutil.move")
        or (syntax.last_name(callee) in _REWRITING and not callee.startswith("sys."))
    )


def _finds_vllms_source(view: ProjectOnRelease, file: PythonFile, node: ast.AST) -> bool:
    match node:
        case ast.Attribute(owner, "__file__" | "__path__"):
            return _first_named(view, file, [owner], 0) is not None
        case ast.Call(callee, [first, *_]):
            name = syntax.last_name(syntax.dotted(callee) or "")
            if name in _FINDING_SOURCE:
                return (
                    syntax.dotted(first) is None
                    or _first_named(view, file, [getattr(first, "value", first)], 0) is not None
                )
            return name in _FINDING_PACKAGE and is_vllm(syntax.text_of(first) or "")
    return False
