"""Whether a replacement fits its target. `check` and the runtime both describe callables in these terms."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from mlu_patcher.problem import Problem

Binding = Literal["function", "staticmethod", "classmethod", "property", "cached_property"]
Flavour = Literal["plain", "async", "async generator", "context manager", "async context manager"]
ParameterKind = Literal["positional", "either", "*", "keyword", "**"]

_MOST_MEMBERS_SHOWN = 8
_PROPERTIES = ("property", "cached_property")
_PROTOCOLS = {"__call__", "__contains__", "__enter__", "__exit__", "__getitem__", "__iter__", "__len__"}
_MISMATCHES = {
    "no self": "it has no parameter for `self`",
    "reordered": "`{wanted}` would land on `{other}` if it is passed by position",
    "renamed": "`{wanted}` would land on `{other}`",
    "twice": "`{other}` would get a value both by position and by keyword",
    "positional only": "`{wanted}` can be passed by keyword",
    "keyword only": "`{wanted}` can be passed by position",
    "no position": "it does not accept `{wanted}` by position",
    "not accepted": "it does not accept `{wanted}`",
    "no default": "it requires `{wanted}`, which callers may leave out",
    "not passed": "it requires `{other}`, which callers do not pass",
    "no *": "it does not accept further positional arguments",
    "taken from *": "a further positional argument would land on `{other}`",
    "no **": "it does not accept further keywords",
}


class Parameter(NamedTuple):
    name: str
    kind: ParameterKind
    optional: bool = False


class Signature(tuple[Parameter, ...]):
    """A callable's parameters, without their annotations and default values."""

    def of_kind(self, *kinds: ParameterKind) -> list[Parameter]:
        return [parameter for parameter in self if parameter.kind in kinds]

    @property
    def names(self) -> set[str]:
        """Of the parameters that take one argument each."""
        return {parameter.name for parameter in self.of_kind("positional", "either", "keyword")}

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


class ParameterMismatch(NamedTuple):
    """One way in which a signature fails to take the calls of another. How much that matters is the caller's to say."""

    kind: str  # A key of `_MISMATCHES`.
    wanted: Parameter | None = None  # The target's parameter.
    other: str = ""  # The name of the replacement's parameter.

    @property
    def is_only_by_position(self) -> bool:
        """Whether calls that name their arguments work."""
        return self.kind in ("reordered", "renamed", "keyword only", "no position")

    def __str__(self) -> str:
        return _MISMATCHES[self.kind].format(wanted=self.wanted.name if self.wanted else "", other=self.other)


RETURNS_NOTHING = Problem("kind-mismatch", "the decorator does not return the new function")
NEVER_RUNS = Problem("kind-mismatch", "the function is async or a generator, so a `call` would not run its body")
NOT_CALLABLE = Problem("kind-mismatch", "the target can be called, but the value cannot")


def mismatches(
    target: Shape, replacement: Shape, *, in_class: bool, hands_on: bool = False, subject: str = "the replacement"
) -> Iterator[Problem]:
    """Why a manifest's replacement cannot take the target's place. One parameter is enough to act on.

    `hands_on` says that a plain replacement may just return what the target gives it.
    """
    kinds = kind_mismatch(target, replacement, hands_on=hands_on)
    if kinds:
        yield Problem("kind-mismatch", f"the target is {kinds[0]}, but {subject} is {kinds[1]}")
    if _is_property(target) == _is_property(replacement, like=target):
        for first in parameter_mismatches(target, replacement, in_class=in_class)[:1]:
            both = f"{replacement.signature} does not fit the target's {target.signature}"
            yield Problem("signature-mismatch", f"{subject}'s {both}: {first}")


def kind_mismatch(target: Shape, replacement: Shape, *, hands_on: bool = False) -> tuple[str, str] | None:
    """What each of the two is, if they are not used in the same way."""
    if _is_property(target) != _is_property(replacement, like=target):
        return f"a {target.binding or 'function'}", f"a {replacement.binding}"
    if target.flavour != replacement.flavour and not (hands_on and replacement.flavour == "plain"):
        return _describe(target.flavour), _describe(replacement.flavour)
    return None


