"""Calls whose callee is known by its name. ty sees more calls, but not beneath decorators, nor arguments that shift."""

from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

from mlu_patcher.check.code import wording
from mlu_patcher.check.code.comparison import Comparison
from mlu_patcher.check.code.members import keeps_its_signature, own_member, signature_for_callers
from mlu_patcher.check.code.reading.facts import Call
from mlu_patcher.check.code.reading.plugin import PythonFile
from mlu_patcher.check.code.scene import Scene
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.workspace import is_vllm
from mlu_patcher.manifest.fit import Signature
from mlu_patcher.source.read.symbols import Symbol, shape_of
from mlu_patcher.syntax import last_name

_FILL_IN_ARGUMENTS = {"autotune", "heuristics"}  # Triton's.


class _Callee(NamedTuple):
    function: Symbol
    signature: Signature  # Without the parameter that Python fills in.

    @property
    def decorators(self) -> set[str]:
        return set(map(last_name, self.function.definition.decorators))


def findings(comparison: Comparison) -> Iterator[Finding]:
    callee_of = cache(_callee_of)
    for file in comparison.plugin.checked:
        for call in file.facts.calls:
            find = partial(callee_of, file=file, chain=call.chain, scope=call.scope, class_line=call.class_line)
            if (callee := find(comparison.now)) and is_vllm(callee.function.module):
                then = comparison.earlier(file, call.line, call.column)
                yield from _of_call(comparison, file, call, callee, find(then) if then else None)


def _of_call(
    comparison: Comparison, file: PythonFile, call: Call, callee: _Callee, earlier: _Callee | None
) -> Iterator[Finding]:
    refusals = _new_refusals(call, callee, earlier)
    swallowed = list(_swallowed(call, earlier, callee, comparison.now)) if earlier else []
    if refusals or swallowed:
        where = file.location(call.line, call.column)
        finding = wording.call_mismatch(
            comparison, callee.function, earlier and earlier.function, refusals or swallowed, where
        )
        yield finding if refusals else finding.as_warning(", unless it reads that from its `**` parameter")


def own_misfits(comparison: Comparison) -> Iterator[tuple[PythonFile, Call, Symbol, list[str]]]:
    """The calls of the plugin's own functions that do not seem to fit, each with the callee and the reasons."""
    callee_of = cache(partial(_callee_of, comparison.now))
    for file in comparison.plugin.checked:
        for call in file.facts.calls:
            callee = callee_of(file, call.chain, call.scope, call.class_line)
            if callee is None or callee.function.module not in comparison.plugin.files:
                continue
            if reasons := [*_refusals(call, callee), *callee.signature.crossed(_by_position(call))]:
                yield file, call, callee.function, reasons


def _callee_of(scene: Scene, file: PythonFile, chain: str, scope: int, class_line: int) -> _Callee | None:
    if class_line:
        symbol = _method(scene, file, chain, class_line)
    else:
        answer = scene.lookup(file, chain.removesuffix(".[]"), scope)
        symbol = answer.symbol if len(answer.symbols) == 1 else None
    is_bound = bool(class_line) or _is_on_an_object(scene, file, chain, scope)
    if symbol and symbol.kind == "class" and _is_a_plain_dataclass(scene, symbol):
        return _Callee(symbol, signature_for_callers(scene.resolver, symbol) or Signature())
    if symbol and symbol.kind == "class":
        symbol, is_bound = scene.resolver.classes.member(symbol, "__init__").symbol, True
    if symbol is None or symbol.kind != "function":
        return None
    binding, signature = shape_of(symbol.definition).binding, symbol.definition.signature
    if binding in ("property", "cached_property"):
        return None
    gets_receiver = binding == "classmethod" or (is_bound and binding != "staticmethod")
    return _Callee(symbol, signature.without_self() if gets_receiver else signature)


def _is_a_plain_dataclass(scene: Scene, cls: Symbol) -> bool:
    """One whose fields, in their order, are its parameters."""
    if not scene.resolver.classes.is_dataclass(cls):
        return False
    code = "\n".join(
        line for base in scene.resolver.classes.source_ancestors(cls) for line in scene.resolver.lines_of(base)
    )
    return not any(word in code for word in ("def __init__", "init=False", "kw_only", "KW_ONLY"))


