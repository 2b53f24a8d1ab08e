"""What a base class newly asks of the plugin's subclasses."""

import re
from collections.abc import Iterator

from mlu_patcher.check.code import wording
from mlu_patcher.check.code.comparison import Comparison
from mlu_patcher.check.code.members import attributes_in, own_member, vllm_ancestors, vllm_member
from mlu_patcher.check.code.reading.facts import Block
from mlu_patcher.check.code.reading.plugin import PythonFile
from mlu_patcher.check.code.scene import Scene
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.workspace import is_vllm
from mlu_patcher.source.read.outline import Scope
from mlu_patcher.source.read.resolver import Resolver
from mlu_patcher.source.read.symbols import Symbol
from mlu_patcher.syntax import last_name

_CALLS_A_BASE = re.compile(r"\.__init__\(")
_SKIPS_TO_TORCH = re.compile(r"\bModule\.__init__\(|\bsuper\(\w[\w.]*, *self\)\.__init__\(")


def findings(comparison: Comparison) -> Iterator[Finding]:
    resolver = comparison.now.resolver
    bases = {base.name for _, _, cls in comparison.classes for base in resolver.classes.ancestors(cls)[1:]}
    for file, block, cls in comparison.classes:
        then = comparison.earlier(file, block.line)
        earlier = then.symbol_of(file, block) if then else None
        yield from _bases_that_are_functions(comparison, file, block, cls, earlier)
        yield from _abstract_methods(comparison, file, block, cls, earlier, is_a_base=str(cls) in bases)
        if then and earlier:
            yield from _unset_attributes(comparison.now, then, file, cls, earlier)


def _bases_that_are_functions(
    comparison: Comparison, file: PythonFile, block: Block, cls: Symbol, earlier: Symbol | None
) -> Iterator[Finding]:
    known = _function_bases(comparison.then.resolver, earlier) if comparison.then and earlier else []
    for base in [] if known else _function_bases(comparison.now.resolver, cls):
        message = f"`{wording.short(base)}` is a function, so `{block.path[-1]}` cannot inherit from it"
        yield Finding(
            "kind-mismatch",
            message,
            location=file.location(block.line),
            name=str(base),
            cause=f"`{base}` is a function, not a class",
            related=comparison.now.workspace.place("defined at", base),
        )


def _function_bases(resolver: Resolver, cls: Symbol) -> list[Symbol]:
    """A decorator could turn a function into a class."""
    bases = [resolver.reference(cls.module, reference).symbol for reference in cls.definition.bases]
    return [
        base
        for base in bases
        if base and base.kind == "function" and is_vllm(base.module) and not base.definition.decorators
    ]


def _abstract_methods(
    comparison: Comparison, file: PythonFile, block: Block, cls: Symbol, earlier: Symbol | None, *, is_a_base: bool
) -> Iterator[Finding]:
    resolver = comparison.now.resolver
    lacking = _unimplemented(resolver, cls) if vllm_ancestors(resolver, cls) else {}
    known = _unimplemented(comparison.then.resolver, earlier) if lacking and comparison.then and earlier else None
    says_so = "ABC" in map(last_name, cls.definition.bases) or any(not is_vllm(one.module) for one in lacking.values())
    if (
        (says_so and is_a_base)
        or (is_a_base and known != {})
        or any(not is_vllm(one.module) for one in lacking.values())
    ):
        return  # It is meant to be abstract.
    for name, method in lacking.items():
        if name in (known or ()):
            continue
        finding = Finding(
            "abstract-missing",
            f"`{block.path[-1]}` does not implement the abstract method `{wording.short(method)}`",
            location=file.location(block.line),
            name=str(method),
            cause=f"subclasses lack the abstract method `{method}`",
            signatures=wording.signatures(comparison, method, None),
            related=comparison.now.workspace.place("defined at", method),
        )
        yield (
            finding if _is_enforced(resolver, cls) else finding.as_warning(", though Python does not enforce that here")
        )


