"""The project's uses of its own functions and classes, also through objects whose class its code shows."""

import ast
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache, cached_property, partial
from typing import NamedTuple

from mlu_patcher.analysis import code
from mlu_patcher.analysis.calls import Callee, callee_of, calls_in, parameters_for_callers
from mlu_patcher.analysis.files.facts import Block, Call
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.names.symbols import Symbol, shape_of
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.scopes import all_statements
from mlu_patcher.pycode.shapes import union_members

CALLED_BY_CLASS = ("__init__", "__call__", "forward")  # A call of these names the class or an object, and not them.
_GO_THROUGH_ITEMS = ("enumerate", "zip", "islice", "reversed", "sorted", "list", "tuple", "values", "items")


class OwnCall(NamedTuple):
    file: PythonFile
    node: ast.Call
    call: Call
    callees: list[Callee]  # It calls one of these.
    is_certain: bool  # Else only the name of a method says so.


class OwnCode:
    """The project's classes and calls, as they resolve beside the new release."""

    def __init__(self, upgrade: Upgrade) -> None:
        self._upgrade, self._view, self._files = upgrade, upgrade.new, upgrade.project.files
        self._callee = cache(partial(callee_of, upgrade.new))

    @cached_property
    def _classes(self) -> list[Symbol]:
        blocks = ((file, block) for file in self._files.values() for block in file.facts.blocks)
        return [one for file, block in blocks if block.kind == "class" and (one := self._view.symbol_of(file, block))]

    @cached_property
    def _subclasses(self) -> dict[str, list[Symbol]]:
        found = defaultdict(list)
        for cls in self._classes:
            for base in self._view.resolver.classes.source_ancestors(cls):
                found[str(base)].append(cls)
        return found

    def subclasses_of(self, cls: Symbol) -> list[Symbol]:
        """The project's, with the class itself if that is one of them."""
        return self._subclasses.get(str(cls), [])

    def family_of(self, cls: Symbol) -> list[Symbol]:
        """The project's classes that share objects with it: its bases, its subclasses and their mixins."""
        lines = (self._view.resolver.classes.source_ancestors(one) for one in [cls, *self.subclasses_of(cls)])
        return list({str(one): one for line in lines for one in line if one.module in self._files}.values())

    def class_of_self(self, file: PythonFile, block: Block) -> Symbol | None:
        """For a class, itself. For a function, the class that it is assigned to, or else the one that it is in."""
        for stand_in in self._upgrade.stand_ins(self._view):
            if stand_in.block is block and block.kind == "function" and stand_in.owner.kind == "class":
                return stand_in.owner
        classes = [one for one in file.blocks_at(block.line) if one.kind == "class"]
        return self._view.symbol_of(file, classes[-1]) if classes else None

    def own_class(self, file: PythonFile, node: ast.expr) -> Symbol | None:
        name = syntax.dotted(node)
        symbol = (
            self._view.lookup(file, name, 0).symbol if name and name.partition(".")[0] in file.facts.names else None
        )
        return symbol if symbol and symbol.kind == "class" and symbol.module in self._files else None

    def makers_of(self, cls: Symbol, name: str) -> Iterator[tuple[PythonFile, ast.expr]]:
        """What the project's classes that share objects with this one call to make an attribute."""
        for one in self.family_of(cls):
            yield from (
                (self._files[one.module], maker) for maker in makers_in(self._view.resolver.lines_of(one), name)
            )

    def declared_classes(self, file: PythonFile, annotation: ast.expr | None) -> list[Symbol]:
        members = union_members(annotation) if annotation else []
        return [cls for member in members if (cls := self.own_class(file, member))]

    def calls(self, file: PythonFile, methods: Collection[str]) -> Iterator[OwnCall]:
        """A call on an object of unknown class counts only if it is of one of these `methods`."""
        facts = {(call.line, call.column, call.chain): call for call, find in calls_in(file) if find is callee_of}
        body = [] if file.facts.problem else syntax.parse_shared(file.text).body
        of_the_module = self._objects(file, list(syntax.nodes_in_scope(body)))
        for statement in body:
            nodes = list(syntax.walk(statement))
            objects = of_the_module | self._objects(file, nodes)
            for node in (node for node in nodes if isinstance(node, ast.Call)):
                chain = ast.unparse(node.func.value) + ".[]" if isinstance(node.func, ast.Subscript) else ""
                fact = facts.get((node.lineno, node.col_offset, chain or _as_written(node.func)))
                named = self._callee(file, fact.chain, fact.scope, fact.class_line) if fact else None
                if named is None:
                    yield from self._on_an_object(file, node, objects, methods)
                elif fact and named.function.module in self._files:
                    yield OwnCall(file, node, fact, [named], is_certain=True)

    def _on_an_object(
        self, file: PythonFile, node: ast.Call, objects: dict[str, list[Symbol]], methods: Collection[str]
    ) -> Iterator[OwnCall]:
        function, is_certain = node.func, True
        name, around = syntax.dotted(function), file.blocks_at(node.lineno)[-1:]
        own = [cls for one in around if name in ("self", "cls") and (cls := self.class_of_self(file, one))]
        if name == "cls":
            callees = self._methods(own, "__init__")
        elif called := own or self._classes_in(file, function, objects, is_new=False):
            callees = self._methods(called, "__call__") or self._methods(called, "forward")
        elif isinstance(function, ast.Attribute):
            owners = self._classes_in(file, function.value, objects, is_new=False)
            is_named = _as_written(function.value).partition(".")[0] in {"super()", *file.facts.names}
            is_certain = bool(owners)
            by_name = self._classes if function.attr in methods and not is_named else []
            callees = self._methods(owners or by_name, function.attr)
        else:
            return
        if callees:
            yield OwnCall(file, node, Call.of(node), callees, is_certain)

    def _methods(self, classes: Iterator[Symbol] | list[Symbol], name: str) -> list[Callee]:
        resolver = self._view.resolver
        members = {str(one): one for cls in classes if (one := resolver.classes.member(cls, name).symbol)}
        return [
            Callee(one, parameters_for_callers(resolver, one))
            for one in members.values()
            if one.kind == "function" and one.module in self._files
            if shape_of(one.definition).binding not in ("property", "cached_property")
        ]

    def _objects(self, file: PythonFile, nodes: list[ast.AST]) -> dict[str, list[Symbol]]:
        """For the variables and attributes of one definition: the classes of what they are, or of what they hold."""
        found: dict[str, list[Symbol]] = defaultdict(list)
        for node in nodes:
            if isinstance(node, ast.arg):
                found[node.arg] += self.declared_classes(file, node.annotation)
            elif isinstance(node, ast.Assign | ast.AnnAssign | ast.For | ast.comprehension):
                value = node.value if isinstance(node, ast.Assign | ast.AnnAssign) else node.iter
                classes = self._classes_in(file, value, found, is_new=True) if value else []
                for target in (node.targets if isinstance(node, ast.Assign) else [node.target]) if classes else ():
                    for name in filter(None, map(syntax.dotted, getattr(target, "elts", [target]))):
                        found[name] += classes
        return found

    def _classes_in(
        self, file: PythonFile, node: ast.AST, objects: dict[str, list[Symbol]], *, is_new: bool
    ) -> list[Symbol]:
        """With `is_new`, also those that it makes anywhere inside, as in `ModuleList([Block() for ...])`."""
        if name := syntax.dotted(node):
            return objects.get(name, [])
        if isinstance(node, ast.Subscript):
            return self._classes_in(file, node.value, objects, is_new=is_new)
        if isinstance(node, ast.Call):
            if cls := self.own_class(file, node.func):
                return [cls]
            if syntax.last_name(syntax.dotted(node.func) or "") in _GO_THROUGH_ITEMS:
                parts = [*node.args, *([node.func.value] if isinstance(node.func, ast.Attribute) else [])]
                return [cls for part in parts for cls in self._classes_in(file, part, objects, is_new=is_new)]
        calls = (one for one in syntax.walk(node) if isinstance(one, ast.Call)) if is_new else ()
        return [cls for call in calls if (cls := self.own_class(file, call.func))]


def makers_in(cls: list[str], name: str) -> Iterator[ast.expr]:
    """The `f` of each `self.name = f(...)` in a class."""
    for node in all_statements(code.shared_statement(cls)) if any(f"self.{name}" in line for line in cls) else ():
        match node:
            case ast.Assign([target], ast.Call(maker)) | ast.AnnAssign(target, value=ast.Call(maker)):
                yield from [maker] if syntax.dotted(target) == f"self.{name}" else []


def _as_written(node: ast.expr) -> str:
    return syntax.dotted(node) or ast.unparse(node)
