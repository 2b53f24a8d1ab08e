"""A copy of an upstream function that runs outside its class and module."""

import ast
import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from mlu_patcher.authoring.python_text import Editor, Origin, global_names, indent_of, is_builtin, origins_in, shift
from mlu_patcher.manifest.names import mangle
from mlu_patcher.source.read import syntax
from mlu_patcher.source.read.resolver import Resolver
from mlu_patcher.source.read.symbols import Symbol

# A plain function takes on its target's kind, and pydantic keeps its validators registered.
_KIND_DECORATORS = {
    "staticmethod",
    "classmethod",
    "property",
    "cached_property",
    "abstractmethod",
    "field_validator",
    "model_validator",
}
_UPSTREAM = "upstream"


class Copy(NamedTuple):
    code: str
    imports: list[tuple[str, Origin]]
    licence: str


def copy_function(
    resolver: Resolver, symbol: Symbol, name: str, *, stays_in_class: bool = False, keeps_kind: bool = False
) -> Copy:
    lines = resolver.lines_of(symbol)
    editor = Editor(shift("\n".join(lines) + "\n", indent_of(lines[0]), ""))
    function = editor.tree.body[0]
    assert isinstance(function, syntax.Function)
    start = editor.span(function)[0]
    start = editor.text.index(function.name, editor.text.index("def", start) + 3)
    editor.splice(start, start + len(function.name), name)
    for decorator in function.decorator_list:
        callee = decorator.func if isinstance(decorator, ast.Call) else decorator
        if syntax.last_name(syntax.dotted(callee) or "") in _KIND_DECORATORS and not keeps_kind:
            editor.splice(*editor.line_span(decorator), "")
    home = Home(resolver, symbol.module)
    if len(symbol.path) > 1 and not stays_in_class:
        _detach_from_class(editor, function, symbol, resolver)
    code = _share_variables(editor.result(), home)
    return Copy(code, home.imports_for(global_names(code) - {name}), home.licence)


class Home:
    """The module that the code comes from."""

    def __init__(self, resolver: Resolver, module: str) -> None:
        self.resolver, self.module = resolver, module
        text = resolver.text(module)
        self.tree = syntax.parse(text)
        heading = re.match(r"(#.*\n)*", text)
        self.licence = "".join(re.findall(r"(?i)#.*(?:SPDX|copyright|licen[sc]e).*\n", heading[0] if heading else ""))
        scope = resolver.scope(module)
        rebound = syntax.declared_global(self.tree)
        # Importing one of these would freeze its value, or fail where it is not defined.
        self.variables = {*rebound, *(scope.conditional if scope else ()), "__file__", "__name__"}

    def imports_for(self, names: set[str]) -> list[tuple[str, Origin]]:
        package = self.resolver.package_of(self.module)
        plain = [pair for node in self.tree.body for pair in origins_in(node, package)]
        anywhere = dict(pair for node in syntax.walk_scope(self.tree.body) for pair in origins_in(node, package))
        scope = self.resolver.scope(self.module)
        found = [(alias, origin) for alias, origin in plain if origin.module == "__future__"]
        for name in sorted(names):
            kinds = [definition.kind for definition in scope.get(name)] if scope else []
            if kinds in (["import"], ["module"]) and (same := [pair for pair in plain if pair[0] == name]):
                found += same if kinds == ["module"] else same[-1:]
            elif name == _UPSTREAM and not kinds:
                found.append((name, Origin(self.module)))
            elif name in anywhere and not kinds:
                found.append((name, anywhere[name]._replace(for_types_only=True)))
            elif kinds or (not is_builtin(name) and scope and scope.stars):
                found.append((name, Origin(self.module, name)))
        return found


def _detach_from_class(editor: Editor, function: syntax.Function, symbol: Symbol, resolver: Resolver) -> None:
    cls = ".".join(symbol.path[:-1])
    owner = resolver.resolve(symbol.module, symbol.path[:-1]).symbol
    in_class = owner.definition.members["names"] if owner and owner.kind == "class" else {}
    for node in (
        n for default in filter(None, [*function.args.defaults, *function.args.kw_defaults]) for n in ast.walk(default)
    ):
        if isinstance(node, ast.Name) and (spelled := mangle(node.id, symbol.path[-2])) in in_class:
            editor.replace(node, f"{cls}.{spelled}")

    def detached(first: str, field: re.Match[str]) -> str:
        text = re.sub(r"\bsuper\(\s*\)", f"super({cls}, {first})", field[0])
        return re.sub(r"(?<=\.)__\w+", lambda match: mangle(match[0], symbol.path[-2]), text)

    for inner, first in _with_first_parameter(function):
        if isinstance(inner, ast.JoinedStr):  # Before Python 3.12, positions inside these cannot be trusted.
            editor.replace(inner, re.sub(r"\{[^{}]*", partial(detached, first), editor.source(inner)))
        elif isinstance(inner, ast.Call) and syntax.dotted(inner.func) == "super" and not inner.args:
            editor.replace(inner, f"super({cls}, {first})")
        elif isinstance(inner, ast.Name) and inner.id == "__class__":
            editor.replace(inner, cls)
        elif isinstance(inner, ast.Attribute) and (spelled := mangle(inner.attr, symbol.path[-2])) != inner.attr:
            end = editor.span(inner)[1]
            editor.splice(end - len(inner.attr), end, spelled)


def _with_first_parameter(function: syntax.Function | ast.Lambda, outer: str = "self") -> Iterator[tuple[ast.AST, str]]:
    """The function's nodes, but for those in a class of its own, each with what `super()` means by self."""
    first = next((argument.arg for argument in [*function.args.posonlyargs, *function.args.args]), outer)
    waiting: list[ast.AST] = list(function.body) if isinstance(function.body, list) else [function.body]
    for node in waiting:
        yield node, first
        if isinstance(node, syntax.Function | ast.Lambda):
            yield from _with_first_parameter(node, first)
        elif not isinstance(node, ast.ClassDef | ast.JoinedStr):
            waiting += ast.iter_child_nodes(node)


def _share_variables(code: str, home: Home) -> str:
    """Read and write the home module's changing variables there, not in a private copy."""
    editor = Editor(code)
    shared = home.variables & global_names(code)
    editor.remove(node for node in ast.walk(editor.tree) if isinstance(node, ast.Global))
    pattern = rf"(?<![\w.'\"])({'|'.join(shared)})\b"
    for node in ast.walk(editor.tree) if shared else ():
        if isinstance(node, ast.JoinedStr):
            editor.replace(
                node, re.sub(r"\{[^{}]*", lambda m: re.sub(pattern, rf"{_UPSTREAM}.\1", m[0]), editor.source(node))
            )
        elif isinstance(node, ast.Name) and node.id in shared and editor.source(node) == node.id:
            editor.replace(node, f"{_UPSTREAM}.{node.id}")
    return editor.result()
