"""Whether code does more than make values. Commands drop, repeat or move it only if it does not."""

import ast
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache

from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.edits.definitions import blocks_of
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.imports import Origin, origins_in

_LOGGING = re.compile(
    r"print|warnings\.warn|.*log\w*(\(.*\))?\.(debug|info|warn|warning|error|exception)(_once)?", re.I
)
# Calls and decorators that only make or look up a value.
_HARMLESS = {
    *("init_logger", "getLogger", "TypeVar", "ParamSpec", "getenv", "getattr", "hasattr", "import_module", "object"),
    *("bool", "dict", "float", "frozenset", "int", "len", "list", "set", "str", "tuple", "namedtuple", "partial"),
    *("staticmethod", "classmethod", "property", "setter", "cached_property", "wraps", "cache", "lru_cache", "field"),
    *("dataclass", "contextmanager", "abstractmethod", "overload", "override", "no_grad", "inference_mode"),
    *("jit", "autotune", "heuristics", "Config", "get", "lower", "strip", "Lock"),
}


def is_logging(call: ast.Call) -> bool:
    return bool(_LOGGING.fullmatch(ast.unparse(call.func)))


def has_no_effect(node: ast.stmt) -> bool:
    """Whether it is `pass`, `...`, a docstring or a message."""
    if isinstance(node, ast.Expr):
        return is_logging(node.value) if isinstance(node.value, ast.Call) else isinstance(node.value, ast.Constant)
    return isinstance(node, ast.Pass)


def is_harmless(node: ast.expr) -> bool:
    """Whether evaluating it changes nothing."""
    calls = (part for part in syntax.walk_scope([node]) if isinstance(part, ast.Call))
    return all(is_harmless_function(call.func) for call in calls)


def is_harmless_function(node: ast.expr) -> bool:
    if isinstance(node, ast.Call):
        return is_harmless(node)
    return called_name(ast.Call(node, [], [])) in _HARMLESS


def called_name(call: ast.Call) -> str:
    """The `f` of `f()` and of `anything.f()`."""
    if isinstance(call.func, ast.Attribute):
        return call.func.attr
    return syntax.dotted(call.func) or ""


def first_effect(
    tree: ast.Module, module: str, resolver: Resolver, gone: Collection[ast.AST], followed: Collection[str] = ()
) -> ast.stmt | None:
    """A statement by which importing the module may do more than define its names, once some nodes are `gone`.

    The caller answers for the imports of the `followed` packages.
    """

    def effects(block: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
        for node in (node for node in block if node not in gone and not has_no_effect(node)):
            if not only_defines(node):
                yield node
            elif not isinstance(node, syntax.Function):
                is_dead = isinstance(node, ast.If) and syntax.fixed_truth(node.test) is False
                yield from effects(one for block in list(blocks_of(node))[is_dead:] for one in block)

    def only_defines(node: ast.stmt) -> bool:
        if isinstance(node, ast.Import | ast.ImportFrom):  # One that nothing reads is there for what it does.
            pairs = origins_in(node, resolver.package_of(module))
            others = ((name, one) for name, one in pairs if one.package not in {*followed, *sys.stdlib_module_names})
            return all((one.full_name if name == one.package else name) in chains_in(tree) for name, one in others)
        if isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            return all(isinstance(one, ast.Name) for one in targets) and (not node.value or is_harmless(node.value))
        if isinstance(node, ast.ClassDef):
            bases = [base for base in node.bases if base not in gone]
            if (bases == node.bases and node.keywords) or any(_may_register(one, module, resolver) for one in bases):
                return False
        if isinstance(node, syntax.Defining):
            return all(one in gone or is_harmless_function(one) for one in node.decorator_list)
        return isinstance(node, ast.If) or bool(syntax.try_parts(node))

    return next(effects(tree.body), None)


def _may_register(base: ast.expr, module: str, resolver: Resolver) -> bool:
    """Whether a base may notice its subclasses, by the words in the file of any class that it comes from."""
    name = syntax.dotted(base.value if isinstance(base, ast.Subscript) else base)
    cls = resolver.reference(module, name).symbol if name else None
    if cls is None or cls.kind != "class":
        return cls is None or cls.kind != "external"
    texts = (resolver.text(ancestor.module) for ancestor in resolver.classes.source_ancestors(cls))
    return any("__init_subclass__" in text or "__subclasses__" in text for text in texts)


def aliases_of(imports: Iterable[tuple[str, Origin]]) -> dict[str, str]:
    """The full name that each imported name stands for. `import a.b` binds `a`."""
    return {name: name if name == one.package and not one.name else one.full_name for name, one in imports}


def is_reached_by_dots(origin: Origin, chains: Iterable[str], imports: Iterable[tuple[str, Origin]]) -> bool:
    """Whether code says `a.b`, which works only because some import has loaded that, and this import does."""
    roots, parts = aliases_of(imports), (chain.partition(".") for chain in chains)
    return any(f"{origin.full_name}.".startswith(f"{roots[a]}.{b}.") for a, _, b in parts if b and a in roots)


@lru_cache(maxsize=4)
def chains_in(tree: ast.AST) -> set[str]:
    """The dotted names in it, each with those that it starts with."""
    return set(filter(None, map(syntax.dotted, ast.walk(tree))))
