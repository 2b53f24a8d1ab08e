"""A value or a replacement function written into vLLM's own file, where that surely means the same."""

import ast
import sys
from collections.abc import Sequence
from dataclasses import replace

from mlu_patcher.analysis.import_effects import first_effect
from mlu_patcher.analysis.release import Release, is_vllm
from mlu_patcher.analysis.standalone_copy import KIND_DECORATORS
from mlu_patcher.check.patches.edited_names import newly_undefined
from mlu_patcher.convert.shrink.adapting import adapt_to_upstream
from mlu_patcher.edits.definitions import decorator_names, definitions_of
from mlu_patcher.edits.engine import ModuleEditor
from mlu_patcher.edits.outcomes import using_variable
from mlu_patcher.edits.places.expressions import qualified
from mlu_patcher.export.plain_names import Inexpressible
from mlu_patcher.manifest.names import Target
from mlu_patcher.manifest.patch import Edit, Patch
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import Editor, shift
from mlu_patcher.pycode.imports import origins_in
from mlu_patcher.pycode.scopes import LexicalScope, global_names

_AS_EDITS = "write it as `edits`"


def with_value(text: str, patch: Patch) -> str:
    target, editor, code = patch.target, Editor(text), repr(patch.value)
    if global_names(code) or not isinstance(target.key, str | int | None):  # As for a date, or for infinity.
        raise Inexpressible(f"its value or key is no literal in Python: {_AS_EDITS}")
    if patch.action.creates_target and target.key is None:
        return _appended(text, patch, target.path[:-1], f"{target.name} = {code}")
    old = getattr(_only_definition(editor, target), "value", None)
    if target.key is not None:
        if not isinstance(old, ast.Dict) or not all(isinstance(key, ast.Constant) for key in old.keys):
            raise Inexpressible(f"its table is not written out with literal keys: {_AS_EDITS}")
        if patch.action.creates_target:
            return _appended(text, patch, target.path, f"{target.key!r}: {code}")
        old = {vars(key)["value"]: value for key, value in zip(old.keys, old.values, strict=True)}.get(target.key)
    if old is None or any(isinstance(node, ast.Call | ast.NamedExpr) for node in ast.walk(old)):
        raise Inexpressible(f"vLLM does more there than give a plain value: {_AS_EDITS}")
    editor.replace(old, code)
    return editor.result()


def _appended(text: str, patch: Patch, path: tuple[str, ...], code: str) -> str:
    editor, edit = ModuleEditor(text), Edit(None, 1, "append", code)
    if refusal := editor.apply(replace(patch, target=Target(patch.target.module, path), edits=(edit,))).refusal:
        raise Inexpressible(refusal.message)
    return editor.source.text


def _only_definition(editor: Editor, target: Target) -> ast.stmt:
    """It is unconditional, and nothing else in the module binds or shares it."""
    node: ast.AST = editor.tree
    for name in target.path:
        found, scope = definitions_of(ast.Module(getattr(node, "body", []), []), [name]), LexicalScope(node)
        is_alone = len(found) == len(scope.bindings.get(name, ())) == 1 and name not in scope.assigned_globals
        if not (is_alone and found[0] in vars(node)["body"] and len(list(syntax.bound_names(found))) == 1):
            raise Inexpressible(f"`{name}` is not one plain definition in `{target.module}`: {_AS_EDITS}")
        node = found[0]
    assert isinstance(node, ast.stmt)
    return node


def with_function(text: str, patch: Patch, release: Release, others: Sequence[Patch]) -> tuple[str, Patch]:
    """Also returns the patch with the `using` that its function now needs. `others` are all that are exported."""
    assert patch.replacement is not None
    ours, theirs = release.own_code(patch.replacement, patch).symbol, release.target(patch.target, patch).symbol
    if not (ours and theirs and ours.kind == theirs.kind == "function") or is_vllm(ours.module) or patch.target.key:
        raise Inexpressible(f"it does not put a function of yours in place of one of vLLM's: {_AS_EDITS}")
    editor, own = Editor(text), Editor(release.resolver.text(ours.module))
    old, new = _only_definition(editor, patch.target), _only_definition(own, Target(ours.module, ours.path))
    _require_nothing_of_its_import(new, own.tree, ours.module, release, others)
    code, using = adapt_to_upstream(patch, ours, theirs, release)
    if lost := set(decorator_names(old)) - set(decorator_names(syntax.parse(code).body[0])):
        raise Inexpressible(f"vLLM's `@{min(lost)}` would no longer run: {_AS_EDITS}")
    patch = replace(patch, using=tuple(using.items()))
    start, end = editor.line_span(old)
    code = qualified(_with_safe_heading(code, editor, patch), using, using_variable(patch))
    editor.splice(start, end, shift(code, "", editor.indent_at(start)))
    for undefined in sorted(newly_undefined(text, editor.result(), release.resolver.package_of(theirs.module))):
        if undefined.name != using_variable(patch):
            raise Inexpressible(f"`{undefined.name}` is {undefined.why} where vLLM defines the function")
    return editor.result(), patch


def _require_nothing_of_its_import(
    function: ast.stmt, tree: ast.Module, module: str, release: Release, patches: Sequence[Patch]
) -> None:
    """The replacement's module will not run, so it can neither have an effect nor save what vLLM had then."""
    own = (release.own_code(patch.replacement, patch).symbol for patch in patches if patch.replacement)
    gone = {node for one in own if one and one.module == module for node in definitions_of(tree, one.path)}
    if effect := first_effect(tree, module, release.resolver, gone):
        raise Inexpressible(f"importing its module also runs line {effect.lineno}")
    replaced = {str(patch.target) for patch in patches if patch.replacement and not patch.shapes_module}
    imported = (pair for node in tree.body if isinstance(node, ast.Import) for pair in origins_in(node, ""))
    submodules = [origin for alias, origin in imported if alias == origin.package]  # As with `import a.b`.
    for name in sorted(global_names(function)):
        symbol = release.resolver.reference(module, name).symbol
        if str(symbol) in replaced:
            raise Inexpressible(f"`{name}` may mean the original of `{symbol}`, which a diff does not keep")
        if any(one.module.startswith(f"{name}.") for one in submodules):
            raise Inexpressible(f"`{name}` may give it other things in vLLM's module")


def _with_safe_heading(code: str, module: Editor, patch: Patch) -> str:
    """In vLLM's file the heading runs while that is half imported, and among the names of the class."""
    editor, path = Editor(code), patch.target.path
    (function,), (owner,) = editor.tree.body, definitions_of(module.tree, path[:-1])
    assert isinstance(function, syntax.Function)
    unsafe = {name for name, reference in patch.using if reference.module not in sys.stdlib_module_names} | {path[0]}
    unsafe |= LexicalScope(owner).local_names if path[1:] else set()
    for annotation in syntax.annotations_of(function) if set(decorator_names(function)) <= KIND_DECORATORS else ():
        if unsafe & global_names(annotation) and not syntax.text_of(annotation):
            editor.replace(annotation, repr(ast.unparse(annotation)))
    if read := unsafe.intersection(LexicalScope(syntax.parse(editor.result())).reads):
        raise Inexpressible(f"where vLLM defines the function, its heading cannot rely on `{min(read)}`")
    return editor.result()
