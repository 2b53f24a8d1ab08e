"""A copy of an upstream function that runs outside its class and module."""

import ast
import re
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.edits.definitions import decorator_names
from mlu_patcher.manifest.names import mangle
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import Editor, flush_left, is_builtin
from mlu_patcher.pycode.imports import Origin, origins_in
from mlu_patcher.pycode.scopes import all_statements, global_names

# A plain function takes on its target's kind, and pydantic keeps its validators registered.
KIND_DECORATORS = {
    "staticmethod",
    "classmethod",
    "property",
    "cached_property",
    "abstractmethod",
    "field_validator",
    "model_validator",
}
UPSTREAM = "upstream"  # The name under which a copy imports the module that it comes from.
_F_STRING_FIELD = re.compile(r"\{[^{}]*")


class FunctionCopy(NamedTuple):
    """A function's text, with the imports that it needs and the licence lines of its module."""

    code: str
    imports: list[tuple[str, Origin]]
    licence: str


def copy_function(
    resolver: Resolver, symbol: Symbol, name: str, *, stays_in_class: bool = False, keeps_kind: bool = False
) -> FunctionCopy:
    """Copy a function under a new name. `keeps_kind` keeps decorators such as `staticmethod`."""
    editor = Editor(flush_left(resolver.lines_of(symbol)))
    function = editor.tree.body[0]
    assert isinstance(function, syntax.Function)
    start = editor.span(function)[0]
    start = editor.text.index(function.name, editor.text.index("def", start) + 3)
    editor.splice(start, start + len(function.name), name)
    for decorator, last_name in zip(function.decorator_list, decorator_names(function), strict=True):
        if last_name in KIND_DECORATORS and not keeps_kind:
            editor.splice(*editor.line_span(decorator), "")
    source = DefiningModule(resolver, symbol.module)
    if len(symbol.path) > 1 and not stays_in_class:
        _detach_from_class(editor, function, symbol, resolver)
    code = _share_variables(editor.result(), source)
    return FunctionCopy(code, source.imports_for(global_names(code) - {name}), source.licence)


class DefiningModule:
    """The module that the code comes from."""

    def __init__(self, resolver: Resolver, module: str) -> None:
        self.resolver, self.module = resolver, module
        text = resolver.text(module)
        self.tree = syntax.parse_shared(text)
        heading = re.match(r"(#.*\n)*", text)
        self.licence = "".join(re.findall(r"(?i)#.*(?:SPDX|copyright|licen[sc]e).*\n", heading[0] if heading else ""))
        self.scope = resolver.scope(module)
        conditional = self.scope.conditional if self.scope else ()
        rebound = (name for one in all_statements(self.tree) if isinstance(one, ast.Global) for name in one.names)
        # Importing one of these would freeze its value, or fail where it is not defined.
        self.variables = {*rebound, *conditional, "__file__", "__name__"}

    def imports_for(self, names: set[str]) -> list[tuple[str, Origin]]:
        """The imports that give these names, in another module, the meaning that they have in this one."""
        unconditional = self._imports_in(self.tree.body)
        anywhere = dict(self._imports_in(syntax.statements_in(self.tree)))
        found = [(alias, origin) for alias, origin in unconditional if origin.module == "__future__"]
        for name in sorted(names):
            imported = [origin for alias, origin in unconditional if alias == name]
            found += [(name, origin) for origin in self._origins_of(name, imported, anywhere.get(name))]
        return found

    def _imports_in(self, nodes: Iterable[ast.AST]) -> list[tuple[str, Origin]]:
        package = self.resolver.package_of(self.module)
        return [pair for node in nodes for pair in origins_in(node, package)]

    def _origins_of(self, name: str, imported: list[Origin], any_import: Origin | None) -> list[Origin]:
        """`imported` holds the name's unconditional imports; `any_import` may be one under `TYPE_CHECKING`."""
        kinds = [definition.kind for definition in self.scope.get(name)] if self.scope else []
        if not kinds:
            return self._origins_of_unbound(name, any_import)
        if imported and kinds == ["module"]:
            return imported  # `import a.b` and `import a.c` both bind `a`, and both are needed.
        if imported and kinds == ["import"]:
            return imported[-1:]
        return [Origin(self.module, name)]

    def _origins_of_unbound(self, name: str, any_import: Origin | None) -> list[Origin]:
        """For a name that no statement of the module binds at run time."""
        if name == UPSTREAM:
            return [Origin(self.module)]
        if any_import:
            return [any_import._replace(for_types_only=True)]
        if not is_builtin(name) and self.scope and self.scope.stars:
            return [Origin(self.module, name)]
        return []


