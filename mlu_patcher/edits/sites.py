"""The statements that edits have changed, each with what it takes for it to run."""

import ast
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import Any, NamedTuple

from mlu_patcher.edits.definitions import blocks_of, is_overload, names_defined, rebindings_of
from mlu_patcher.edits.outcomes import RAN, EditSite
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.text import Mark, Source

Pythons = Sequence[tuple[Any, ...]]
EVERY_PYTHON: Pythons = [(3, minor, micro, "final", 0) for minor in range(10, 30) for micro in (0, 99)]
_COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_VERSION_PARTS: dict[str, Any] = {"": slice(None), "[:2]": slice(2), "[0]": 0, ".major": 0, "[1]": 1, ".minor": 1}


class _Step(NamedTuple):
    """One level on the way from the module down to a statement."""

    owner: ast.AST
    block: list[ast.stmt]
    node: ast.stmt


class _Emitted(NamedTuple):
    """What the compiler has made of a module or a definition."""

    lines: set[int | None]  # Those that have code.
    inner: dict[int, list[CodeType]]  # The definitions in it, by their first line.


class SiteFinder:
    def __init__(self, source: Source, code: CodeType, pythons: Pythons) -> None:
        """`code` is the source compiled without -O."""
        self._source, self._code, self._pythons = source, code, pythons
        self._emitted: dict[int, _Emitted] = {}  # By the `id` of a code object, whose hash takes long.
        self._bindings: dict[int, Counter[str]] = {}  # By the `id` of a scope's statements.

    def sites_at(self, mark: Mark, edit: int) -> list[EditSite]:
        ways = list(_ways_to(self._source, self._source.tree, mark.start, mark.end))
        ways = [way for way in ways if not _may_have_no_code(way[-1].node)] or ways
        return [self._site(way, edit, (f"edit {edit}", mark.start)) for way in ways]

    def _site(self, way: list[_Step], edit: int, place: tuple[str, int]) -> EditSite:
        if any(_is_main_test(step.owner) for step in way):  # It runs under `python -m`, and rightly not on import.
            return EditSite(edit, [place])
        ends = (index for index, step in enumerate(way) if isinstance(step.node, syntax.Function))
        on_import = way[: next(ends, len(way)) + 1]
        site = EditSite(edit, [place, *self._choices(way, on_import)])
        if why := next(filter(None, map(self._why_not_taken, way)), ""):
            return site._replace(why_not=why)
        if self._is_dropped(way):
            return EditSite(edit, [place], "no path leads to it, as after a `return` or `raise`")
        if any(not isinstance(step.owner, ast.Module | ast.ClassDef) for step in on_import):
            site = site._replace(needs=self._position(on_import[-1].node))
        return self._with_rebindings(site, on_import, is_whole=len(way) == len(on_import))

    def _with_rebindings(self, site: EditSite, on_import: list[_Step], *, is_whole: bool) -> EditSite:
        scope, path, is_used = self._source.tree.body, [], False
        for depth, (_, _, node) in enumerate(on_import):
            names = names_defined(node)
            if len(names) != 1:
                continue
            path += names
            later, is_read = rebindings_of(scope, node) if self._times_bound(scope, names[0]) > 1 else ([], False)
            in_sequence = [step.block for step in on_import[: depth + 1] if not syntax.try_parts(step.owner)]
            if any(statement in block for statement in later for block in in_sequence):
                return site._replace(why_not=f"a later definition of `{'.'.join(path)}` replaces that one")
            site = site._replace(undone_by=[*site.undone_by, *map(self._position, later)])
            scope, is_used = getattr(node, "body", scope), is_used or is_read
        last = on_import[-1].node
        # An edit of a decorator counts whatever becomes of the function.
        if isinstance(last, syntax.Function) and not is_used and not (is_whole and last.decorator_list):
            return site._replace(function=path, line=syntax.first_line(last))
        return site

    def _choices(self, way: list[_Step], on_import: list[_Step]) -> Iterator[tuple[str, int]]:
        for step in way:
            if not isinstance(step.owner, ast.Module | syntax.Defining):
                yield f"branch of {self._position(step.owner)}", self._position(step.block[0])
        path: list[str] = []
        for step in on_import:
            for name in names_defined(step.node)[:1]:
                path.append(name)
                yield ".".join(path), self._position(step.node)

    def _why_not_taken(self, step: _Step) -> str:
        if is_overload(step.node):
            return "it is in an `@overload`, which only type checkers read"
        if isinstance(step.owner, ast.If):
            test, against = step.owner.test, step.block is not step.owner.body
            if all(_truth(test, python) is against for python in self._pythons):
                return f"it is in a branch that is not taken, since `{ast.unparse(test)}` is {against}"
        return ""

    def _is_dropped(self, way: list[_Step]) -> bool:
        """Whether the compiler has emitted nothing for the statement, or for a `def` around it."""
        node = way[-1].node
        starts = frozenset(line for step in way[:-1] for line in (step.node.lineno, syntax.first_line(step.node)))
        lines = range(syntax.first_line(node), (node.end_lineno or node.lineno) + 1)
        waiting = [self._code]
        while waiting:
            emitted = self._emitted_in(waiting.pop())
            if not emitted.lines.isdisjoint(lines):
                return False
            waiting += [one for line in starts & emitted.lines for one in emitted.inner.get(line, ())]
        return not _may_have_no_code(node)

    def _emitted_in(self, code: CodeType) -> _Emitted:
        if id(code) not in self._emitted:
            inner = defaultdict(list)
            for one in (one for one in code.co_consts if type(one) is CodeType):
                inner[one.co_firstlineno].append(one)
            self._emitted[id(code)] = _Emitted({line for _, _, line in code.co_lines()}, inner)
        return self._emitted[id(code)]

    def _times_bound(self, scope: list[ast.stmt], name: str) -> int:
        """Most names are bound once, and need no look at the rest of their scope."""
        if id(scope) not in self._bindings:
            self._bindings[id(scope)] = Counter(syntax.bound_names(scope))
        return self._bindings[id(scope)][name]

    def _position(self, node: ast.AST) -> int:
        return _position(self._source, node)


