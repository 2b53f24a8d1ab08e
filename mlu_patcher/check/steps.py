"""A replacement module boiled down to what it imports and reads, and under which conditions."""

import ast
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from mlu_patcher import syntax
from mlu_patcher.check.version_tests import expand, meanings
from mlu_patcher.source.cache import remember

_FORGIVING = {"ImportError", "ModuleNotFoundError", "AttributeError", "Exception", "BaseException"}


class Import(NamedTuple):
    """One name that an import statement binds."""

    line: int
    module: str
    name: str | None  # None for `import module`.
    alias: str
    binds_root: bool = False  # `import a.b` binds `a`.

    @property
    def path(self) -> tuple[str, ...]:
        """What it needs to find in the module."""
        return (self.name,) if self.name and self.name != "*" else ()


class Read(NamedTuple):
    """A use of a module-level name, with the attributes that follow it."""

    line: int
    chain: tuple[str, ...]


class Attempt(NamedTuple):
    """A `try`, or a `with suppress(...)`. `fallback` runs after an error, and `otherwise` after none."""

    body: list["Step"]
    fallback: list["Step"]
    otherwise: list["Step"]
    catches: list[str]


class Branch(NamedTuple):
    """An `if` whose test is not a constant."""

    test: str
    is_about_version: bool
    body: list["Step"]
    orelse: list["Step"]

    @property
    def tests_presence(self) -> bool:
        """Whether the test asks if an attribute or a module exists."""
        return "hasattr(" in self.test or "find_spec(" in self.test


Step = Import | Read | Attempt | Branch


class Program(NamedTuple):
    """A module's steps: those that importing it runs, and those that calling each function runs."""

    on_import: list[Step]
    on_call: dict[tuple[str, ...], list[Step]]  # By function, or by class and method.


@lru_cache(maxsize=2048)
def program_of(text: str, package: str) -> Program:
    """The steps of a module's text, cached on disk. Text that does not parse has none."""
    on_import, on_call = remember(("steps", package, text), lambda: _compile(text, package))
    return Program(_from_json(on_import), {tuple(path): _from_json(steps) for path, steps in on_call})


def unnumbered(steps: list[Step]) -> str:
    """The same for steps that have only moved to other lines."""
    return re.sub(r"\bline=\d+", "", repr(steps))


def _compile(text: str, package: str) -> object:
    try:
        tree = syntax.parse_shared(text)
        compiler = _Compiler(tree, package)
        return compiler.steps(tree.body, (), frozenset()), list(compiler.on_call.items())
    except syntax.UNPARSABLE:
        return [], []


def _from_json(rows: list[Any]) -> list[Step]:
    """JSON forgets the types, but no two steps look alike."""
    steps: list[Step] = []
    for row in rows:
        if isinstance(row[0], int):
            steps.append(Read(row[0], tuple(row[1])) if len(row) == 2 else Import(*row))
        elif isinstance(row[0], str):
            steps.append(Branch(row[0], row[1], _from_json(row[2]), _from_json(row[3])))
        else:
            steps.append(Attempt(_from_json(row[0]), _from_json(row[1]), _from_json(row[2]), row[3]))
    return steps


