"""Small questions about Python syntax trees."""

import ast
import copy
import gc
import sys
import warnings
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from types import CodeType
from typing import get_args

from mlu_patcher.pycode.signatures import Parameter, Signature

Function = ast.FunctionDef | ast.AsyncFunctionDef
Defining = Function | ast.ClassDef
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
SCOPES = frozenset(get_args(Defining | ast.Lambda | Comprehension))
_WITH_OWN_BODY = get_args(Defining | ast.Lambda)
TOO_DEEP = "it is nested too deeply"
UNPARSABLE = (SyntaxError, ValueError, RecursionError, MemoryError)
_MOST_BITS = 2000  # Python may refuse to print an integer of more than 640 digits.
_FIELD_WITH_BOUND_NAME: dict[type, str] = {
    **dict.fromkeys([*get_args(Defining), ast.ExceptHandler, ast.MatchAs, ast.MatchStar], "name"),
    ast.MatchMapping: "rest",
    ast.arg: "arg",
}
_FIELDS_WITHOUT_CODE = ("ctx", "op", "ops", "attr", "id")
FIELDS_WITH_CODE = {  # A parameter's annotation belongs to the scope around its function: see `split_scope`.
    kind: [field for field in kind._fields if field not in _FIELDS_WITHOUT_CODE and kind not in (ast.Constant, ast.arg)]
    for kind in vars(ast).values()
    if isinstance(kind, type) and issubclass(kind, ast.AST)
}
_FIELDS_LAST_FIRST = {kind: fields[::-1] for kind, fields in FIELDS_WITH_CODE.items()} | {ast.arg: ["annotation"]}


@contextmanager
def without_collecting() -> Iterator[None]:
    """A tree has no cycles, and collecting while it grows costs a third of the time."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


def parse(text: str) -> ast.Module:
    """The same under -OO, where `ast.parse` drops docstrings from Python 3.14."""
    with without_collecting(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Other people's invalid escapes are not our output.
        tree = compile(text, "<unknown>", "exec", ast.PyCF_ONLY_AST, dont_inherit=True, optimize=0)
    assert isinstance(tree, ast.Module)
    return tree


@lru_cache(maxsize=128)
def parse_shared(text: str) -> ast.Module:
    """For readers that leave the tree as it is."""
    return parse(text)


def compile_error(text: str, name: str = "<unknown>") -> Exception | None:
    """Some mistakes get past the parser, such as two parameters with one name."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(text, name, "exec", dont_inherit=True)
    except UNPARSABLE as error:
        return error
    return None


class TooLarge(ValueError):
    """A text that is refused before it is parsed."""


def why_unparsable(error: Exception) -> str:
    """A reason that is true whether the text is wrong or is written for a later Python."""
    if isinstance(error, RecursionError | MemoryError):
        return TOO_DEEP
    if isinstance(error, TooLarge):
        return str(error)
    python, reason = "Python {}.{}".format(*sys.version_info), getattr(error, "msg", error)
    return f"{python} cannot parse it ({reason}); if it needs a later Python, run mlu-patcher with that one"


def equivalent_text(node: ast.expr) -> str:
    """Source with the same meaning, for storing and parsing again.

    `ast.unparse` cannot write every tree: before Python 3.12, an f-string's fields may hold no backslash and only
    some quotes. So this text has no f-strings, and any expression may later be put into any part of its tree.
    """
    if any(isinstance(part, ast.JoinedStr) or _is_huge_integer(part) for part in ast.walk(node)):
        node = _AsCalls().visit(copy.deepcopy(node))
    return ast.unparse(node)


class _AsCalls(ast.NodeTransformer):
    """Turns the literals that `ast.unparse` may fail on into calls that give the same value."""

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        parts = ast.List([self.visit(value) for value in node.values], ast.Load())
        return ast.Call(ast.Attribute(ast.Constant(""), "join", ast.Load()), [parts], [])

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        """By a method, since the code around it may have a variable called `format` or `repr`."""
        template = "{:{}}" if node.conversion == -1 else "{!" + chr(node.conversion) + ":{}}"
        arguments = [self.visit(node.value), self.visit(node.format_spec or ast.Constant(""))]
        return ast.Call(ast.Attribute(ast.Constant(template), "format", ast.Load()), arguments, [])

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if not _is_huge_integer(node):
            return node
        return ast.Call(ast.Name("int", ast.Load()), [ast.Constant(format(node.value, "x")), ast.Constant(16)], [])


def _is_huge_integer(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, int) and node.value.bit_length() > _MOST_BITS


