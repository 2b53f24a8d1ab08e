"""What a call calls, where its name tells, and why Python would refuse it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

from mlu_patcher.analysis.code import without_prose
from mlu_patcher.analysis.concerns import Concern, Declaration, Names, first_found, heading_of
from mlu_patcher.analysis.files.facts import Call
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.members import own_member, signature_for_callers
from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.analysis.names.symbols import Symbol, shape_of
from mlu_patcher.analysis.project_on_release import ProjectOnRelease
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.manifest.names import Target
from mlu_patcher.pycode.shapes import type_text
from mlu_patcher.pycode.signatures import Signature
from mlu_patcher.pycode.syntax import last_name, parameters_of

_FILL_IN_ARGUMENTS = {"autotune", "heuristics"}  # Triton's.


class Callee(NamedTuple):
    function: Symbol
    signature: Signature  # Without the parameter that Python fills in.

    @property
    def decorators(self) -> set[str]:
        return set(map(last_name, self.function.definition.decorators))


CalleeFinder = Callable[[ProjectOnRelease, PythonFile, str, int, int], Callee | None]


class OwnCallMismatch(NamedTuple):
    """A call of one of the plugin's own functions that does not seem to fit."""

    file: PythonFile
    call: Call
    callee: Symbol
    reasons: list[str]


def own_mismatches(upgrade: Upgrade) -> list[OwnCallMismatch]:
    find, found = cache(partial(callee_of, upgrade.new)), []
    for file in upgrade.project.checked:
        for call in file.facts.calls:
            callee = find(file, call.chain, call.scope, call.class_line)
            if callee is None or callee.function.module not in upgrade.project.files:
                continue
            if reasons := [*refusals_of(call, callee), *callee.signature.crossed(by_position(call))]:
                found.append(OwnCallMismatch(file, call, callee.function, reasons))
    return found


def callee_of(view: ProjectOnRelease, file: PythonFile, chain: str, scope: int, class_line: int) -> Callee | None:
    if class_line:
        symbol = _method(view, file, chain, class_line)
    else:
        answer = view.lookup(file, chain.removesuffix(".[]"), scope)
        symbol = answer.symbol if len(answer.symbols) == 1 else None
    is_bound = bool(class_line) or _is_on_an_object(view, file, chain, scope)
    if symbol and symbol.kind == "class" and _is_a_plain_dataclass(view, symbol):
        return Callee(symbol, signature_for_callers(view.resolver, symbol) or Signature())
    if symbol and symbol.kind == "class":
        symbol, is_bound = view.resolver.classes.member(symbol, "__init__").symbol, True
    if symbol is None or symbol.kind != "function":
        return None
    binding, signature = shape_of(symbol.definition).binding, symbol.definition.signature
    if binding in ("property", "cached_property"):
        return None
    gets_receiver = binding == "classmethod" or (is_bound and binding != "staticmethod")
    return Callee(symbol, signature.without_self() if gets_receiver else signature)


def method_callee(view: ProjectOnRelease, file: PythonFile, chain: str, scope: int, _: int) -> Callee | None:
    """For one of a file's `method_calls`."""
    cls, method = (view.lookup(file, name, scope).symbol for name in (chain.rpartition(".")[0], chain))
    if cls is None or method is None or (cls.kind, method.kind) != ("class", "function"):
        return None
    is_a_property = shape_of(method.definition).binding in ("property", "cached_property")
    return None if is_a_property else Callee(method, parameters_for_callers(view.resolver, method))


def calls_in(file: PythonFile) -> Iterator[tuple[Call, CalleeFinder]]:
    """Also those on variables whose class is stated, each with the function that finds its callee."""
    yield from ((call, callee_of) for call in file.facts.calls)
    yield from ((call, method_callee) for call in file.facts.method_calls)


def _is_a_plain_dataclass(view: ProjectOnRelease, cls: Symbol) -> bool:
    """One whose fields, in their order, are its parameters."""
    if not view.resolver.classes.is_dataclass(cls):
        return False
    bases = view.resolver.classes.source_ancestors(cls)
    code = without_prose("\n".join(line for base in bases for line in view.resolver.lines_of(base)))
    return not any(word in code for word in ("def __init__", "init=False", "kw_only", "KW_ONLY"))


def _is_on_an_object(view: ProjectOnRelease, file: PythonFile, chain: str, scope: int) -> bool:
    owner = chain.removesuffix(".[]").rpartition(".")[0]
    symbol = view.lookup(file, owner, scope).symbol if owner else None
    return symbol is not None and symbol.kind == "value"