class _Compiler:
    """Turns syntax into steps.

    Throughout, `owner` is the path of the enclosing classes, and `hidden` holds the local names that hide globals.
    """

    def __init__(self, tree: ast.Module, package: str) -> None:
        self.package = package
        self.meanings = meanings(tree)
        self.on_call: dict[tuple[str, ...], list[Step]] = {}
        self.reads_annotations = not _postpones_annotations(tree)
        self.globals = set(syntax.bound_names(tree.body))
        self.in_function = False

    def steps(self, nodes: Iterable[ast.AST | None], owner: tuple[str, ...], hidden: frozenset[str]) -> list[Step]:
        steps: list[Step] = []
        for node in nodes:
            if node is not None:
                steps += self.visit(node, owner, hidden)
        return steps

    def visit(self, node: ast.AST, owner: tuple[str, ...], hidden: frozenset[str]) -> Iterable[Step]:
        if isinstance(node, ast.Constant):
            return ()
        if isinstance(node, ast.Name | ast.Attribute) and (name := syntax.dotted(node)):
            return self.read(node, name, hidden)
        if isinstance(node, ast.Import | ast.ImportFrom):
            return self.imports(node)
        if isinstance(node, ast.If | ast.IfExp):
            return self.branch(node, owner, hidden)
        if attempt := syntax.try_parts(node):
            return self.attempt(attempt, owner, hidden)
        if isinstance(node, ast.With):
            return self.with_block(node, owner, hidden)
        if isinstance(node, syntax.Function | ast.Lambda):
            return self.function(node, owner, hidden)
        return self.children(node, owner, hidden)

    def children(self, node: ast.AST, owner: tuple[str, ...], hidden: frozenset[str]) -> list[Step]:
        if isinstance(node, ast.AnnAssign) and (self.in_function or not self.reads_annotations):
            return self.steps([node.target, node.value], owner, hidden)  # Python never evaluates this annotation.
        if isinstance(node, ast.ClassDef) and not self.in_function:
            owner = (*owner, node.name)
        return self.steps(ast.iter_child_nodes(node), owner, hidden)

    def read(self, node: ast.Name | ast.Attribute, name: str, hidden: frozenset[str]) -> Iterator[Step]:
        chain = name.split(".")
        if not isinstance(node.ctx, ast.Load):
            chain.pop()  # Assigning to `a.b` reads only `a`.
        if chain and chain[0] in self.globals and chain[0] not in hidden:
            yield Read(node.lineno, tuple(chain))

    def imports(self, node: ast.Import | ast.ImportFrom) -> Iterator[Step]:
        self.globals.update(syntax.bound_names([node]))
        if isinstance(node, ast.Import):
            for alias in node.names:
                bound = alias.asname or alias.name.partition(".")[0]
                yield Import(node.lineno, alias.name, None, bound, binds_root=not alias.asname)
        else:
            module = syntax.absolute_module(node, self.package)
            for alias in node.names:
                yield Import(alias.lineno, module, alias.name, alias.asname or alias.name)

    def branch(self, node: ast.If | ast.IfExp, owner: tuple[str, ...], hidden: frozenset[str]) -> Iterator[Step]:
        yield from self.steps([node.test], owner, hidden)
        body = self.steps(_as_block(node.body), owner, hidden)
        orelse = self.steps(_as_block(node.orelse), owner, hidden)
        truth = syntax.fixed_truth(node.test)
        if truth is not None:
            yield from body if truth else orelse
        elif body or orelse:
            test = ast.unparse(expand(node.test, self.meanings))
            yield Branch(test, "version" in test.lower(), body, orelse)

    def attempt(self, node: ast.Try, owner: tuple[str, ...], hidden: frozenset[str]) -> Iterator[Step]:
        # A handler that ends by raising forgives nothing.
        handlers = [handler for handler in node.handlers if not isinstance(handler.body[-1], ast.Raise)]
        caught = " ".join(ast.unparse(handler.type) if handler.type else "Exception" for handler in handlers)
        body = self.steps(node.body, owner, hidden)
        otherwise = self.steps(node.orelse, owner, hidden)
        fallback: list[Step] = []
        for handler in handlers:
            fallback += self.steps(handler.body, owner, hidden)
        yield Attempt(body, fallback, otherwise, _forgiven_in(caught))
        yield from self.steps(node.finalbody, owner, hidden)

    def with_block(self, node: ast.With, owner: tuple[str, ...], hidden: frozenset[str]) -> list[Step]:
        managers = ", ".join(map(ast.unparse, node.items))
        if "suppress(" in managers:
            return [Attempt(self.steps(node.body, owner, hidden), [], [], _forgiven_in(managers))]
        return self.children(node, owner, hidden)

    def function(
        self, node: syntax.Function | ast.Lambda, owner: tuple[str, ...], hidden: frozenset[str]
    ) -> Iterator[Step]:
        """The heading runs at once. The body waits for a call, unless it has no name that a caller could reach."""
        arguments = [child for child in ast.iter_child_nodes(node.args) if isinstance(child, ast.arg)]
        heading = [*getattr(node, "decorator_list", ()), *node.args.defaults, *node.args.kw_defaults]
        if self.reads_annotations:
            heading += [argument.annotation for argument in arguments]
            heading.append(getattr(node, "returns", None))
        yield from self.steps(heading, owner, hidden)
        body = _as_block(node.body)
        local_names = _assigned_names(body) | {argument.arg for argument in arguments}
        was_in_function, self.in_function = self.in_function, True
        steps = self.steps(body, owner, hidden | local_names)
        self.in_function = was_in_function
        if was_in_function or isinstance(node, ast.Lambda):
            yield from steps
        else:
            self.on_call.setdefault((*owner, node.name), []).extend(steps)


def _postpones_annotations(tree: ast.Module) -> bool:
    for node in tree.body:
        if not isinstance(node, ast.ImportFrom) or node.module != "__future__":
            continue
        if any(alias.name == "annotations" for alias in node.names):
            return True
    return False


def _as_block(part: list[ast.stmt] | ast.expr) -> list[ast.stmt] | list[ast.expr]:
    """Lambdas and conditional expressions have one expression where statements have a block."""
    return part if isinstance(part, list) else [part]


def _assigned_names(body: list[ast.stmt] | list[ast.expr]) -> set[str]:
    names = (node for node in syntax.walk_scope(body) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


def _forgiven_in(code: str) -> list[str]:
    """The exceptions that this code names, of those that a missing name can raise."""
    return [name for name in _FORGIVING if name in code]