def dotted(node: ast.AST) -> str | None:
    """`a.b.c` for a chain of attributes on a name."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id, *parts[::-1]]) if isinstance(node, ast.Name) else None


def last_name(reference: str) -> str:
    """`c`, for `a.b.c` or `a:b.c`."""
    return reference.rpartition(":")[2].rpartition(".")[2]


def text_of(node: ast.AST | None) -> str | None:
    """The value of a string literal."""
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def is_text_statement(node: ast.AST) -> bool:
    """A docstring, or a string that is used as a comment."""
    return isinstance(node, ast.Expr) and text_of(node.value) is not None


def first_line(node: ast.stmt | ast.expr) -> int:
    """Where a statement starts, counting its decorators."""
    return min([node.lineno, *(decorator.lineno for decorator in getattr(node, "decorator_list", ()))])


def on_lines(block: list[ast.stmt], first: int, last: int) -> list[ast.stmt]:
    """The statements that have one of these lines."""
    return block[
        bisect_left(block, first, key=lambda one: one.end_lineno or 0) : bisect_right(block, last, key=first_line)
    ]


def fixed_truth(test: ast.expr) -> bool | None:
    """The value that a test has whenever the module is imported, if the source says."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        inner = fixed_truth(test.operand)
        return None if inner is None else not inner
    if isinstance(test, ast.Constant):
        return bool(test.value)
    is_main = isinstance(test, ast.Compare) and dotted(test.left) == "__name__" and _is_equal_to_main(test)
    return False if is_main or last_name(dotted(test) or "") == "TYPE_CHECKING" else None


def never_runs(node: ast.stmt) -> bool:
    """When its module is imported, as with `if TYPE_CHECKING`."""
    return isinstance(node, ast.If) and fixed_truth(node.test) is False and not node.orelse


def always_leaves(block: list[ast.stmt]) -> bool:
    """Whether every way through it ends in a `return`, `raise`, `continue` or `break`."""
    match block[-1:]:
        case [ast.If(body=body, orelse=orelse)]:
            return always_leaves(body) and always_leaves(orelse)
        case [ast.With(body=body)]:
            return always_leaves(body)
        case [ast.Try(body=body, orelse=orelse, handlers=handlers)]:
            return always_leaves(orelse or body) and all(always_leaves(handler.body) for handler in handlers)
    return bool(block) and isinstance(block[-1], ast.Return | ast.Raise | ast.Continue | ast.Break)


def _is_equal_to_main(test: ast.Compare) -> bool:
    return isinstance(test.ops[0], ast.Eq) and text_of(test.comparators[0]) == "__main__"


def absolute_module(node: ast.ImportFrom, package: str) -> str:
    """`package` is the one that the importing module is in, or is."""
    if not node.level:
        return node.module or ""
    parts = package.split(".")
    base = ".".join(parts[: max(1, len(parts) - node.level + 1)])
    return f"{base}.{node.module}" if node.module else base


def signature_of(arguments: ast.arguments) -> Signature:
    positional = [*arguments.posonlyargs, *arguments.args]
    required = len(positional) - len(arguments.defaults)
    parameters = []
    for index, argument in enumerate(positional):
        is_positional_only = index < len(arguments.posonlyargs)
        parameters.append(Parameter(argument.arg, "positional" if is_positional_only else "either", index >= required))
    if arguments.vararg:
        parameters.append(Parameter(arguments.vararg.arg, "*"))
    for argument, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        parameters.append(Parameter(argument.arg, "keyword", default is not None))
    if arguments.kwarg:
        parameters.append(Parameter(arguments.kwarg.arg, "**"))
    return Signature(parameters)


def walk(node: ast.AST) -> Iterator[ast.AST]:
    """Like `ast.walk`, but quicker, for a whole file or class: depth first, and without operators and contexts."""
    waiting = [node]
    while waiting:
        node = waiting.pop()
        yield node
        if type(node) is not ast.Name:
            waiting += children_last_first(node)


