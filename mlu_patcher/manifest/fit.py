"""Whether a replacement fits its target. `check` and the runtime both describe callables in these terms."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

Binding = Literal["function", "staticmethod", "classmethod", "property", "cached_property"]
Flavour = Literal["plain", "async", "async generator", "context manager", "async context manager"]
ParameterKind = Literal["positional", "either", "*", "keyword", "**"]

_PROPERTIES = ("property", "cached_property")
_PROTOCOLS = {"__call__", "__contains__", "__enter__", "__exit__", "__getitem__", "__iter__", "__len__"}


class Parameter(NamedTuple):
    name: str
    kind: ParameterKind
    optional: bool = False


class Signature(tuple[Parameter, ...]):
    def of_kind(self, *kinds: ParameterKind) -> list[Parameter]:
        return [parameter for parameter in self if parameter.kind in kinds]

    @property
    def passes_anything(self) -> bool:
        return len(self.of_kind("*", "**")) == 2

    def without_self(self) -> "Signature":
        return Signature(self[1:]) if self and self[0].kind in ("positional", "either") else self

    def __str__(self) -> str:
        parts: list[str] = []
        for index, (name, kind, optional) in enumerate(self):
            if kind == "keyword" and not any(part.startswith("*") for part in parts):
                parts.append("*")
            parts.append(kind + name if kind in ("*", "**") else name + "=..." * optional)
            if kind == "positional" and index + 1 == len(self.of_kind("positional")):
                parts.append("/")
        return f"({', '.join(parts)})"


class Shape(NamedTuple):
    """How something is called. `binding` is None for a replacement that takes on its target's."""

    signature: Signature
    flavour: Flavour = "plain"
    binding: Binding | None = None


class Misfit(NamedTuple):
    code: str
    message: str


RETURNS_NOTHING = Misfit("kind-mismatch", "the decorator does not return the new function")
NOT_CALLABLE = Misfit("kind-mismatch", "the target can be called, but the value cannot")


def misfits(target: Shape, replacement: Shape, *, in_class: bool, hands_on: bool = False) -> Iterator[Misfit]:
    """`hands_on` says that a plain replacement may just return what the target gives it."""
    theirs = target.binding or "function"
    ours = replacement.binding or theirs
    if (theirs in _PROPERTIES) != (ours in _PROPERTIES):
        yield Misfit("kind-mismatch", f"the target is a {theirs}, but the replacement is a {ours}")
        return
    if target.flavour != replacement.flavour and not (hands_on and replacement.flavour == "plain"):
        both = f"{_describe(target.flavour)}, but the replacement is {_describe(replacement.flavour)}"
        yield Misfit("kind-mismatch", f"the target is {both}")
    wanted, offered = target.signature, replacement.signature
    reason = None
    if in_class and theirs != "staticmethod":
        wanted = wanted.without_self()
    if in_class and ours != "staticmethod":
        offered = offered.without_self()
        if not replacement.signature.of_kind("positional", "either", "*"):
            reason = "it has no parameter for `self`"
    if reason := reason or _first_misfit(wanted, offered):
        both = f"{replacement.signature} does not fit the target's {target.signature}"
        yield Misfit("signature-mismatch", f"the replacement's {both}: {reason}")


def missing_members(wanted: Iterable[str], offered: Iterable[str]) -> Misfit | None:
    lacking = sorted(name for name in set(wanted) - set(offered) if name[0] != "_" or name in _PROTOCOLS)
    if not lacking:
        return None
    shown = ", ".join(f"`{name}`" for name in lacking[:8]) + f" and {len(lacking) - 8} more" * (len(lacking) > 8)
    return Misfit("kind-mismatch", f"the replacement class lacks {shown}")


def _describe(flavour: Flavour) -> str:
    names = {
        "plain": "a plain sync function",
        "async": "an async function",
        "context manager": "a context manager",
    }
    return names.get(flavour, f"an {flavour}")


def _first_misfit(wanted: Signature, offered: Signature) -> str | None:
    return next(_positional_misfits(wanted, offered), None) or next(_keyword_misfits(wanted, offered), None)


def _positional_misfits(wanted: Signature, offered: Signature) -> Iterator[str]:
    theirs, ours = wanted.of_kind("positional", "either"), offered.of_kind("positional", "either")
    names = {parameter.name for parameter in offered.of_kind("either", "keyword")}
    for index, parameter in enumerate(theirs):
        if index >= len(ours):
            if parameter.name in names:
                yield f"`{parameter.name}` can be passed by position"
            elif not offered.of_kind("*"):
                yield f"it does not accept `{parameter.name}`"
        elif parameter.kind == "either" and ours[index].name != parameter.name:
            yield f"`{parameter.name}` would land on `{ours[index].name}`"
        elif parameter.kind == "either" and ours[index].kind == "positional":
            yield f"`{parameter.name}` can be passed by keyword"
        elif parameter.optional and not ours[index].optional:
            yield f"`{parameter.name}` can be left out"
    if wanted.of_kind("*") and not offered.of_kind("*"):
        yield "it does not accept further positional arguments"
    elif wanted.of_kind("*") and len(ours) > len(theirs):
        yield f"a further positional argument would land on `{ours[len(theirs)].name}`"


def _keyword_misfits(wanted: Signature, offered: Signature) -> Iterator[str]:
    ours = {parameter.name for parameter in offered.of_kind("either", "keyword")}
    if not offered.of_kind("**"):
        for parameter in wanted.of_kind("either", "keyword"):
            if parameter.name not in ours:
                yield f"it does not accept `{parameter.name}` as a keyword"
        if wanted.of_kind("**"):
            yield "it does not accept further keywords"
    keywords = {parameter.name: parameter for parameter in wanted.of_kind("keyword")}
    matched = len(wanted.of_kind("positional", "either"))
    for parameter in [*offered.of_kind("positional", "either")[matched:], *offered.of_kind("keyword")]:
        counterpart = keywords.get(parameter.name) if parameter.kind != "positional" else None
        if not parameter.optional and (counterpart is None or counterpart.optional):
            yield f"it requires `{parameter.name}`, which callers need not pass"
