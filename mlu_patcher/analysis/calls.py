"""What a call calls, where its name tells, and why Python would refuse it."""

from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

from mlu_patcher.analysis.code import without_prose
from mlu_patcher.analysis.files.facts import Call
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.members import own_member, signature_for_callers
from mlu_patcher.analysis.names.symbols import Symbol, shape_of
from mlu_patcher.analysis.project_on_release import ProjectOnRelease
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.pycode.signatures import Signature
from mlu_patcher.pycode.syntax import last_name

_FILL_IN_ARGUMENTS = {"autotune", "heuristics"}  # Triton's.


class Callee(NamedTuple):
    function: Symbol
    signature: Signature  # Without the parameter that Python fills in.

    @property
    def decorators(self) -> set[str]:
        return set(map(last_name, self.function.definition.decorators))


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
    signature = callee.signature
    positions = signature.of_kind("positional", "either")
    given = len(by_position(call))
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


def by_position(call: Call) -> list[str]:
    """The arguments whose position is known."""
    return call.positional[: call.positional.index("*")] if "*" in call.positional else call.positional
