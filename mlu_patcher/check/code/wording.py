"""The findings that several rules make, so that one cause reads the same whichever of them finds it."""

from collections.abc import Sequence

from mlu_patcher.check.code.comparison import Comparison
from mlu_patcher.check.code.members import signature_for_callers
from mlu_patcher.check.code.scene import Scene
from mlu_patcher.check.findings import Finding
from mlu_patcher.manifest.fit import Signature
from mlu_patcher.manifest.names import Target
from mlu_patcher.manifest.problems import Location
from mlu_patcher.source.read.symbols import Symbol
from mlu_patcher.syntax import last_name

_MOST_PARAMETERS = 8


def target_of(symbol: Symbol) -> Target:
    return Target(symbol.module, symbol.path)


def short(target: Target | Symbol) -> str:
    return ".".join(target.path) or target.module


def import_missing(comparison: Comparison, wanted: Target, where: Location) -> Finding:
    resolver, homes = comparison.now.resolver, tuple(map(str, comparison.now.homes_of(wanted)))
    has_module = resolver.module(wanted.module).state != "missing"
    reason = resolver.resolve(wanted.module, wanted.path).reason
    return Finding(
        "import-missing",
        f"`{wanted}` does not exist" + ("" if has_module or wanted.is_module else f": {reason}"),
        moved_to(wanted, homes),
        suggestions=homes,
        location=where,
        name=str(wanted),
        cause=absence(comparison, wanted if has_module else Target(wanted.module, ())),
        particular="",
    )


def attribute_missing(comparison: Comparison, wanted: Target, where: Location, *, is_write: bool = False) -> Finding:
    owner = ".".join(wanted.path[:-1]) or wanted.module
    homes = tuple(map(str, comparison.now.homes_of(wanted))) if _is_by_name(comparison, wanted) else ()
    finding = Finding(
        "attribute-missing",
        f"`{owner}` has no attribute `{wanted.name}`",
        moved_to(wanted, homes),
        suggestions=homes,
        location=where,
        name=str(wanted),
        cause=absence(comparison, wanted),
        particular="",
    )
    return finding.as_warning(", so setting it may have no effect") if is_write else finding


def _is_by_name(comparison: Comparison, wanted: Target) -> bool:
    """What only instances have cannot be traced, and a member's namesake in another class is no evidence."""
    if len(wanted.path) == 1 or comparison.then is None:
        return len(wanted.path) == 1
    return comparison.then.workspace.target(wanted).state == "present"


def absence(comparison: Comparison, wanted: Target) -> str:
    """The cause, for a name that is not there."""
    if comparison.then and comparison.then.resolver.module(wanted.module).state == "present":
        return f"`{wanted}` is gone"
    return f"there is no `{wanted}`"


def moved_to(wanted: Target, homes: Sequence[str]) -> str:
    if not homes:
        return ""
    is_sure = len(homes) == 1 and last_name(homes[0]) == last_name(str(wanted))
    return f"it is now `{homes[0]}`" if is_sure else f"it may now be `{homes[0]}`"


def call_mismatch(
    comparison: Comparison, callee: Symbol, earlier: Symbol | None, reasons: Sequence[str], where: Location
) -> Finding:
    return Finding(
        "call-mismatch",
        f"the call does not fit `{short(callee)}`: {'; '.join(reasons)}",
        location=where,
        name=str(callee),
        cause=f"calls do not fit `{callee}`",
        particular="; ".join(reasons),
        signatures=signatures(comparison, callee, earlier),
        related=comparison.now.workspace.place("defined at", callee),
    )


def signatures(comparison: Comparison, symbol: Symbol, earlier: Symbol | None) -> tuple[str, ...]:
    """As the baseline had it, if that differs, and as it is now."""
    now, then = _signature(comparison.now, symbol), _signature(comparison.then, earlier)
    if now is None:
        return ()
    if then is None or then == now:
        return (str(now),)
    return _abridged(then, now), _abridged(now, then)


def _signature(scene: Scene | None, symbol: Symbol | None) -> Signature | None:
    return signature_for_callers(scene.resolver, symbol) if scene and symbol else None


def _abridged(signature: Signature, other: Signature) -> str:
    """Of a long one, the parameters that differ or have another neighbour."""
    if len(signature) <= _MOST_PARAMETERS:
        return str(signature)
    neighbours = set(zip(other, (None, *other), strict=False))
    shown: list[str] = []
    for parameter, before in zip(signature, (None, *signature), strict=False):
        if (parameter, before) not in neighbours:
            shown.append(str(Signature([parameter])).strip("()").removeprefix("*, ").removesuffix(", /"))
        elif shown[-1:] != ["..."]:
            shown.append("...")
    return f"({', '.join(shown)})"
