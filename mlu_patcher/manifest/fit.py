"""Whether a replacement fits its target. `check` and the runtime both describe callables in these terms."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

Binding = Literal["function", "staticmethod", "classmethod", "property", "cached_property"]
Flavour = Literal["plain", "async", "async generator", "context manager", "async context manager"]
ParameterKind = Literal["positional", "either", "*", "keyword", "**"]

_MOST_MEMBERS_SHOWN = 8
_PROPERTIES = ("property", "cached_property")
_PROTOCOLS = {"__call__", "__contains__", "__enter__", "__exit__", "__getitem__", "__iter__", "__len__"}


class Parameter(NamedTuple):
    name: str
    kind: ParameterKind
    optional: bool = False


class Signature(tuple[Parameter, ...]):
    """A callable's parameters, without their annotations and default values."""

    def of_kind(self, *kinds: ParameterKind) -> list[Parameter]:
        return [parameter for parameter in self if parameter.kind in kinds]

    @property
    def passes_anything(self) -> bool:
        return len(self.of_kind("*", "**")) == 2

    def without_self(self) -> "Signature":
        return Signature(self[1:]) if self and self[0].kind in ("positional", "either") else self

    def crossed(self, arguments: Iterable[str]) -> Iterator[str]:
        """Arguments by position that are named after one parameter, and given to another."""
        names = [parameter.name for parameter in self.of_kind("positional", "either")]
        for argument, name in zip(arguments, names, strict=False):
            if argument != name and argument in names:
                yield f"`{argument}` lands on `{name}`"

    def __str__(self) -> str:
        parts: list[str] = []
        for index, (name, kind, optional) in enumerate(self):
            if kind == "keyword" and not any(part.startswith("*") for part in parts):
                parts.append("*")
            if kind in ("*", "**"):
                parts.append(kind + name)
            elif optional:
                parts.append(f"{name}=...")
            else:
                parts.append(name)
            if kind == "positional" and index + 1 == len(self.of_kind("positional")):
                parts.append("/")
        return f"({', '.join(parts)})"


class Shape(NamedTuple):
    """How something is called. `binding` is None for a replacement that takes on its target's."""

    signature: Signature
    flavour: Flavour = "plain"
    binding: Binding | None = None


class Misfit(NamedTuple):
    """One way in which a replacement does not fit, with the code of its finding."""

    code: str
    message: str


RETURNS_NOTHING = Misfit("kind-mismatch", "the decorator does not return the new function")
NEVER_RUNS = Misfit("kind-mismatch", "the function is async or a generator, so a `call` would not run its body")
NOT_CALLABLE = Misfit("kind-mismatch", "the target can be called, but the value cannot")


def misfits(target: Shape, replacement: Shape, *, in_class: bool, hands_on: bool = False) -> Iterator[Misfit]:
    """The ways in which a call that suits the target would fail on the replacement.

    `hands_on` says that a plain replacement may just return what the target gives it.
    """
    theirs = target.binding or "function"
    ours = replacement.binding or theirs
    if (theirs in _PROPERTIES) != (ours in _PROPERTIES):
        yield Misfit("kind-mismatch", f"the target is a {theirs}, but the replacement is a {ours}")
        return
    if target.flavour != replacement.flavour and not (hands_on and replacement.flavour == "plain"):
        both = f"{_describe(target.flavour)}, but the replacement is {_describe(replacement.flavour)}"
        yield Misfit("kind-mismatch", f"the target is {both}")
    wanted = target.signature.without_self() if _receives_self(theirs, in_class) else target.signature
    if reason := _first_misfit(wanted, replacement.signature, receives_self=_receives_self(ours, in_class)):
        both = f"{replacement.signature} does not fit the target's {target.signature}"
        yield Misfit("signature-mismatch", f"the replacement's {both}: {reason}")


