"""The calls of one of vLLM's functions or classes, and where what they pass for a name comes from."""

import ast
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from mlu_patcher.analysis.cache import remember
from mlu_patcher.analysis.names.resolver import Resolver, module_name
from mlu_patcher.analysis.names.symbols import Scope, Symbol
from mlu_patcher.edits.definitions import Path, all_definitions, decorator_names, definitions_of
from mlu_patcher.edits.places.items import parameters_of
from mlu_patcher.edits.places.statements import all_statements
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.text import Source
from mlu_patcher.releases.trees import Tree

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


class VllmCall(NamedTuple):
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
        self._calls: dict[Holder, list[VllmCall]] = {}

    def source(self, module: str) -> Source:
        if module not in self.sources:
            self.sources[module] = _source(self.resolver.text(module))
        return self.sources[module]

    def node(self, holder: Holder) -> ast.AST | None:
        return next(reversed(definitions_of(self.source(holder.module).tree, holder.path)), None)

    def to(self, callee: Holder) -> list[VllmCall]:
        if callee not in self._calls:
            self._calls[callee] = list(self._to(callee))
        return self._calls[callee]

    def _to(self, callee: Holder) -> Iterator[VllmCall]:
        if callee.path[-1] == "__init__":
            callee = callee.outer
        modules = self.modules_with(f"{callee.path[-1]}(")
        is_unique = len(callee.path) == 1 or len(self.modules_with(f"def {callee.path[-1]}(")) == 1
        for module in dict.fromkeys([callee.module, *modules]):
            if is_unique or callee.path[0] in self.resolver.text(module):
                calls = self.within(module, callee.path[-1], *["cls"] * (module == callee.module))
                yield from (call for call in calls if self._leads_to(call, callee, is_unique=is_unique))

    def within(self, module: str, *endings: str) -> Iterator[VllmCall]:
        """The calls in a module's functions whose callees' names end so."""
        source = self.source(module)
        for path, function in all_definitions(source.tree):
            text = source.text[slice(*source.line_span(function))]
            if isinstance(function, syntax.Function) and any(f"{ending}(" in text for ending in endings):
                for node in ast.walk(function):
                    if isinstance(node, ast.Call) and _name_called(node).endswith(endings):
                        yield VllmCall(Holder(module, path), function, node)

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

    def class_of(self, receiver: ast.expr, call: VllmCall) -> Symbol | None:
        """That of `self`, or of an annotated parameter."""
        name = syntax.dotted(receiver)
        if name in ("self", "cls") and len(call.caller.path) > 1:
            return self.resolver.resolve(*call.caller.outer).symbol
        parameters = (node for node in ast.walk(call.function.args) if isinstance(node, ast.arg) and node.arg == name)
        annotations = (node for one in parameters if one.annotation for node in ast.walk(one.annotation))
        symbols = (self.named(node, call.caller.module) for node in annotations if isinstance(node, ast.expr))
        return next((symbol for symbol in symbols if symbol and symbol.kind == "class"), None)

    def _leads_to(self, call: VllmCall, callee: Holder, *, is_unique: bool) -> bool:
        func = call.node.func
        if _name_called(call.node) == "cls":
            return call.caller.outer == callee
        symbol = self.named(func, call.caller.module)
        if symbol is None and isinstance(func, ast.Attribute) and len(callee.path) > 1:
            owner = self.class_of(func.value, call)
            if owner is None:
                return is_unique and func.attr == callee.path[-1]
            symbol = self.resolver.classes.member(owner, func.attr).symbol
        ancestors = self.resolver.classes.source_ancestors(symbol) if symbol and symbol.kind == "class" else [symbol]
        return any(one and (one.module, one.path) == callee for one in ancestors)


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


class Slot(NamedTuple):
    """A function's parameter or a class's field."""

    holder: Holder
    name: str


class Flag(NamedTuple):
    """An attribute of a parsed command line."""

    name: str


def passed(calls: Calls, call: VllmCall, slot: Slot) -> ast.expr | None:
    """None if the call leaves the slot to its default, or to a `**` whose keys are not in sight."""
    for keyword in call.node.keywords:
        if keyword.arg == slot.name:
            return keyword.value
    for name, argument in zip(_positional(calls, slot.holder), call.node.args, strict=False):
        if isinstance(argument, ast.Starred):
            break
        if name == slot.name:
            return argument
    unpacked = (keyword.value for keyword in call.node.keywords if keyword.arg is None)
    return next((value for mapping in unpacked for value in _entries(calls, call, mapping, slot.name)), None)


def origins(calls: Calls, call: VllmCall, value: ast.expr, name: str) -> Iterator[Slot | Flag]:
    """Through variables and conditions, and through other code where that is given something of the same name."""
    waiting, seen = [value], set()
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Name) and node.id not in seen:
            seen.add(node.id)
            waiting += _assigned(call.function, node.id)
            if node.id in call.parameters:
                yield Slot(call.caller, node.id)
        elif isinstance(node, ast.Attribute):
            yield from _of_attribute(calls, call, node)
        elif isinstance(node, ast.IfExp):
            waiting += [node.body, node.orelse]
        elif isinstance(node, ast.BoolOp):
            waiting += node.values
        elif not isinstance(node, ast.Name):
            inner = (one for one in ast.walk(node) if isinstance(one, ast.Name | ast.Attribute))
            waiting += [one for one in inner if syntax.last_name(syntax.dotted(one) or "") == name]


