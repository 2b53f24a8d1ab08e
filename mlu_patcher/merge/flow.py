"""A function as a list of steps, and the steps from which each read may get its value."""

import ast
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import NamedTuple

from mlu_patcher.merge.brackets import excerpt_of, words_in
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.scopes import LexicalScope, global_names

RESULT = "the result"  # A `return` sets this, and the function's end reads it.
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


class Read(NamedTuple):
    name: str  # With its attributes, as in `self.config.size`.
    way: str  # What is done with it: the operator that it stands at, or the function that it is passed to.


@dataclass(eq=False)
class Step:
    """A simple statement, a parameter, or the heading of a compound statement. Annotations are left out."""

    kind: str  # The class of its node, as `ast` names it.
    parts: Sequence[ast.AST]
    sets: set[str] = field(default_factory=set)
    changes: set[str] = field(default_factory=set)  # In place, as `x[0] = 1` and `x.sort()` do.
    sources: dict[str, set["Step"]] = field(default_factory=dict)  # For each name that it reads.
    loop: "Step | None" = None  # The innermost one that it is in.
    function: "Step | None" = None  # Likewise, if that is an inner one.
    tests: tuple["Step", ...] = ()  # Each `if` that it is beneath.

    @cached_property
    def text(self) -> str:
        return " ".join(map(ast.unparse, self.parts))

    @cached_property
    def key(self) -> Hashable:
        return self.kind, self.text

    @property
    def excerpt(self) -> str:
        return excerpt_of(self.text or self.kind.lower())

    @cached_property
    def words(self) -> list[str]:
        return words_in(self.text)

    @cached_property
    def reads(self) -> set[Read]:
        return {read for part in self.parts for read in _reads_in(part, "")}

    @cached_property
    def names(self) -> list[str]:
        """All that it mentions: dotted names, attributes of other values, and keywords."""
        nodes = [node for part in self.parts for node in syntax.walk(part)]
        inner = {node.value for node in nodes if isinstance(node, ast.Attribute)}
        named = (syntax.dotted(one) or getattr(one, "attr", None) for one in nodes if one not in inner)
        keywords = (one.arg for one in nodes if isinstance(one, ast.keyword | ast.arg))
        return [name for name in (*named, *keywords) if name]


OUTSIDE = Step("Outside", [])  # The source of a global name, of an attribute as it was, and of an unset variable.
_State = dict[str, frozenset[Step]]
_FROM_OUTSIDE = frozenset([OUTSIDE])


