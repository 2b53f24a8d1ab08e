"""The calls of one of vLLM's functions or classes. Only the files that mention it are parsed."""

import ast
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from mlu_patcher import syntax
from mlu_patcher.editing.definitions import Path, all_definitions, definitions_of
from mlu_patcher.editing.places.items import parameters_of
from mlu_patcher.editing.places.statements import all_statements
from mlu_patcher.editing.text import Source
from mlu_patcher.source.cache import remember
from mlu_patcher.source.read.modules import module_name
from mlu_patcher.source.read.resolver import Resolver
from mlu_patcher.source.read.symbols import Symbol
from mlu_patcher.source.trees import Tree

# `LLM`, the requests, the command line, and the arguments that they make an engine from.
_ENTRY_POINTS = re.compile(r"vllm\.(entrypoints|engine)\b")
_IMPORT = re.compile(r"(?:from|import) (\.*)([\w.]*)(?: import (\([^)]*|.*))?")


class Holder(NamedTuple):
    """A function or a class."""

    module: str
    path: Path

    @property
    def outer(self) -> "Holder":
        return Holder(self.module, self.path[:-1])

    @property
    def is_entry_point(self) -> bool:
        return _ENTRY_POINTS.match(self.module) is not None


class Call(NamedTuple):
    caller: Holder
    function: syntax.Function  # The caller's.
    node: ast.Call

    @property
    def parameters(self) -> list[str]:
        """The caller's, but for those with stars."""
        return [item.nodes[0].arg for item in parameters_of(self.function.args) if not item.stars]


class Calls:
    def __init__(self, resolver: Resolver) -> None:
        self.resolver = resolver
        self.sources: dict[str, Source] = {}  # All that have been read.
        self._calls: dict[Holder, list[Call]] = {}

    def source(self, module: str) -> Source:
        if module not in self.sources:
            self.sources[module] = _source(self.resolver.text(module))
        return self.sources[module]

    def node(self, holder: Holder) -> ast.AST | None:
        return next(reversed(definitions_of(self.source(holder.module).tree, holder.path)), None)

    def to(self, callee: Holder) -> list[Call]:
        if callee not in self._calls:
            self._calls[callee] = list(self._to(callee))
        return self._calls[callee]

    def _to(self, callee: Holder) -> Iterator[Call]:
        if callee.path[-1] == "__init__":
            callee = callee.outer
        modules = self.modules_with(f"{callee.path[-1]}(")
        is_unique = len(callee.path) == 1 or len(self.modules_with(f"def {callee.path[-1]}(")) == 1
        for module in dict.fromkeys([callee.module, *modules]):
            if is_unique or callee.path[0] in self.resolver.text(module):
                calls = self.within(module, callee.path[-1], *["cls"] * (module == callee.module))
                yield from (call for call in calls if self._leads_to(call, callee, is_unique=is_unique))

    def within(self, module: str, *endings: str) -> Iterator[Call]:
        """The calls in a module's functions whose callees' names end so."""
        source = self.source(module)
        for path, function in all_definitions(source.tree):
            text = source.text[slice(*source.line_span(function))]
            if isinstance(function, syntax.Function) and any(f"{ending}(" in text for ending in endings):
                for node in ast.walk(function):
                    if isinstance(node, ast.Call) and _name_called(node).endswith(endings):
                        yield Call(Holder(module, path), function, node)

    def modules_with(self, text: str) -> list[str]:
        """Among the entry points and all that they import. Most models are loaded by a registry instead."""
        tree = self.resolver.trees["vllm"]
        found: list[str] = remember(("modules with", tree.identity, text), lambda: _search(tree, text.encode()))
        return found

    def named(self, node: ast.AST, module: str) -> Symbol | None:
        """What a name means in a module, also where only a function or a type checker imports it."""
        first, *rest = (syntax.text_of(node) or syntax.dotted(node) or "?").split(".")
        if symbol := self.resolver.resolve(module, [first, *rest]).symbol:
            return symbol
        origin, name = _imports(self.source(module), self.resolver.package_of(module)).get(first, ("", ""))
        return self.resolver.resolve(origin, [name, *rest]).symbol if origin else None

    def class_of(self, receiver: ast.expr, call: Call) -> Symbol | None:
        """That of `self`, or of an annotated parameter."""
        name = syntax.dotted(receiver)
        if name in ("self", "cls") and len(call.caller.path) > 1:
            return self.resolver.resolve(*call.caller.outer).symbol
        parameters = (node for node in ast.walk(call.function.args) if isinstance(node, ast.arg) and node.arg == name)
        annotations = (node for one in parameters if one.annotation for node in ast.walk(one.annotation))
        symbols = (self.named(node, call.caller.module) for node in annotations if isinstance(node, ast.expr))
        return next((symbol for symbol in symbols if symbol and symbol.kind == "class"), None)

    def _leads_to(self, call: Call, callee: Holder, *, is_unique: bool) -> bool:
        func = call.node.func
        if _name_called(call.node) == "cls":
            return call.caller.outer == callee
        symbol = self.named(func, call.caller.module)
        if symbol is None and isinstance(func, ast.Attribute) and len(callee.path) > 1:
            owner = self.class_of(func.value, call)
            if owner is None:
                return is_unique and func.attr == callee.path[-1]
            symbol = self.resolver.classes.member(owner, func.attr).symbol
        family = self.resolver.classes.source_ancestors(symbol) if symbol and symbol.kind == "class" else [symbol]
        return any(one and (one.module, one.path) == callee for one in family)


def _name_called(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


@lru_cache(maxsize=64)
def _source(text: str) -> Source:
    try:
        return Source(text)
    except syntax.UNPARSABLE:
        return Source("")


@lru_cache(maxsize=64)
def _imports(source: Source, package: str) -> dict[str, tuple[str, str]]:
    found: dict[str, tuple[str, str]] = {}
    for node in all_statements([source.tree]):
        if isinstance(node, ast.ImportFrom):
            origin = syntax.absolute_module(node, package)
            found.update((alias.asname or alias.name, (origin, alias.name)) for alias in node.names)
    return found


def _search(tree: Tree, text: bytes) -> list[str]:
    return [module for module, data in _imported_by_entry_points(tree).items() if text in data]


@lru_cache(maxsize=1)
def _imported_by_entry_points(tree: Tree) -> dict[str, bytes]:
    files = {module_name(path): path for path in tree.paths if path.endswith(".py")}
    waiting, found = list(filter(_ENTRY_POINTS.match, files)), {}
    while waiting:
        module = waiting.pop()
        if module in files and module not in found:
            found[module] = tree.read(files[module])
            package = module if files[module].endswith("__init__.py") else module.rpartition(".")[0]
            for dots, origin, names in _IMPORT.findall(found[module].decode(errors="replace")):
                origin = syntax.absolute_module(ast.ImportFrom(origin, [], len(dots)), package)
                waiting += [origin, *(f"{origin}.{name}" for name in re.findall(r"\w+", names))]
    return dict(sorted(found.items()))