def parameter_mismatches(target: Shape, replacement: Shape, *, in_class: bool) -> list[ParameterMismatch]:
    """Every way in which a call that suits the target would fail on the replacement, or land elsewhere."""
    wanted, offered = target.signature, replacement.signature
    if in_class and target.binding != "staticmethod":
        wanted = wanted.without_self()
    if in_class and (replacement.binding or target.binding) != "staticmethod":
        if not offered.of_kind("positional", "either", "*"):
            return [ParameterMismatch("no self")]
        offered = offered.without_self()
    return [*_by_position(wanted, offered), *_by_keyword(wanted, offered), *_newly_required(wanted, offered)]


def missing_members(wanted: Iterable[str], offered: Iterable[str]) -> Problem | None:
    """The public members and protocol methods of a class that its replacement lacks."""
    lacking = sorted(name for name in set(wanted) - set(offered) if name[0] != "_" or name in _PROTOCOLS)
    if not lacking:
        return None
    shown = ", ".join(f"`{name}`" for name in lacking[:_MOST_MEMBERS_SHOWN])
    if len(lacking) > _MOST_MEMBERS_SHOWN:
        shown += f" and {len(lacking) - _MOST_MEMBERS_SHOWN} more"
    return Problem("kind-mismatch", f"the replacement class lacks {shown}")


def _is_property(shape: Shape, like: Shape | None = None) -> bool:
    return (shape.binding or (like.binding if like else None)) in _PROPERTIES


def _describe(flavour: Flavour) -> str:
    names = {
        "plain": "a plain sync function",
        "async": "an async function",
        "context manager": "a context manager",
    }
    return names.get(flavour, f"an {flavour}")


def _by_position(wanted: Signature, offered: Signature) -> Iterator[ParameterMismatch]:
    theirs, ours = wanted.of_kind("positional", "either"), offered.of_kind("positional", "either")
    by_keyword = {parameter.name for parameter in wanted.of_kind("either", "keyword")}
    for parameter, taker in zip(theirs, ours, strict=False):
        if parameter.kind == "either" and taker.name != parameter.name:
            is_reordered = parameter.name in offered.names or taker.name in wanted.names
            yield ParameterMismatch("reordered" if is_reordered else "renamed", parameter, taker.name)
        elif parameter.kind == "either" and taker.kind == "positional":
            yield ParameterMismatch("positional only", parameter)
        elif taker.kind == "either" and taker.name != parameter.name and taker.name in by_keyword:
            yield ParameterMismatch("twice", parameter, taker.name)
        elif parameter.kind == "positional" and parameter.optional and not taker.optional:
            yield ParameterMismatch("no default", parameter)
    for parameter in theirs[len(ours) :]:
        if parameter.name in {one.name for one in offered.of_kind("keyword")}:
            yield ParameterMismatch("keyword only", parameter)
        elif parameter.name in offered.names or offered.of_kind("*"):
            continue  # It is reordered, which the place that it has taken shows.
        elif parameter.kind == "positional" or offered.of_kind("**"):
            yield ParameterMismatch("no position", parameter)
    if wanted.of_kind("*") and not offered.of_kind("*"):
        yield ParameterMismatch("no *")
    elif wanted.of_kind("*") and len(ours) > len(theirs):
        yield ParameterMismatch("taken from *", other=ours[len(theirs)].name)


def _by_keyword(wanted: Signature, offered: Signature) -> Iterator[ParameterMismatch]:
    takers = {parameter.name: parameter for parameter in offered.of_kind("either", "keyword")}
    for parameter in wanted.of_kind("either", "keyword"):
        taker = takers.get(parameter.name)
        if taker is None and not offered.of_kind("**"):
            yield ParameterMismatch("not accepted", parameter)
        elif taker and parameter.optional and not taker.optional:
            yield ParameterMismatch("no default", parameter)
    if wanted.of_kind("**") and not offered.of_kind("**"):
        yield ParameterMismatch("no **")


def _newly_required(wanted: Signature, offered: Signature) -> Iterator[ParameterMismatch]:
    """The parameters with no default that neither a name of the target's fills, nor a position with no name."""
    by_name = {parameter.name for parameter in wanted.of_kind("either", "keyword")}
    beyond_unnamed = offered.of_kind("positional", "either")[len(wanted.of_kind("positional")) :]
    for parameter in [*beyond_unnamed, *offered.of_kind("keyword")]:
        if not parameter.optional and (parameter.kind == "positional" or parameter.name not in by_name):
            yield ParameterMismatch("not passed", other=parameter.name)