def missing_members(wanted: Iterable[str], offered: Iterable[str]) -> Misfit | None:
    """The public members and protocol methods of a class that its replacement lacks."""
    lacking = sorted(name for name in set(wanted) - set(offered) if name[0] != "_" or name in _PROTOCOLS)
    if not lacking:
        return None
    shown = ", ".join(f"`{name}`" for name in lacking[:_MOST_MEMBERS_SHOWN])
    if len(lacking) > _MOST_MEMBERS_SHOWN:
        shown += f" and {len(lacking) - _MOST_MEMBERS_SHOWN} more"
    return Misfit("kind-mismatch", f"the replacement class lacks {shown}")


def _receives_self(binding: Binding, in_class: bool) -> bool:
    return in_class and binding != "staticmethod"


def _describe(flavour: Flavour) -> str:
    names = {
        "plain": "a plain sync function",
        "async": "an async function",
        "context manager": "a context manager",
    }
    return names.get(flavour, f"an {flavour}")


def _first_misfit(wanted: Signature, offered: Signature, *, receives_self: bool) -> str | None:
    """Why `offered` cannot take every call that `wanted` takes. One reason is enough to act on."""
    if receives_self:
        if not offered.of_kind("positional", "either", "*"):
            return "it has no parameter for `self`"
        offered = offered.without_self()
    theirs, ours = wanted.of_kind("positional", "either"), offered.of_kind("positional", "either")
    by_keyword = {parameter.name for parameter in offered.of_kind("either", "keyword")}
    return (
        _shared_position_misfit(theirs, ours)
        or _further_position_misfit(wanted, offered, theirs, ours, by_keyword)
        or _refused_keyword(wanted, offered, by_keyword)
        or _newly_required(wanted, [*ours[len(theirs) :], *offered.of_kind("keyword")])
    )


def _shared_position_misfit(theirs: list[Parameter], ours: list[Parameter]) -> str | None:
    """Compare the positions that both signatures have."""
    for wanted, offered in zip(theirs, ours, strict=False):
        if wanted.kind == "either" and offered.name != wanted.name:
            return f"`{wanted.name}` would land on `{offered.name}`"
        if wanted.kind == "either" and offered.kind == "positional":
            return f"`{wanted.name}` can be passed by keyword"
        if wanted.optional and not offered.optional:
            return f"`{wanted.name}` can be left out"
    return None


def _further_position_misfit(
    wanted: Signature, offered: Signature, theirs: list[Parameter], ours: list[Parameter], by_keyword: set[str]
) -> str | None:
    """Compare what follows the shared positions. `theirs` and `ours` are the parameters that have a position."""
    for parameter in theirs[len(ours) :]:
        if parameter.name in by_keyword:
            return f"`{parameter.name}` can be passed by position"
        if not offered.of_kind("*"):
            return f"it does not accept `{parameter.name}`"
    if wanted.of_kind("*"):
        if not offered.of_kind("*"):
            return "it does not accept further positional arguments"
        if len(ours) > len(theirs):
            return f"a further positional argument would land on `{ours[len(theirs)].name}`"
    return None


def _refused_keyword(wanted: Signature, offered: Signature, by_keyword: set[str]) -> str | None:
    if offered.of_kind("**"):
        return None
    for parameter in wanted.of_kind("either", "keyword"):
        if parameter.name not in by_keyword:
            return f"it does not accept `{parameter.name}` as a keyword"
    if wanted.of_kind("**"):
        return "it does not accept further keywords"
    return None


def _newly_required(wanted: Signature, unmatched: list[Parameter]) -> str | None:
    """A parameter that no position of the target's fills needs a default, unless callers must name it already."""
    keywords = {parameter.name: parameter for parameter in wanted.of_kind("keyword")}
    for parameter in unmatched:
        counterpart = keywords.get(parameter.name) if parameter.kind != "positional" else None
        if not parameter.optional and (counterpart is None or counterpart.optional):
            return f"it requires `{parameter.name}`, which callers need not pass"
    return None
