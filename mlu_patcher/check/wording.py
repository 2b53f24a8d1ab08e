"""The findings that several rules make, so that one cause reads the same whichever of them finds it."""

from collections.abc import Sequence

from mlu_patcher.analysis.calls import CallFit
from mlu_patcher.analysis.concerns import Presence, absence_of, names_of
from mlu_patcher.analysis.files.facts import Call
from mlu_patcher.analysis.members import signature_for_callers
from mlu_patcher.analysis.moves import certain_move
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.analysis.project_on_release import ProjectOnRelease
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check.findings import Finding
from mlu_patcher.manifest.errors import Location
from mlu_patcher.manifest.names import Target
from mlu_patcher.pycode.signatures import Signature
from mlu_patcher.pycode.syntax import last_name

_MOST_PARAMETERS = 8


def target_of(symbol: Symbol) -> Target:
    return Target(symbol.module, symbol.path)


def short(target: Target | Symbol) -> str:
    return ".".join(target.path) or target.module


def import_missing(upgrade: Upgrade, wanted: Target, where: Location) -> Finding:
    resolver, places = upgrade.new.resolver, tuple(map(str, upgrade.new.likely_moves(wanted)))
    has_module = resolver.module(wanted.module).state != "missing"
    reason = resolver.resolve(wanted.module, wanted.path).reason
    return Finding(
        "import-missing",
        f"`{wanted}` does not exist" + ("" if has_module or wanted.is_module else f": {reason}"),
        _moved_to(upgrade, wanted, places),
        suggestions=places,
        location=where,
        name=str(wanted),
        headline=absence(upgrade, wanted if has_module else Target(wanted.module, ())),
        particular="",
        concerns=(Presence((wanted,)),),
    )


def attribute_missing(upgrade: Upgrade, wanted: Target, where: Location, *, is_write: bool = False) -> Finding:
    owner = ".".join(wanted.path[:-1]) or wanted.module
    places = tuple(map(str, upgrade.new.likely_moves(wanted))) if _is_by_name(upgrade, wanted) else ()
    finding = Finding(
        "attribute-missing",
        f"`{owner}` has no attribute `{wanted.name}`",
        _moved_to(upgrade, wanted, places),
        suggestions=places,
        location=where,
        name=str(wanted),
        headline=absence(upgrade, wanted),
        particular="",
        concerns=(absence_of(upgrade, wanted),),
    )
    return finding.as_warning(", so setting it may have no effect") if is_write else finding


def _is_by_name(upgrade: Upgrade, wanted: Target) -> bool:
    """What only instances have cannot be traced, and a member of that name in another class is no evidence."""
    if len(wanted.path) == 1 or upgrade.old is None:
        return len(wanted.path) == 1
    return upgrade.old.release.target(wanted).state == "present"


def absence(upgrade: Upgrade, wanted: Target) -> str:
    """The headline for a name that is not there."""
    if upgrade.old and upgrade.old.resolver.module(wanted.module).state == "present":
        return f"`{wanted}` is gone"
    return f"there is no `{wanted}`"


def _moved_to(upgrade: Upgrade, wanted: Target, places: Sequence[str]) -> str:
    if not places:
        return ""
    is_certain = upgrade.old and certain_move(wanted, upgrade.old.release, upgrade.new.release)
    return f"it is now `{places[0]}`" if is_certain else f"it may now be `{places[0]}`"


def call_mismatch(
    upgrade: Upgrade, callee: Symbol, earlier: Symbol | None, reasons: Sequence[str], where: Location, call: Call | None
) -> Finding:
    names = names_of(upgrade, callee, earlier)
    passes_self = (
        call is not None and call.positional[:1] == ["self"] and last_name(call.chain.rpartition(".")[0]) in callee.path
    )
    return Finding(
        "call-mismatch",
        f"the call does not fit `{short(callee)}`: {'; '.join(reasons)}",
        location=where,
        name=str(callee),
        headline=f"calls do not fit `{callee}`",
        particular="; ".join(reasons),
        signatures=signatures(upgrade, callee, earlier),
        related=upgrade.new.release.place("defined at", callee),
        concerns=(CallFit(names, tuple(call.positional), (*call.keywords, *call.unpacked), passes_self),)
        if call
        else (),
    )


def signatures(upgrade: Upgrade, symbol: Symbol, earlier: Symbol | None) -> tuple[str, ...]:
    """As the baseline had it, if that differs, and as it is now."""
    new, old = _signature(upgrade.new, symbol), _signature(upgrade.old, earlier)
    if new is None:
        return ()
    if old is None or old == new:
        return (str(new),)
    return _abridged(old, new), _abridged(new, old)


def _signature(view: ProjectOnRelease | None, symbol: Symbol | None) -> Signature | None:
    return signature_for_callers(view.resolver, symbol) if view and symbol else None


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
