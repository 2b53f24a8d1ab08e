"""A replacement module boiled down to what it imports and reads, and under which conditions."""

import ast
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from mlu_patcher.check.version_tests import expand, meanings
from mlu_patcher.source.cache import remember
from mlu_patcher.source.read import syntax

_FORGIVING = {"ImportError", "ModuleNotFoundError", "AttributeError", "Exception", "BaseException"}


class Import(NamedTuple):
    line: int
    module: str
    name: str | None  # None for `import module`.
    alias: str
    binds_root: bool = False  # `import a.b` binds `a`.


class Read(NamedTuple):
    line: int
    chain: tuple[str, ...]


class Attempt(NamedTuple):
    body: list["Step"]
    fallback: list["Step"]
    otherwise: list["Step"]
    catches: list[str]


class Branch(NamedTuple):
    test: str
    is_about_version: bool
    body: list["Step"]
    orelse: list["Step"]


Step = Import | Read | Attempt | Branch


class Program(NamedTuple):
    on_import: list[Step]
    on_call: dict[tuple[str, ...], list[Step]]  # By function, or by class and method.


@lru_cache(maxsize=2048)
def program_of(text: str, package: str) -> Program:
    on_import, on_call = remember(("steps", package, text), lambda: _compile(text, package))
    return Program(_revived(on_import), {tuple(path): _revived(steps) for path, steps in on_call})


def _compile(text: str, package: str) -> object:
    try:
        tree = syntax.parse_shared(text)
        compiler = _Compiler(tree, package)
        return compiler.steps(tree.body, (), frozenset()), list(compiler.on_call.items())
    except syntax.UNPARSABLE:
        return [], []


def _revived(rows: list[Any]) -> list[Step]:
    """JSON forgets the types, but no two steps look alike."""
    steps: list[Step] = []
    for row in rows:
        if isinstance(row[0], int):
            steps.append(Read(row[0], tuple(row[1])) if len(row) == 2 else Import(*row))
        elif isinstance(row[0], str):
            steps.append(Branch(row[0], row[1], _revived(row[2]), _revived(row[3])))
        else:
            steps.append(Attempt(_revived(row[0]), _revived(row[1]), _revived(row[2]), row[3]))
    return steps


class _Compiler:
    def __init__(self, tree: ast.Module, package: str) -> None:
        self.package = package
        self.meanings = meanings(tree)
        self.on_call: dict[tuple[str, ...], list[Step]] = {}
        futures = [node for node in tree.body if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
        self.reads_annotations = not any(alias.name == "annotations" for node in futures for alias in node.names)
        self.globals = set(syntax.bound_names(tree.body))
        self.in_function = False

    def steps(self, nodes: Iterable[ast.AST | None], owner: tuple[str, ...], hidden: frozenset[str]) -> list[Step]:
        return [step for node in nodes if node is not None for step in self.visit(node, owner, hidden)]

    def visit(self, node: ast.AST, owner: tuple[str, ...], hidden: frozenset[str]) -> Iterator[Step]:
        if isinstance(node, ast.Name | ast.Attribute) and (name := syntax.dotted(node)):
            chain = name.split(".")[: None if isinstance(node.ctx, ast.Load) else -1]
            if chain and chain[0] in self.globals and chain[0] not in hidden:
                yield Read(node.lineno, tuple(chain))
        elif isinstance(node, ast.Import):
            self.globals.update(syntax.bound_names([node]))
            for alias in node.names:
                yield Import(
                    node.lineno, alias.name, None, alias.asname or alias.name.partition(".")[0], not alias.asname
                )
        elif isinstance(node, ast.ImportFrom):
            self.globals.update(syntax.bound_names([node]))
            module = syntax.absolute_module(node, self.package)
            yield from (Import(alias.lineno, module, alias.name, alias.asname or alias.name) for alias in node.names)
        elif isinstance(node, ast.If | ast.IfExp):
            yield from self.steps([node.test], owner, hidden)
            body, orelse = (
                self.steps(p if isinstance(p, list) else [p], owner, hidden) for p in (node.body, node.orelse)
            )
            if (truth := syntax.fixed_truth(node.test)) is not None:
                yield from body if truth else orelse
            elif body or orelse:
                test = ast.unparse(expand(node.test, self.meanings))
                yield Branch(test, "version" in test.lower(), body, orelse)
        elif attempt := syntax.try_parts(node):
            yield self.attempt(attempt, owner, hidden)
            yield from self.steps(attempt.finalbody, owner, hidden)
        elif isinstance(node, ast.With) and "suppress(" in (items := ", ".join(map(ast.unparse, node.items))):
            yield Attempt(self.steps(node.body, owner, hidden), [], [], [name for name in _FORGIVING if name in items])
        elif isinstance(node, syntax.Function | ast.Lambda):
            yield from self.function(node, owner, hidden)
        elif isinstance(node, ast.ClassDef):
            yield from self.steps(
                ast.iter_child_nodes(node), owner if self.in_function else (*owner, node.name), hidden
            )
        elif isinstance(node, ast.AnnAssign) and (self.in_function or not self.reads_annotations):
            yield from self.steps([node.target, node.value], owner, hidden)
        elif not isinstance(node, ast.Constant):
            yield from self.steps(ast.iter_child_nodes(node), owner, hidden)

    def attempt(self, node: ast.Try, owner: tuple[str, ...], hidden: frozenset[str]) -> Attempt:
        handlers = [handler for handler in node.handlers if not isinstance(handler.body[-1], ast.Raise)]
        caught = " ".join(ast.unparse(handler.type) if handler.type else "Exception" for handler in handlers)
        body, otherwise = self.steps(node.body, owner, hidden), self.steps(node.orelse, owner, hidden)
        fallback = self.steps((statement for handler in handlers for statement in handler.body), owner, hidden)
        return Attempt(body, fallback, otherwise, [name for name in _FORGIVING if name in caught])

    def function(
        self, node: syntax.Function | ast.Lambda, owner: tuple[str, ...], hidden: frozenset[str]
    ) -> Iterator[Step]:
        arguments = [n for n in ast.iter_child_nodes(node.args) if isinstance(n, ast.arg)]
        annotations = [*(a.annotation for a in arguments), getattr(node, "returns", None)] * self.reads_annotations
        heading = [*getattr(node, "decorator_list", ()), *node.args.defaults, *node.args.kw_defaults, *annotations]
        yield from self.steps(heading, owner, hidden)
        body: list[ast.stmt] | list[ast.expr] = node.body if isinstance(node.body, list) else [node.body]
        assigned = {n.id for n in syntax.walk_scope(body) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        was_in_function, self.in_function = self.in_function, True
        steps = self.steps(body, owner, hidden | assigned | {argument.arg for argument in arguments})
        self.in_function = was_in_function
        if was_in_function or isinstance(node, ast.Lambda):
            yield from steps
        else:
            self.on_call.setdefault((*owner, node.name), []).extend(steps)