def _is_on_an_object(scene: Scene, file: PythonFile, chain: str, scope: int) -> bool:
    owner = chain.removesuffix(".[]").rpartition(".")[0]
    symbol = scene.lookup(file, owner, scope).symbol if owner else None
    return symbol is not None and symbol.kind == "value"


def _method(scene: Scene, file: PythonFile, chain: str, class_line: int) -> Symbol | None:
    """For `self.name` and `super().name`."""
    root, _, name = chain.partition(".")
    block = next(block for block in file.facts.blocks if block.first_line == class_line)
    cls = scene.symbol_of(file, block)
    ancestors = scene.resolver.classes.ancestors(cls) if cls else []
    for ancestor in ancestors[1:] if root == "super()" else ancestors:
        if ancestor.symbol is None:
            if name.startswith("__"):  # A base whose source is not read is likely to have those.
                return None
        elif member := own_member(scene.resolver, ancestor.symbol, name):
            return member
        elif name == "__init__" and scene.resolver.classes.is_dataclass(ancestor.symbol):
            return None
    return None


def _new_refusals(call: Call, callee: _Callee, earlier: _Callee | None) -> list[str]:
    known = set(_refusals(call, earlier)) if earlier else set()
    # A call that the baseline refuses has been written for the new order.
    shifts = list(_shifts(call, earlier.signature, callee.signature))[:1] if earlier and not known else []
    if callee.function.kind == "class":  # ty knows more of what a dataclass refuses.
        return shifts
    if earlier is None:
        # A decorator may change the signature. Only a call that fitted beneath it before shows that it does not.
        return list(_refusals(call, callee)) if keeps_its_signature(callee.function) else []
    return [reason for reason in _refusals(call, callee) if reason not in known] + shifts


def _refusals(call: Call, callee: _Callee) -> Iterator[str]:
    """Why Python would refuse the call."""
    signature = callee.signature
    positions = signature.of_kind("positional", "either")
    given = len(_by_position(call))
    filled = {parameter.name for parameter in positions[:given]}
    by_keyword = {parameter.name for parameter in signature.of_kind("either", "keyword")}
    if given > len(positions) and not signature.of_kind("*"):
        yield f"it takes {len(positions)} arguments by position, not {given}"
    for keyword in call.keywords:
        if keyword in filled and keyword in by_keyword:
            yield f"it gets `{keyword}` twice"
        elif keyword not in ("**", *by_keyword) and not signature.of_kind("**"):
            yield f"it has no parameter `{keyword}`"
    if "**" in call.keywords or callee.decorators & _FILL_IN_ARGUMENTS:
        return
    for parameter in (
        signature.of_kind("keyword") if "*" in call.positional else [*positions, *signature.of_kind("keyword")]
    ):
        if not parameter.optional and parameter.name not in (*filled, *call.keywords):
            yield f"it requires `{parameter.name}`"


def _shifts(call: Call, before: Signature, after: Signature) -> Iterator[str]:
    """Arguments that are accepted, but by another parameter than they were. A mere rename is no shift."""
    old, new = ([parameter.name for parameter in one.of_kind("positional", "either")] for one in (before, after))
    for argument, was, now in zip(_by_position(call), old, new, strict=False):
        if was != now and argument != now and (was in new or now in old):
            yield f"the argument for `{was}` lands on `{now}`"


def _swallowed(call: Call, earlier: _Callee, callee: _Callee, now: Scene) -> Iterator[str]:
    """Keywords that are accepted, but only because a `**` parameter takes anything."""
    if not callee.signature.of_kind("**"):
        return
    signatures = [callee.signature, *(method.definition.signature for method in _in_bases(callee.function, now))]
    taken = {parameter.name for signature in signatures for parameter in signature}
    for parameter in earlier.signature.of_kind("either", "keyword"):
        if parameter.name in call.keywords and parameter.name not in taken:
            yield f"it has no parameter `{parameter.name}`"


def _in_bases(function: Symbol, scene: Scene) -> list[Symbol]:
    """For a method, those that it may hand its keywords on to."""
    owner = scene.resolver.resolve(function.module, function.path[:-1]).symbol
    bases = scene.resolver.classes.source_ancestors(owner) if owner and owner.kind == "class" else []
    return list(filter(None, (own_member(scene.resolver, base, function.path[-1]) for base in bases)))


def _by_position(call: Call) -> list[str]:
    """The arguments whose position is known."""
    return call.positional[: call.positional.index("*")] if "*" in call.positional else call.positional
