"""Which names are local to a function or class, and which it takes from the code around it or from its module.

Names are given as they are written, so a private one is not mangled. Type parameters belong to no scope.
"""

import ast
import weakref
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import NamedTuple

from mlu_patcher.pycode import syntax

_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")
_PLAIN = {ast.Attribute, ast.Call, ast.Constant, ast.keyword, ast.Assign, ast.Subscript, ast.BinOp, ast.Tuple}


class LexicalScope:
    """A module, class, function, lambda or comprehension, with the names that its own code binds and reads."""

    def __init__(self, node: ast.AST, parent: "LexicalScope | None" = None, without: Collection[ast.AST] = ()) -> None:
        """The nodes in `without` are read as if they had been deleted."""
        self.node = node
        self._parent = weakref.ref(parent) if parent else None  # A cycle would keep the whole tree in memory.
        self.bindings: dict[str, list[ast.AST]] = {}  # In source order. `del` counts, and so does a parameter.
        self.reads: dict[str, list[ast.Name]] = {}  # `del` and `+=` count, since they need a value.
        self.declared_global: set[str] = set()
        self.declared_nonlocal: set[str] = set()
        self._without = without
        self._nested: list[ast.AST] = []
        self._annotations: list[ast.expr] = []
        outside, own = syntax.split_scope(node)
        if isinstance(node, syntax.Comprehension):  # The targets of its `:=` stand in both parts.
            without = {*without, *outside} if len(outside) > 1 else without
        for part in syntax.nodes_in_scope(own, without):
            if type(part) is ast.Name and type(part.ctx) is not ast.Store:
                self.reads.setdefault(part.id, []).append(part)
            if type(part) not in _PLAIN:  # Most nodes are, and a whole project is read this way.
                self._note(part)

    def _note(self, node: ast.AST) -> None:
        if type(node) is ast.AugAssign and type(node.target) is ast.Name:
            self.reads.setdefault(node.target.id, []).append(node.target)
        elif type(node) is ast.Global:
            self.declared_global.update(node.names)
        elif type(node) is ast.Nonlocal:
            self.declared_nonlocal.update(node.names)
        elif type(node) is ast.AnnAssign:
            self._annotations.append(node.annotation)
        elif type(node) in syntax.SCOPES:
            self._nested.append(node)
        if name := syntax.name_bound_by(node):
            self.bindings.setdefault(name, []).append(node)

    @property
    def parent(self) -> "LexicalScope | None":
        if self._parent is None:
            return None
        parent = self._parent()
        assert parent is not None, "keep the outermost scope for as long as you use one inside it"
        return parent

    @cached_property
    def children(self) -> dict[ast.AST, "LexicalScope"]:
        """The scopes directly inside it, by their nodes."""
        return {node: LexicalScope(node, self, self._without) for node in self._nested}

    def walk(self) -> Iterator["LexicalScope"]:
        """This scope and all that are inside it, in source order."""
        yield self
        for child in self.children.values():
            yield from child.walk()

    @cached_property
    def local_names(self) -> set[str]:
        return self.bindings.keys() - self.declared_global - self.declared_nonlocal

    def owner_of(self, name: str) -> "LexicalScope | None":
        """The function, class or comprehension whose variable a name means here. None for a global name."""
        scope: LexicalScope | None = self
        while scope and not isinstance(scope.node, ast.Module):
            if scope is self or not isinstance(scope.node, ast.ClassDef):  # Nested code does not see a class's names.
                if name in scope.declared_global:
                    return None
                if name in scope.local_names:
                    return scope
            scope = scope.parent
        return None

    @cached_property
    def names_read(self) -> set[str]:
        """The names of this scope, or from outside it, that any code in it reads. Quoted annotations count."""
        names = {*self.reads, *self._quoted_names()}
        for child in self.children.values():
            names |= child.free_names
        return names

    @cached_property
    def free_names(self) -> set[str]:
        """The names that its code takes from the functions around it or from the module, or assigns there."""
        if isinstance(self.node, ast.ClassDef):
            own = {name for name in [*self.reads, *self._quoted_names()] if not self._is_class_variable(name)}
            names = own.union(*(child.free_names for child in self.children.values())) - {"__class__"}
        elif isinstance(self.node, ast.Module):
            names = self.names_read
        else:
            names = self.names_read - self.local_names
        names = names | self.declared_nonlocal | self.assigned_globals
        return names - {parameter.name for parameter in getattr(self.node, "type_params", ())}

    @cached_property
    def assigned_globals(self) -> set[str]:
        """The names in its `global` statements, and in those of the scopes inside it."""
        return self.declared_global.union(*(child.assigned_globals for child in self.children.values()))

    def _is_class_variable(self, name: str) -> bool:
        """Whether the class has surely set a name before it reads it. Until then Python takes the module's."""
        if name not in self.local_names:
            return False
        first_read = min((read.lineno for read in self.reads.get(name, ())), default=None)
        for statement in getattr(self.node, "body", ()):
            if first_read and (statement.end_lineno or 0) >= first_read:
                break
            is_sure = isinstance(statement, syntax.Defining | ast.Import | ast.ImportFrom | ast.Assign) or (
                isinstance(statement, ast.AnnAssign) and statement.value
            )
            if is_sure and statement not in self._without and name in syntax.bound_names([statement]):
                return True
        return False

    def _quoted_names(self) -> Iterator[str]:
        functions = (node for node in self._nested if isinstance(node, syntax.Function))
        for annotation in [*self._annotations, *(one for node in functions for one in syntax.annotations_of(node))]:
            yield from _names_in_quotes(annotation)