def _unimplemented(resolver: Resolver, cls: Symbol) -> dict[str, Symbol]:
    """By name. Behind a base whose source is not read, nothing can be said."""
    nearest: dict[str, Symbol] = {}
    for ancestor in resolver.classes.ancestors(cls):
        if ancestor.is_unknown and not ancestor.name.startswith("torch."):
            break
        if holder := ancestor.symbol:
            scope = Scope(holder.definition.members)
            for name in scope.names:
                definition = scope.get(name)[-1]
                if definition.kind != "annotation":
                    nearest.setdefault(name, Symbol(holder.module, (*holder.path, name), definition))
    return {name: one for name, one in nearest.items() if "abstractmethod" in map(last_name, one.definition.decorators)}


def _is_enforced(resolver: Resolver, cls: Symbol) -> bool:
    flags = [flag for ancestor in resolver.classes.source_ancestors(cls) for flag in ancestor.definition.flags]
    names = {ancestor.name for ancestor in resolver.classes.ancestors(cls)}
    return bool(names & {"abc.ABC", "typing.Protocol"}) or any(flag.endswith("ABCMeta") for flag in flags)


def _unset_attributes(now: Scene, then: Scene, file: PythonFile, cls: Symbol, earlier: Symbol) -> Iterator[Finding]:
    """What a base's `__init__` has begun to set, where the subclass's own does not call it."""
    ours, theirs = own_member(now.resolver, cls, "__init__"), vllm_member(now.resolver, cls, "__init__")
    if ours is None or theirs is None or _calls_its_base("\n".join(now.resolver.lines_of(ours)), cls):
        return
    unset = _set_by_constructors(now.resolver, cls) - _set_by_constructors(then.resolver, earlier)
    for ancestor in now.resolver.classes.source_ancestors(cls):
        unset -= set(ancestor.definition.members["names"]) - _annotated_only(ancestor)
        if not is_vllm(ancestor.module):
            unset -= attributes_in(now.resolver.lines_of(ancestor))[0]
    readers = _inherited_readers(now.resolver, cls) if unset else {}
    for name in sorted(unset):
        message = (
            f"`{wording.short(theirs)}` now sets `{name}`, and `{wording.short(ours)}` neither calls it nor sets that"
        )
        finding = Finding(
            "attribute-missing",
            message,
            f"the inherited `{wording.short(readers[name])}` reads it" if name in readers else "",
            location=file.location(ours.definition.first_line),
            name=f"{theirs.module}:{'.'.join(theirs.path[:-1])}.{name}",
            cause=f"`{theirs}` sets new attributes",
            related=now.workspace.place("defined at", theirs),
        )
        yield finding if name in readers else finding.as_warning("")


def _calls_its_base(code: str, cls: Symbol) -> bool:
    """`nn.Module.__init__(self)` and `super(Base, self).__init__()` are the ways to pass over vLLM's."""
    own_super = re.compile(rf"super\({re.escape(cls.path[-1])},")
    return bool(_CALLS_A_BASE.search(_SKIPS_TO_TORCH.sub("", own_super.sub("super(", code))))


def _set_by_constructors(resolver: Resolver, cls: Symbol) -> set[str]:
    constructors = filter(None, (own_member(resolver, base, "__init__") for base in vllm_ancestors(resolver, cls)))
    return {name for constructor in constructors for name in attributes_in(resolver.lines_of(constructor))[0]}


def _annotated_only(cls: Symbol) -> set[str]:
    scope = Scope(cls.definition.members)
    return {name for name in scope.names if scope.get(name)[0].kind == "annotation"}


def _inherited_readers(resolver: Resolver, cls: Symbol) -> dict[str, Symbol]:
    """For each attribute, a method of vLLM's that the class does not override, and that reads it without setting it."""
    readers: dict[str, Symbol] = {}
    for name in sorted(resolver.classes.names(cls) - {"__init__"}):
        method = resolver.classes.member(cls, name).symbol
        if method and method.kind == "function" and is_vllm(method.module):
            assigned, read = attributes_in(resolver.lines_of(method))
            readers = dict.fromkeys(read - assigned, method) | readers
    return readers
