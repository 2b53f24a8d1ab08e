"""What a class and its instances have, as far as its source says."""

import ast
import re
from collections.abc import Iterable

from mlu_patcher.analysis.cache import remember
from mlu_patcher.analysis.code import statement_of, without_prose
from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.analysis.names.symbols import Scope, Symbol
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.signatures import Parameter, Signature

_KEEP_THE_SIGNATURE = {
    *("staticmethod", "classmethod", "abstractmethod", "override", "final", "deprecated", "wraps"),
    *("property", "cached_property", "setter", "jit"),
    *("cache", "lru_cache", "contextmanager", "asynccontextmanager", "inference_mode", "no_grad", "compile"),
}
_HANDING_ON = re.compile(r"def \w+\(self, \*args, \*\*kwargs\)[^:]*:\s*return self\.(\w+)\(\*args, \*\*kwargs\)")


def keeps_its_signature(function: Symbol) -> bool:
    """Whether its decorators are all known to."""
    return _KEEP_THE_SIGNATURE.issuperset(map(syntax.last_name, function.definition.decorators))


def vllm_ancestors(resolver: Resolver, cls: Symbol) -> list[Symbol]:
    """Nearest first. A class of vLLM's is among its own."""
    return [ancestor for ancestor in resolver.classes.source_ancestors(cls) if is_vllm(ancestor.module)]


def has_unread_vllm_base(resolver: Resolver, cls: Symbol) -> bool:
    """Its import fails, which is reported there."""
    return any(base.is_unknown and base.name.startswith("vllm.") for base in resolver.classes.ancestors(cls))


def own_member(resolver: Resolver, cls: Symbol, name: str) -> Symbol | None:
    """What the class's own body defines under this name."""
    definitions = Scope(cls.definition.members).get(name)
    return resolver.follow(cls.module, cls.path, definitions[-1]).symbol if definitions else None


def vllm_member(resolver: Resolver, cls: Symbol, name: str) -> Symbol | None:
    """The nearest definition among vLLM's classes."""
    return next(filter(None, (own_member(resolver, base, name) for base in vllm_ancestors(resolver, cls))), None)


def called_like(resolver: Resolver, cls: Symbol, method: Symbol) -> Symbol:
    """The method that says what arguments `method` gets, which is another if it only hands them all on.

    So `CustomOp.forward_oot` is called like each operator's `forward_native`.
    """
    if method.kind != "function" or not method.definition.signature.of_kind("*"):
        return method
    handing_on = _HANDING_ON.fullmatch(without_prose("\n".join(resolver.lines_of(method))).strip())
    taker = vllm_member(resolver, cls, handing_on[1]) if handing_on else None
    return taker if taker and taker.kind == "function" else method


def declarer_of(resolver: Resolver, cls: Symbol, name: str) -> Symbol | None:
    """The nearest class whose body defines the attribute, or whose methods assign to it."""
    assignment = re.compile(
        rf"\bself\.{re.escape(name)}\b(\s*(:[^=\n]+)?=(?!=)|:[^=\n]+$|,[\w., ]*=(?!=))", re.MULTILINE
    )
    for ancestor in resolver.classes.source_ancestors(cls):
        if name in ancestor.definition.members["names"] or assignment.search("\n".join(resolver.lines_of(ancestor))):
            return ancestor
    return None


def vllm_declarer_of(resolver: Resolver, cls: Symbol, name: str) -> Symbol | None:
    """The nearest among vLLM's classes."""
    return next(filter(None, (declarer_of(resolver, base, name) for base in vllm_ancestors(resolver, cls))), None)


def mentioned_on_self(lines: Iterable[str]) -> set[str]:
    """By the text alone, which is much quicker than `attributes_in`."""
    return set(re.findall(r"\bself\.(\w+)", "\n".join(lines)))


def may_have(resolver: Resolver, cls: Symbol, name: str) -> bool:
    """Whether the class's own code takes the attribute for granted, as a mixin does, or may set it by its name."""
    mention = re.compile(rf"""\b(self|cls)\.{re.escape(name)}\b|["']{re.escape(name)}["']""")
    return any(mention.search("\n".join(resolver.lines_of(base))) for base in vllm_ancestors(resolver, cls))


def attributes_in(lines: list[str]) -> tuple[set[str], set[str]]:
    """The attributes of `self` that a definition sets, and those that it reads."""
    assigned, read = remember(("attributes", "\n".join(lines)), lambda: _attributes_in(lines))
    return set(assigned), set(read)


def _attributes_in(lines: list[str]) -> tuple[list[str], list[str]]:
    assigned: list[str] = []
    read: list[str] = []
    for node in ast.walk(statement_of(lines) or ast.Pass()):
        if isinstance(node, ast.Attribute) and syntax.dotted(node.value) == "self":
            (assigned if isinstance(node.ctx, ast.Store) else read).append(node.attr)
    return assigned, read


def signature_for_callers(resolver: Resolver, symbol: Symbol) -> Signature | None:
    """For showing. A class with no written constructor is taken to be a record of its fields."""
    if symbol.kind == "function":
        return symbol.definition.signature
    if symbol.kind != "class":
        return None
    constructor = resolver.classes.member(symbol, "__init__").symbol
    if constructor and constructor.kind == "function":
        return constructor.definition.signature.without_self()
    fields = {}
    for ancestor in reversed(resolver.classes.source_ancestors(symbol)):
        scope = Scope(ancestor.definition.members)
        for field in (scope.get(name)[0] for name in scope.names):
            if "field" in field.flags:
                fields[field.name] = Parameter(field.name, "either", optional=field.kind != "annotation")
    return Signature(fields.values())