class Flow:
    """Of a function, or of the statements of a class or module. Inner functions count as run where they stand."""

    def __init__(self, root: ast.AST) -> None:
        self._steps: dict[ast.AST, Step] = {}
        self._exits: list[_State] = []
        self._jumps: list[_State] = []  # Those of the current loop.
        self._loop: Step | None = None
        self._function: Step | None = None
        self._tests: tuple[Step, ...] = ()
        self._globals: set[str] = set()
        state = self._parameters(root, {}) if isinstance(root, syntax.Function) else {}
        last = _joined([self._block(getattr(root, "body", []), state), *self._exits]) or {}
        lasting = (name for name in last if name == RESULT or "." in name or name in self._globals)
        self.end = Step("End", [], sources={name: set(last[name]) for name in lasting})
        self.steps = list(self._steps.values())

    @cached_property
    def names(self) -> Counter[str]:
        return Counter(name for step in self.steps for name in step.names)

    def _parameters(self, function: syntax.Function, state: _State) -> _State:
        defaults = dict(syntax.with_defaults(function))
        for parameter in syntax.parameters_of(function):
            parts = [ast.arg(parameter.arg), *filter(None, [defaults.get(parameter)])]
            state = self._run(parameter, parts, state)
        return state

    def _block(self, block: Sequence[ast.stmt], state: _State | None) -> _State | None:
        """The state after it. None if its end is never reached."""
        for node in block:
            if not (isinstance(node, ast.Pass) or syntax.is_text_statement(node)):
                after = self._statement(node, state or {})
                state = None if state is None else after
        return state

    def _statement(self, node: ast.stmt, state: _State) -> _State | None:
        state = self._run(node, _parts_of(node), state)
        self._globals.update(node.names if isinstance(node, ast.Global) else ())
        if isinstance(node, ast.If):
            return self._branched(node, state)
        if isinstance(node, ast.For | ast.AsyncFor | ast.While):
            return self._repeated(node, state)
        if isinstance(node, ast.Match):
            cases = (self._block(one.body, self._run(one, _parts_of(one), state)) for one in node.cases)
            return _joined([state, *cases])
        if isinstance(node, syntax.Defining):
            self._inner(node, state)
            return state
        if tried := syntax.try_parts(node):
            return self._tried(tried, state)
        if isinstance(node, ast.Return | ast.Break | ast.Continue | ast.Raise):
            if not isinstance(node, ast.Raise):
                (self._exits if isinstance(node, ast.Return) else self._jumps).append(state)
            return None
        return self._block(getattr(node, "body", []), state)

    def _branched(self, node: ast.If, state: _State) -> _State | None:
        self._tests += (self._steps[node],)
        after = _joined([self._block(node.body, state), self._block(node.orelse, state)])
        self._tests = self._tests[:-1]
        return after

    def _repeated(self, node: ast.For | ast.AsyncFor | ast.While, state: _State) -> _State | None:
        outer = self._loop, self._jumps
        self._loop, self._jumps = self._steps[node], []
        for _ in range(2):  # The second round sees what the first has set.
            start = self._run(node, _parts_of(node), state)
            before, state = state, _joined([state, self._block(node.body, start), *self._jumps]) or state
            if state == before:
                break
        self._loop, self._jumps = outer
        return _joined([state, self._block(node.orelse, state)]) if node.orelse else state

    def _tried(self, node: ast.Try, state: _State) -> _State | None:
        states: list[_State | None] = [state]
        for statement in node.body:
            states.append(self._block([statement], states[-1]))
        failed = _joined(states) or state
        handled = [self._block(one.body, self._run(one, _parts_of(one), failed)) for one in node.handlers]
        after = _joined([self._block(node.orelse, states[-1]), *handled])
        finished = self._block(node.finalbody, after or failed)
        return None if after is None else finished

    def _inner(self, node: syntax.Defining, state: _State) -> None:
        outer = self._function, self._loop, self._exits
        self._function, self._loop, self._exits = self._steps[node], None, []
        self._block(node.body, self._parameters(node, state) if isinstance(node, syntax.Function) else state)
        self._function, self._loop, self._exits = outer

    def _run(self, node: ast.AST, parts: list[ast.AST], state: _State) -> _State:
        if node not in self._steps:
            kind = "Assign" if isinstance(node, ast.AnnAssign) else type(node).__name__
            self._steps[node] = Step(
                kind, parts, *_effects(node, parts), loop=self._loop, function=self._function, tests=self._tests
            )
        step = self._steps[node]
        for name, _ in step.reads:
            owners = accumulate(name.split("."), "{}.{}".format)
            step.sources.setdefault(name, set()).update(*(state.get(one, ()) for one in owners))
            if name.partition(".")[0] not in state:
                step.sources[name].add(OUTSIDE)
        if not (step.sets or step.changes):
            return state
        replaced = tuple(f"{name}." for name in step.sets)
        state = {name: sources for name, sources in state.items() if not name.startswith(replaced)}
        state.update((name, frozenset([step])) for name in step.sets)
        state.update((name, state.get(name, _FROM_OUTSIDE) | {step}) for name in step.changes)
        return state


@lru_cache(maxsize=512)
def flow_of(root: ast.AST) -> Flow:
    return Flow(root)


def _joined(states: Iterable[_State | None]) -> _State | None:
    reached = [state for state in states if state is not None]
    if len(reached) < 2:
        return reached[0] if reached else None
    joined = dict(reached[0])
    for state in reached[1:]:
        for name, _ in state.items() ^ joined.items():
            joined[name] = joined.get(name, _FROM_OUTSIDE) | state.get(name, _FROM_OUTSIDE)
    return joined