def field_of(calls: Calls, cls: Symbol | None, name: str) -> Slot | None:
    """On the class that declares it."""
    for owner in calls.resolver.classes.source_ancestors(cls) if cls and cls.kind == "class" else ():
        if any("field" in one.flags for one in Scope(owner.definition.members).get(name)):
            return Slot(Holder(owner.module, owner.path), name)
    return None


def field_read_by(calls: Calls, value: ast.AST, module: str) -> Slot | None:
    """For `Config.name`, and for a helper's `(Config, "name")`."""
    if isinstance(value, ast.Attribute):
        return field_of(calls, calls.named(value.value, module), value.attr)
    if isinstance(value, ast.Call) and len(value.args) == 2 and (name := syntax.text_of(value.args[1])):
        return field_of(calls, calls.named(value.args[0], module), name)
    return None


def flag_default(calls: Calls, flag: VllmCall) -> ast.expr | Slot | None:
    """What `add_argument` is given, or the field whose options it is given, as in `**options_of(Config)["name"]`."""
    if own := passed(calls, flag, Slot(Holder("", ()), "default")):
        return own
    for node in (node for keyword in flag.node.keywords if not keyword.arg for node in ast.walk(keyword.value)):
        if isinstance(node, ast.Subscript) and (name := syntax.text_of(node.slice)):
            tables = [node.value, *_assigned(flag.function, syntax.dotted(node.value) or "")]
            classes = (one for table in tables if isinstance(table, ast.Call) for one in table.args[:1])
            return next((field_of(calls, calls.named(cls, flag.caller.module), name) for cls in classes), None)
    return None


def _of_attribute(calls: Calls, call: VllmCall, node: ast.Attribute) -> Iterator[Slot | Flag]:
    cls = calls.class_of(node.value, call)
    if field := field_of(calls, cls, node.attr):
        yield field
    elif syntax.dotted(node.value) == "self" and call.caller.path[-1] != "__init__":
        holder = Holder(call.caller.module, (*call.caller.outer.path, "__init__"))
        if isinstance(constructor := calls.node(holder), syntax.Function):
            yield from _of_attribute(calls, VllmCall(holder, constructor, call.node), node)
    elif syntax.dotted(node.value) == "self":
        names = (value for value in _assigned(call.function, f"self.{node.attr}") if isinstance(value, ast.Name))
        yield from (Slot(call.caller, name.id) for name in names if name.id in call.parameters)
    elif cls is None and call.caller.is_entry_point and (syntax.dotted(node.value) or "").endswith("args"):
        yield Flag(node.attr)


def _entries(calls: Calls, call: VllmCall, mapping: ast.expr, key: str, depth: int = 0) -> Iterator[ast.expr]:
    """The values that a mapping is seen to get for a key."""
    if isinstance(mapping, ast.Dict):
        pairs = zip(mapping.keys, mapping.values, strict=True)
        yield from (value for own, value in pairs if syntax.text_of(own) == key)
    elif isinstance(mapping, ast.Call) and syntax.dotted(mapping.func) == "dict":
        yield from (keyword.value for keyword in mapping.keywords if keyword.arg == key)
    elif isinstance(mapping, ast.DictComp) and not mapping.generators[0].ifs:
        if _names_key(calls, call, mapping.generators[0].iter, key):  # A record that copies some of its own fields.
            yield ast.Attribute(ast.Name("self"), key)
    elif isinstance(mapping, ast.Name) and not depth:
        for value in _assigned(call.function, mapping.id):
            yield from _entries(calls, call, value, key, depth + 1)
        yield from _assigned(call.function, f"{mapping.id}[{key!r}]")
        for node in ast.walk(call.function):
            if isinstance(node, ast.Call) and syntax.dotted(node.func) == f"{mapping.id}.setdefault":
                yield from node.args[1:] if syntax.text_of(node.args[0]) == key else ()


def _names_key(calls: Calls, call: VllmCall, keys: ast.expr, key: str) -> bool:
    attributes = (node.attr for node in ast.walk(keys) if isinstance(node, ast.Attribute))
    tables = (calls.node(Holder(call.caller.module, (*call.caller.outer.path, name))) for name in attributes)
    return any(syntax.text_of(node) == key for table in [keys, *tables] if table for node in ast.walk(table))


def _assigned(function: syntax.Function, target: str) -> list[ast.expr]:
    found = []
    for node in ast.walk(function) if target else ():
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            found += [node.value for one in targets if (syntax.dotted(one) or ast.unparse(one)) == target]
    return found


def _positional(calls: Calls, holder: Holder) -> list[str]:
    node = calls.node(holder) if holder.path else None
    if isinstance(node, syntax.Function):
        is_bound = len(holder.path) > 1 and "staticmethod" not in decorator_names(node)
        return [parameter.arg for parameter in [*node.args.posonlyargs, *node.args.args]][is_bound:]
    symbol = calls.resolver.resolve(*holder).symbol if isinstance(node, ast.ClassDef) else None
    classes = calls.resolver.classes.source_ancestors(symbol)[::-1] if symbol and symbol.kind == "class" else []
    members = (Scope(cls.definition.members) for cls in classes)
    fields = (name for scope in members for name in scope.names if "field" in scope.get(name)[0].flags)
    return list(dict.fromkeys(fields))
