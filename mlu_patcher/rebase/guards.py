"""How a version guard changes when a patch is carried to another release."""

from collections.abc import Iterable

from packaging.specifiers import Specifier
from packaging.version import Version

from mlu_patcher.manifest.versions import admits, parse_guard


def clauses_of(*guards: str | None) -> list[str]:
    """The clauses of these guards together, each once, with lower bounds first."""
    clauses: list[str] = []
    for guard in guards:
        if guard:
            clauses += map(str, parse_guard(guard))
    return _tidy(clauses)


def widened(guard: str, version: Version) -> str:
    """Move the bound that is in the way as far as the version, and no further."""
    kept = []
    for clause in clauses_of(guard):
        if admits(parse_guard(clause), version):
            kept.append(clause)
            continue
        specifier = Specifier(clause)
        edge = Version(specifier.version.removesuffix(".*"))
        if specifier.operator in ("<", "<="):
            kept.append(f"<={version}")
        elif specifier.operator in (">", ">="):
            kept.append(f">={version}")
        elif specifier.operator != "!=":
            kept += [f">={edge}", f"<={version}"] if edge < version else [f">={version}", _upper_end(specifier)]
    return ",".join(_tidy(kept)) or f">={Version('0')}"


def split(guard: str | None, boundary: Version, *, upward: bool) -> tuple[str, str]:
    """A guard that admits the boundary, as the part before it and the part from it on."""
    clauses = clauses_of(guard)
    lower = [clause for clause in clauses if clause[0] == ">"]
    upper = [clause for clause in clauses if clause[0] == "<"]
    rest = [clause for clause in clauses if clause[0] not in "<>"]
    if upward:
        return ",".join([*lower, f"<{boundary}", *rest]), ",".join([f">={boundary}", *upper, *rest])
    return ",".join([f">{boundary}", *upper, *rest]), ",".join([*lower, f"<={boundary}", *rest])


def _upper_end(specifier: Specifier) -> str:
    """The upper bound that an `==` or `~=` clause implies."""
    release = Version(specifier.version.removesuffix(".*")).release
    if specifier.operator != "~=" and not specifier.version.endswith(".*"):
        return f"<={specifier.version}"
    *series, last = release[:-1] if specifier.operator == "~=" else release
    return "<" + ".".join(map(str, [*series, last + 1]))


def _tidy(clauses: Iterable[str]) -> list[str]:
    return sorted(set(clauses), key=lambda clause: (">=~<!".index(clause[0]), clause))


def starting_at(guard: str, release: Version) -> str:
    """The guard that starts at this release. It ends where it did, if that is later."""
    clauses = clauses_of(widened(guard, release))
    if f"<={release}" in clauses or f"=={release}" in clauses:
        return f"=={release}"
    return ",".join([f">={release}", *(clause for clause in clauses if clause[0] != ">")])
