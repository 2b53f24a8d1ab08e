"""Every way in which a function of the plugin's fails to stand in for one of vLLM's.

`manifest.fit` stops at the first. All are needed here, to tell a new misfit from one that a plugin has lived with.
"""

from collections.abc import Iterator
from typing import NamedTuple

from mlu_patcher.manifest import fit
from mlu_patcher.manifest.fit import Signature
from mlu_patcher.source.read.symbols import Symbol, shape_of


class Refusal(NamedTuple):
    text: str
    is_about_order: bool = False
    is_sure: bool = True  # Else only a call by position would fail, and vLLM is likely to call by keyword.
    optional: str = ""  # The parameter that it lacks, if callers may leave that out.


def refusals(theirs: Symbol | None, ours: Symbol, *, in_class: bool, takes_on_binding: bool = False) -> list[Refusal]:
    """With `takes_on_binding`, a plain function is bound as the target was, which is what a manifest does."""
    if theirs is None or theirs.kind != "function" or ours.kind != "function":
        return []
    wanted, offered = shape_of(theirs.definition), shape_of(ours.definition)
    if not takes_on_binding:
        offered = offered._replace(binding=offered.binding or "function")
    for misfit in fit.misfits(wanted, offered, in_class=in_class):
        if misfit.code == "kind-mismatch":
            return [Refusal(misfit.message.replace("the target", "vLLM's").replace("the replacement", "this one"))]
    signatures = [
        shape.signature.without_self()
        if in_class and (shape.binding or wanted.binding) != "staticmethod"
        else shape.signature
        for shape in (wanted, offered)
    ]
    return [*_unaccepted(*signatures), *_unsupplied(*signatures), *list(_misplaced(*signatures))[:1]]


def _unaccepted(wanted: Signature, offered: Signature) -> Iterator[Refusal]:
    ours = {parameter.name: parameter for parameter in offered}
    for parameter in wanted.of_kind("either", "keyword"):
        counterpart = ours.get(parameter.name)
        if counterpart is None and not offered.of_kind("**"):
            yield Refusal(
                f"it does not accept `{parameter.name}`", optional=parameter.name if parameter.optional else ""
            )
        elif counterpart and parameter.optional and not counterpart.optional:
            yield Refusal(f"it requires `{parameter.name}`, which callers may leave out")
    if len(wanted.of_kind("positional")) > len(offered.of_kind("positional", "either")) and not offered.of_kind("*"):
        yield Refusal("it takes too few arguments by position")


def _unsupplied(wanted: Signature, offered: Signature) -> Iterator[Refusal]:
    if wanted.of_kind("*", "**"):
        return
    theirs = {parameter.name for parameter in wanted}
    for parameter in Signature(offered[len(wanted.of_kind("positional")) :]).of_kind("either", "keyword"):
        if parameter.name not in theirs and not parameter.optional:
            yield Refusal(f"it requires `{parameter.name}`, which vLLM does not pass")


def _misplaced(wanted: Signature, offered: Signature) -> Iterator[Refusal]:
    theirs, ours = ([parameter.name for parameter in one.of_kind("positional", "either")] for one in (wanted, offered))
    for their_name, our_name in zip(theirs, ours, strict=False):
        if their_name != our_name and (their_name in ours or our_name in theirs):
            is_sure = not offered.of_kind("**") and not wanted[theirs.index(their_name)].optional
            yield Refusal(f"`{their_name}` lands on `{our_name}` if it is passed by position", True, is_sure)
