"""What a class and its instances have, as far as its source says."""

import ast
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from mlu_patcher.analysis.cache import remember
from mlu_patcher.analysis.code import shared_statement, statement_of
from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.analysis.names.symbols import Scope, Symbol
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.attributes import AttributeUse, attribute_uses
from mlu_patcher.pycode.shapes import is_filler
from mlu_patcher.pycode.signatures import Parameter, Signature

CONSTRUCTORS = ("__init__", "__post_init__")
# Any other decorator may register its function or class somewhere.
PLAIN_DECORATORS = {
    *("staticmethod", "classmethod", "property", "cached_property", "overload", "wraps", "dataclass", "final"),
    *("cache", "lru_cache", "contextmanager", "asynccontextmanager"),
    *("jit", "autotune", "heuristics", "compile", "inference_mode", "no_grad"),
}
_KEEP_THE_SIGNATURE = {
    *(PLAIN_DECORATORS - {"overload", "dataclass", "autotune", "heuristics"}),
    *("abstractmethod", "override", "deprecated", "setter"),
}


def keeps_its_signature(function: Symbol) -> bool:
    """Whether every decorator is known to keep the signature."""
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
    match [node for node in getattr(statement_of(resolver.lines_of(method)), "body", ()) if not is_filler(node)]:
        case [ast.Return(ast.Call(ast.Attribute(ast.Name("self"), name), [ast.Starred()], [ast.keyword(None)]))]:
            taker = vllm_member(resolver, cls, name)
            return taker if taker and taker.kind == "function" else method
    return method


def declarer_of(resolver: Resolver, cls: Symbol, name: str) -> Symbol | None:
    """The nearest class whose body defines the attribute, or whose methods assign to it."""
    for ancestor in resolver.classes.source_ancestors(cls):
        if name in ancestor.definition.members["names"] or name in _if_named(resolver, ancestor, name).assigned:
            return ancestor
    return None


def vllm_declarer_of(resolver: Resolver, cls: Symbol, name: str) -> Symbol | None:
    """The nearest among vLLM's classes."""
    return next(filter(None, (declarer_of(resolver, base, name) for base in vllm_ancestors(resolver, cls))), None)


def methods_run_by(resolver: Resolver, cls: Symbol, methods: list[Symbol]) -> list[Symbol]:
    """These, and the methods and properties that they use on an object of the class, however indirectly."""
    found = {str(one): one for one in methods}
    waiting = list(methods)
    while waiting:
        method = waiting.pop()
        for use in attribute_uses([shared_statement(resolver.lines_of(method))]):
            other = method_used(resolver, cls, method, use)
            if other and str(other) not in found:
                found[str(other)] = other
                waiting.append(other)
    return list(found.values())


def method_used(resolver: Resolver, cls: Symbol, user: Symbol, use: AttributeUse) -> Symbol | None:
    """The method or property that `self.name` or `super().name` is, in the method `user` of an object of the class."""
    if use.is_write or use.owner not in ("self", "super()"):
        return None
    order = resolver.classes.source_ancestors(cls)
    places = [(one.module, one.path) for one in order]
    if use.owner == "super()" and (user.module, user.path[:-1]) in places:
        order = order[places.index((user.module, user.path[:-1])) + 1 :]
    member = next(filter(None, (own_member(resolver, one, use.name) for one in order)), None)
    return member if member and member.kind == "function" else None


def mentioned_on_self(lines: Iterable[str]) -> set[str]:
    """A superset of the attributes in `attributes_in`, from the text. It only tells what is worth parsing."""
    return set(re.findall(r"\bself\.(\w+)", "\n".join(lines)))


def may_have(resolver: Resolver, cls: Symbol, name: str) -> bool:
    """Whether the class's own code takes the attribute for granted, as a mixin does, or may set it by its name."""
    of_bases = (_if_named(resolver, base, name) for base in vllm_ancestors(resolver, cls))
    return any(name in one.assigned or name in one.read or name in one.named_otherwise for one in of_bases)


class SelfAttributes(NamedTuple):
    """What a definition does with `self`. Each name has the line where it first does, counted from 0."""

    assigned: dict[str, int]
    read: dict[str, int]
    read_first: list[str]  # Before it sets them, if it does at all.
    named_otherwise: list[str]  # On `cls`, or in a string as for `setattr`.

    @property
    def set_afresh(self) -> set[str]:
        """Those that it sets without needing an earlier value."""
        return self.assigned.keys() - self.read_first


def attributes_in(lines: list[str]) -> SelfAttributes:
    return _remembered_attributes("\n".join(lines))


def _if_named(resolver: Resolver, cls: Symbol, name: str) -> SelfAttributes:
    """A class is parsed only if its text has the name."""
    text = "\n".join(resolver.lines_of(cls))
    is_named = re.search(rf"""[.'"]{re.escape(name)}\b""", text)
    return _remembered_attributes(text) if is_named else SelfAttributes({}, {}, [], [])


@lru_cache(maxsize=1024)
def _remembered_attributes(text: str) -> SelfAttributes:
    return SelfAttributes(*remember(("attributes", text), lambda: _attributes_of(text)))


def _attributes_of(text: str) -> SelfAttributes:
    statement, found = statement_of(text.split("\n")) or ast.Pass(), SelfAttributes({}, {}, [], [])
    others = {text for node in syntax.walk(statement) if (text := syntax.text_of(node) or "").isidentifier()}
    for owner, name, is_write, node in attribute_uses([statement]):
        if owner == "cls":
            others.add(name)
        elif owner == "self":
            if not is_write and name not in found.assigned and name not in found.read:
                found.read_first.append(name)
            (found.assigned if is_write else found.read).setdefault(name, node.lineno - 2)
    return found._replace(named_otherwise=sorted(others))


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