def _names_in_quotes(node: ast.AST, *, is_quoted: bool = False) -> Iterator[str]:
    if (text := syntax.text_of(node)) is not None:
        try:
            yield from _names_in_quotes(syntax.parse(f"({text})"), is_quoted=True)
        except syntax.UNPARSABLE:  # Prose, as in `Annotated[int, "in bytes"]`.
            return
    elif isinstance(node, ast.Name):
        yield from [node.id] if is_quoted else []
    else:
        is_literal = isinstance(node, ast.Subscript) and syntax.last_name(syntax.dotted(node.value) or "") == "Literal"
        for child in list(ast.iter_child_nodes(node))[: 1 if is_literal else None]:
            yield from _names_in_quotes(child, is_quoted=is_quoted)


def all_statements(root: ast.stmt | ast.Module) -> list[ast.stmt]:
    """Those of every scope, in the order of `ast.walk`. Expressions are passed over, since they are most of a tree."""
    nodes: list[ast.AST] = [root]
    for node in nodes:  # It grows, level by level.
        nodes += [one for name in _BLOCKS for one in getattr(node, name, ())]
    return [node for node in nodes if isinstance(node, ast.stmt)]


def global_names(code: str | ast.stmt | ast.expr) -> set[str]:
    """The names that this code looks up in its module, or assigns there by `global`. Annotations count."""
    if isinstance(code, str):
        return LexicalScope(syntax.parse(code)).free_names
    return LexicalScope(ast.Module([code if isinstance(code, ast.stmt) else ast.Expr(code)], [])).free_names


class LocalVariables(NamedTuple):
    """The variables of a function and of the scopes inside it. Those that share a name are counted together."""

    parameters: set[str]
    assignments: Counter[str]  # A parameter counts as one.
    mentions: Counter[str]  # Each place where code reads or assigns the name, be it a local or a global there.


def local_variables(node: ast.AST) -> LocalVariables:
    """The variables of a function, or of all the functions in a class or module."""
    found = LocalVariables(set(), Counter(), Counter())
    for scope in LexicalScope(node).walk():
        places: dict[str, set[ast.AST]] = defaultdict(set, {name: set(reads) for name, reads in scope.reads.items()})
        for name, bindings in scope.bindings.items():
            if any(isinstance(one, ast.arg) for one in bindings):
                found.parameters.add(name)
            if (owner := scope.owner_of(name)) and not isinstance(owner.node, ast.ClassDef):
                found.assignments[name] += len(bindings)
            places[name].update(one for one in bindings if isinstance(one, ast.Name))
        found.mentions.update({name: len(nodes) for name, nodes in places.items() if nodes})
    return found