def _parts_of(node: ast.AST) -> list[ast.AST]:
    """What is evaluated or bound before any block of it runs."""
    if isinstance(node, ast.AnnAssign):
        return [ast.Assign([node.target], node.value, lineno=0) if node.value else node.target]
    if isinstance(node, syntax.Defining):
        return [ast.Name(node.name, ast.Store()), *node.decorator_list, *getattr(node, "bases", ())]
    if isinstance(node, ast.ExceptHandler):
        return [*filter(None, [node.type]), *([ast.Name(node.name, ast.Store())] if node.name else [])]
    if not any(hasattr(node, block) for block in _BLOCKS):
        return [node]
    values = (value for name, value in ast.iter_fields(node) if name not in _BLOCKS)
    parts = (part for value in values for part in (value if isinstance(value, list) else [value]))
    return [part for part in parts if isinstance(part, ast.AST)]


def _effects(node: ast.AST, parts: list[ast.AST]) -> tuple[set[str], set[str]]:
    """The names that a step sets, and those that it changes in place."""
    if isinstance(node, ast.AnnAssign) and node.value is None:
        return set(), set()
    sets, changes = set(syntax.bound_names(parts)), set[str]()
    for part in syntax.nodes_in_scope(parts):
        if isinstance(part, ast.Attribute) and not isinstance(part.ctx, ast.Load):
            sets.update(filter(None, [syntax.dotted(part)]))
        elif isinstance(part, ast.Subscript) and not isinstance(part.ctx, ast.Load):
            changes.update(filter(None, [syntax.dotted(part.value)]))
    match node:
        case ast.Return():
            sets.add(RESULT)
        case ast.Expr(ast.Call(ast.Attribute(receiver))) if syntax.dotted(receiver) not in (None, "self", "logger"):
            changes.add(str(syntax.dotted(receiver)))
    return sets, changes


def _reads_in(node: ast.AST, way: str) -> Iterator[Read]:
    if name := syntax.dotted(node):
        if isinstance(getattr(node, "ctx", None), ast.Load) or way.startswith("AugAssign"):
            yield Read(name, way)
        return
    free = global_names(node) if isinstance(node, ast.Lambda | syntax.Comprehension) else None
    for child, child_way in _operands(node):
        reads = _reads_in(child, child_way)
        yield from (read for read in reads if free is None or read.name.partition(".")[0] in free)


def _operands(node: ast.AST) -> Iterator[tuple[ast.AST, str]]:
    if isinstance(node, ast.Call):
        name = syntax.dotted(node.func) or ""
        callee = "logger" if name.startswith("logger.") else syntax.last_name(name)  # Its level makes no difference.
        yield node.func, "call"
        arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
        yield from ((argument, f"{callee}()") for argument in arguments)
    else:
        operators = [getattr(node, "op", None), *getattr(node, "ops", ())]
        way = " ".join(type(one).__name__ for one in (node, *operators) if one)
        yield from ((child, way) for child in syntax.children_last_first(node))


def result_shapes(function: ast.AST) -> set[tuple[str, ...]]:
    """For each tuple or dict that it returns, the names of its items. "" stands for an item that is no name."""
    returned = (node.value for node in syntax.statements_in(function) if isinstance(node, ast.Return))
    shapes = set()
    for value in returned:
        if isinstance(value, ast.Tuple):
            shapes.add(tuple(syntax.dotted(item) or "" for item in value.elts))
        elif isinstance(value, ast.Dict):
            shapes.add(tuple(sorted(ast.unparse(key) for key in value.keys if key)))
    return shapes


def returns_otherwise(old: ast.AST, new: ast.AST) -> bool:
    """Whether a caller has to take the result apart in another way: it has other keys, or its items have moved."""
    before, after = result_shapes(old), result_shapes(new)
    if set(map(len, before)) != set(map(len, after)):
        return True
    for was in before - after:
        for now in (one for one in after - before if len(one) == len(was)):
            changed = [(first, second) for first, second in zip(was, now, strict=True) if first != second]
            has_other_keys = any("'" in first + second for first, second in changed)
            is_reordered = any((first and first in now) or (second and second in was) for first, second in changed)
            if has_other_keys or is_reordered:
                return True
    return False


@lru_cache(maxsize=512)
def global_reads(node: ast.stmt | ast.Module) -> frozenset[str]:
    """The global names that it reads, without those that only annotations have."""
    annotations = {getattr(one, name, None) for one in syntax.walk(node) for name in ("annotation", "returns")}
    module = LexicalScope(
        node if isinstance(node, ast.Module) else ast.Module([node], []), None, {*filter(None, annotations)}
    )
    return frozenset(name for scope in module.walk() for name in scope.reads if not scope.owner_of(name))