def start_of_holder(source: Source, start: int, end: int) -> int | None:
    """Of the innermost statement that has this stretch in it, and would still be there without it."""
    for way in _ways_to(source, source.tree, start, end):
        starts = (source.statement_span(step.node)[0] for step in reversed(way))
        return next((position for position in starts if position < start), None)
    return None


def reporting(source: Source, sites: Sequence[EditSite]) -> ast.Module | None:
    """The module's tree, in which the statements that these sites depend on note that they run. None if none do."""
    before = {site.needs for site in sites if site.needs}
    after = {position for site in sites for position in site.undone_by}
    if not before and not after:
        return None
    scratch = Source(source.text)
    waiting = [scratch.tree.body]
    while waiting:
        block = waiting.pop()
        for node in list(block):
            position = _position(scratch, node)
            if position in before:
                block.insert(block.index(node), _note(position, node))
            if position in after:
                block.insert(block.index(node) + 1, _note(-position, node))
            waiting += () if isinstance(node, syntax.Function) else blocks_of(node)
    return scratch.tree


def _note(number: int, beside: ast.stmt) -> ast.stmt:
    """It binds no name, since a class would take that for a member."""
    (note,) = syntax.parse(f"(lambda: 0).__globals__.setdefault({RAN!r}, []).append({number})").body
    for node in ast.walk(note):
        ast.copy_location(node, beside)
    return note


def _position(source: Source, node: ast.AST) -> int:
    return source.span(node)[0] + 1  # Never 0, so it has a sign.


def _ways_to(source: Source, owner: ast.AST, start: int, end: int) -> Iterator[list[_Step]]:
    """To each outermost statement that begins in this stretch, or else the innermost one that has it."""
    first_line, last_line = source.line_at(start), source.line_at(end)
    for block in blocks_of(owner):
        for node in syntax.on_lines(block, first_line, last_line):
            node_start, node_end = source.statement_span(node)
            if node_start < end and start < node_end:
                inner = list(_ways_to(source, node, start, end)) if node_start < start else []
                yield from ([_Step(owner, block, node), *way] for way in inner or [[]])


def _may_have_no_code(node: ast.stmt) -> bool:
    """Or has its effect without running, as a `yield` after a `raise` does."""
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant | ast.Yield)
    return isinstance(node, ast.Global | ast.Nonlocal) or (isinstance(node, ast.AnnAssign) and node.value is None)


def _is_main_test(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and any(syntax.text_of(one) == "__main__" for one in ast.walk(node.test))


def _truth(test: ast.expr, python: tuple[Any, ...]) -> bool | None:
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        inner = _truth(test.operand, python)
        return None if inner is None else not inner
    if not isinstance(test, ast.Compare) or len(test.ops) > 1:
        return syntax.fixed_truth(test)
    _, found, part = ast.unparse(test.left).partition("sys.version_info")
    try:
        version = python[_VERSION_PARTS[part]]
        return _COMPARISONS[type(test.ops[0])](version, ast.literal_eval(test.comparators[0])) if found else None
    except (KeyError, TypeError, ValueError):
        return None