def walk_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Like `ast.walk`, in source order, and not into the functions and classes that it meets."""
    waiting = list(nodes)[::-1]
    while waiting:
        node = waiting.pop()
        yield node
        if not isinstance(node, _WITH_OWN_BODY):
            waiting += list(ast.iter_child_nodes(node))[::-1]


def statements_in(holder: ast.AST) -> Iterator[ast.stmt]:
    """Those of its own scope, in order. Expressions are passed over, since they are most of a tree."""
    for name in ("body", "handlers", "cases", "orelse", "finalbody"):
        block = getattr(holder, name, ())
        for node in block if isinstance(block, list) else ():
            if isinstance(node, ast.stmt):
                yield node
            if not isinstance(node, Defining):
                yield from statements_in(node)


def bound_names(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """The names that these statements bind in their own scope, once for each binding."""
    return filter(None, map(name_bound_by, nodes_in_scope(nodes)))


def name_bound_by(node: ast.AST) -> str | None:
    """The name that this very node binds or deletes. For a star import that is `*`."""
    if type(node) is ast.Name:
        return None if type(node.ctx) is ast.Load else node.id
    if type(node) is ast.alias:
        return node.asname or node.name.partition(".")[0]
    field = _FIELD_WITH_BOUND_NAME.get(type(node))
    return getattr(node, field) if field else None


def nodes_in_scope(nodes: Iterable[ast.AST], without: Collection[ast.AST] = ()) -> Iterator[ast.AST]:
    """The nodes that belong to the scope of these, in source order. Of a nested scope, that is only its heading."""
    waiting = list(nodes)[::-1]
    while waiting:
        node = waiting.pop()
        if node in without:
            continue
        yield node
        if type(node) is ast.Name or type(node) is ast.arg:
            continue
        if type(node) in SCOPES:
            waiting += reversed(split_scope(node)[0])
        else:
            waiting += children_last_first(node)


def children_last_first(node: ast.AST) -> list[ast.AST]:
    """Without operators and contexts, which is quicker than `ast.iter_child_nodes`."""
    children = []
    for field in _FIELDS_LAST_FIRST.get(type(node), ()):
        value = getattr(node, field, None)
        if type(value) is list:
            children += [child for child in reversed(value) if isinstance(child, ast.AST)]
        elif isinstance(value, ast.AST):
            children.append(value)
    return children


def split_scope(node: ast.AST) -> tuple[list[ast.AST], list[ast.AST]]:
    """The parts of a node in `SCOPES`, or of a module: those that belong to the scope around it, and its own."""
    if isinstance(node, Function | ast.Lambda):
        outside = [*getattr(node, "decorator_list", ()), *node.args.defaults, *filter(None, node.args.kw_defaults)]
        if isinstance(node, ast.Lambda):
            return outside, [*parameters_of(node), node.body]
        return [*outside, *_without_type_parameters(annotations_of(node), node)], [*parameters_of(node), *node.body]
    if isinstance(node, ast.ClassDef):
        return [*node.decorator_list, *_without_type_parameters([*node.bases, *node.keywords], node)], [*node.body]
    if isinstance(node, ast.Module):
        return [], [*node.body]
    assert isinstance(node, Comprehension)
    first, *later = node.generators
    results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
    own: list[ast.AST] = [first.target, *first.ifs, *later, *results]
    return [first.iter, *_targets_of_walruses(own)], own


def _targets_of_walruses(parts: list[ast.AST]) -> Iterator[ast.Name]:
    """A `:=` in a comprehension binds its name in the scope around that."""
    waiting = parts[::-1]
    while waiting:
        node = waiting.pop()
        if type(node) is ast.NamedExpr:
            yield node.target
        if type(node) not in (ast.Name, ast.Lambda):
            waiting += children_last_first(node)


def _without_type_parameters(parts: Sequence[ast.AST], node: Defining) -> Sequence[ast.AST]:
    """The parts of a heading, and the bounds of its type parameters, split up so that they name none of those."""
    own = getattr(node, "type_params", ())
    if not own:
        return parts
    names, kept, waiting = {parameter.name for parameter in own}, [], [*own, *parts]
    while waiting:
        part = waiting.pop(0)
        if part in own or any(isinstance(one, ast.Name) and one.id in names for one in ast.walk(part)):
            waiting += ast.iter_child_nodes(part)
        elif isinstance(part, ast.expr):
            kept.append(part)
    return kept


def with_defaults(function: Function) -> list[tuple[ast.arg, ast.expr | None]]:
    """Each parameter with its default, without `*args` and `**kwargs`."""
    arguments = function.args
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [*[None] * (len(positional) - len(arguments.defaults)), *arguments.defaults, *arguments.kw_defaults]
    return list(zip([*positional, *arguments.kwonlyargs], defaults, strict=True))


def parameters_of(function: Function | ast.Lambda) -> list[ast.arg]:
    one = function.args
    return [node for node in [*one.posonlyargs, *one.args, one.vararg, *one.kwonlyargs, one.kwarg] if node]


def annotations_of(function: Function) -> list[ast.expr]:
    """Those of its parameters and of its result."""
    return [node for node in [*(one.annotation for one in parameters_of(function)), function.returns] if node]


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from nested_code(constant)


def declared_global(tree: ast.AST) -> set[str]:
    """The names in all of its `global` statements, also in nested functions."""
    return {name for node in ast.walk(tree) if isinstance(node, ast.Global) for name in node.names}


def is_none_or_absent(value: ast.expr | None) -> bool:
    """As in `return None` and `return`."""
    return value is None or (isinstance(value, ast.Constant) and value.value is None)


def try_parts(node: ast.AST) -> ast.Try | None:
    """`try`, with or without the star that Python 3.10 does not know."""
    return node if type(node).__name__ in ("Try", "TryStar") else None  # type: ignore[return-value]