def _method(view: ProjectOnRelease, file: PythonFile, chain: str, class_line: int) -> Symbol | None:
    """For `self.name` and `super().name`."""
    root, _, name = chain.partition(".")
    block = next(block for block in file.facts.blocks if block.first_line == class_line)
    cls = view.symbol_of(file, block)
    ancestors = view.resolver.classes.ancestors(cls) if cls else []
    for ancestor in ancestors[1:] if root == "super()" else ancestors:
        if ancestor.symbol is None:
            if name.startswith("__"):  # A base whose source is not read is likely to have those.
                return None
        elif member := own_member(view.resolver, ancestor.symbol, name):
            return member
        elif name == "__init__" and view.resolver.classes.is_dataclass(ancestor.symbol):
            return None
    return None


def refusals_of(call: Call, callee: Callee) -> Iterator[str]:
    """Why Python would refuse the call."""
    return refusals_by(call, callee.signature, may_lack_some=bool(callee.decorators & _FILL_IN_ARGUMENTS))


def refusals_by(call: Call, signature: Signature, *, may_lack_some: bool = False) -> Iterator[str]:
    positions = signature.of_kind("positional", "either")
    given = len(by_position(call))
    filled = {parameter.name for parameter in positions[:given]}
    by_keyword = {parameter.name for parameter in signature.of_kind("either", "keyword")}
    if given > len(positions) and not signature.of_kind("*"):
        yield f"it takes {len(positions)} argument{'s' * (len(positions) != 1)} by position, not {given}"
    for keyword in [*call.keywords, *call.unpacked]:
        if keyword in filled and keyword in by_keyword:
            yield f"it gets `{keyword}` twice"
        elif keyword not in ("**", *by_keyword) and not signature.of_kind("**"):
            yield f"it has no parameter `{keyword}`"
    if "**" in call.keywords or may_lack_some:
        return
    for parameter in (
        signature.of_kind("keyword") if "*" in call.positional else [*positions, *signature.of_kind("keyword")]
    ):
        if not parameter.optional and parameter.name not in (*filled, *call.keywords):
            yield f"it requires `{parameter.name}`"


def by_position(call: Call) -> list[str]:
    """The arguments whose position is known."""
    return call.positional[: call.positional.index("*")] if "*" in call.positional else call.positional


def shifts_of(call: Call, before: Signature, after: Signature) -> Iterator[str]:
    """Arguments that are accepted, but by another parameter than they were. A mere rename is no shift."""
    old, new = ([parameter.name for parameter in one.of_kind("positional", "either")] for one in (before, after))
    for argument, was, on_new in zip(by_position(call), old, new, strict=False):
        if was != on_new and argument != on_new and (was in new or on_new in old):
            yield f"the argument for `{was}` lands on `{on_new}`"


@dataclass(frozen=True)
class CallFit(Concern):
    """The parameters of what one call calls."""

    names: Names
    positional: tuple[str, ...]
    keywords: tuple[str, ...]
    passes_self: bool = False

    @property
    def subject(self) -> str:
        return " ".join([str(len(self.positional)), *sorted(self.keywords)])

    def state(self, vllm: Resolver) -> Signature | None:
        symbol = first_found(vllm, self.names)
        if symbol is None:
            return None
        return symbol.definition.signature if self.passes_self else parameters_for_callers(vllm, symbol)

    def is_broken_by(self, before: Signature, after: Signature) -> bool:
        call = Call(0, 0, "", 0, 0, list(self.positional), list(self.keywords))
        is_refused_anew = bool(set(refusals_by(call, after)) - set(refusals_by(call, before)))
        loses_a_keyword = bool((before.names - after.names).intersection(self.keywords))
        return is_refused_anew or loses_a_keyword or any(shifts_of(call, before, after))


@dataclass(frozen=True)
class ArgumentType(Concern):
    """The declared type of the parameter that an argument lands on."""

    names: Names
    argument: int | str  # Its position, not counting `self`, or its keyword.

    @property
    def subject(self) -> str:
        return str(self.argument)

    def state(self, vllm: Resolver) -> list[str] | None:
        symbol = first_found(vllm, self.names)
        signature = CallFit(self.names, (), ()).state(vllm)
        if symbol is None or signature is None:
            return None
        by_place = dict(enumerate(one.name for one in signature.of_kind("positional", "either")))
        name = self.argument if isinstance(self.argument, str) else by_place.get(self.argument, "")
        function = vllm.classes.member(symbol, "__init__").symbol if symbol.kind == "class" else symbol
        heading = heading_of(vllm, function) if function and function.kind == "function" else None
        if heading is None:
            return Declaration((Target(symbol.module, (*symbol.path, name)),)).state(vllm)
        return [type_text(one.annotation) for one in parameters_of(heading) if one.arg == name and one.annotation]


def parameters_for_callers(vllm: Resolver, callee: Symbol) -> Signature:
    """Without the one that Python fills in."""
    signature = signature_for_callers(vllm, callee) or Signature()
    is_a_method = (
        callee.kind == "function" and callee.path[1:] and shape_of(callee.definition).binding != "staticmethod"
    )
    return signature.without_self() if is_a_method else signature