def _detach_from_class(editor: Editor, function: syntax.Function, symbol: Symbol, resolver: Resolver) -> None:
    """Spell out what only works inside a class: a bare `super()`, `__class__` and private names."""
    _qualify_defaults(editor, function, symbol, resolver)
    cls = ".".join(symbol.path[:-1])

    def detached(first: str, field: re.Match[str]) -> str:
        text = re.sub(r"\bsuper\(\s*\)", f"super({cls}, {first})", field[0])
        return re.sub(r"(?<=\.)__\w+", lambda match: mangle(match[0], symbol.path[-2]), text)

    for inner, first in _with_first_parameter(function):
        if isinstance(inner, ast.JoinedStr):  # Before Python 3.12, positions inside these cannot be trusted.
            editor.replace(inner, _F_STRING_FIELD.sub(partial(detached, first), editor.source(inner)))
        elif isinstance(inner, ast.Call) and syntax.dotted(inner.func) == "super" and not inner.args:
            editor.replace(inner, f"super({cls}, {first})")
        elif isinstance(inner, ast.Name) and inner.id == "__class__":
            editor.replace(inner, cls)
        elif isinstance(inner, ast.Attribute) and (spelled := mangle(inner.attr, symbol.path[-2])) != inner.attr:
            end = editor.span(inner)[1]
            editor.splice(end - len(inner.attr), end, spelled)


def _qualify_defaults(editor: Editor, function: syntax.Function, symbol: Symbol, resolver: Resolver) -> None:
    """Default values are evaluated in the class's body, where its members are plain names."""
    cls = ".".join(symbol.path[:-1])
    owner = resolver.resolve(symbol.module, symbol.path[:-1]).symbol
    members = owner.definition.members["names"] if owner and owner.kind == "class" else {}
    for default in filter(None, [*function.args.defaults, *function.args.kw_defaults]):
        for node in ast.walk(default):
            if isinstance(node, ast.Name) and (spelled := mangle(node.id, symbol.path[-2])) in members:
                editor.replace(node, f"{cls}.{spelled}")


def _with_first_parameter(function: syntax.Function | ast.Lambda, outer: str = "self") -> Iterator[tuple[ast.AST, str]]:
    """The function's nodes, but for those in a class of its own, each with what `super()` means by self."""
    first = next((argument.arg for argument in [*function.args.posonlyargs, *function.args.args]), outer)
    queue: deque[ast.AST] = deque(function.body if isinstance(function.body, list) else [function.body])
    while queue:
        node = queue.popleft()
        yield node, first
        if isinstance(node, syntax.Function | ast.Lambda):
            yield from _with_first_parameter(node, first)
        elif not isinstance(node, ast.ClassDef | ast.JoinedStr):
            queue.extend(ast.iter_child_nodes(node))


def _share_variables(code: str, source: DefiningModule) -> str:
    """Read and write the source module's changing variables there, not in a private copy."""
    editor = Editor(code)
    shared = source.variables & global_names(code)
    editor.remove(node for node in ast.walk(editor.tree) if isinstance(node, ast.Global))
    if not shared:
        return editor.result()

    def qualified(field: re.Match[str]) -> str:
        return re.sub(rf"(?<![\w.'\"])({'|'.join(shared)})\b", rf"{UPSTREAM}.\1", field[0])

    for node in ast.walk(editor.tree):
        if isinstance(node, ast.JoinedStr):
            editor.replace(node, _F_STRING_FIELD.sub(qualified, editor.source(node)))
        elif isinstance(node, ast.Name) and node.id in shared and editor.source(node) == node.id:
            editor.replace(node, f"{UPSTREAM}.{node.id}")
    return editor.result()
