"""One patch's value on top of what was there before it."""

import sys
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime import fields, imports, kinds
from mlu_patcher.runtime.containers import rebind_in_own_containers
from mlu_patcher.runtime.copies import Move
from mlu_patcher.runtime.loading import home_module
from mlu_patcher.runtime.places import MISSING, Place, is_class, namespace
from mlu_patcher.runtime.refusal import Refusal, describe, refuse
from mlu_patcher.runtime.replaced_classes import why_not_replaceable
from mlu_patcher.runtime.saved import Holder, kept_on, reached_by, renamed_in


@dataclass(eq=False)
class Layer:
    patch: Patch
    raw: Any
    beneath: Any
    saved: list[Holder] = field(default_factory=list)

    def own_functions(self) -> list[FunctionType]:
        """The replacement's code, without the decorators around it or the original beneath it."""
        chain = kinds.functions_beneath(kinds.inner(self.raw))
        return [link for link in chain if self._is_the_authors(link.__globals__.get("__name__", ""))]

    @property
    def is_borrowed(self) -> bool:
        """Whether the value has a life of its own, so that holding it does not make a variable a copy."""
        made_by_author = callable(self.raw) and self._is_the_authors(str(getattr(self.raw, "__module__", "")))
        return not made_by_author and not self.own_functions()

    def _is_the_authors(self, module: str) -> bool:
        package = module.partition(".")[0]
        return package not in (self.patch.target.package, "torch") and package not in sys.stdlib_module_names


def build_layer(patch: Patch, replacement: Any, beneath: Any, original: Any, place: Place) -> Layer:
    is_wrap = patch.action == "wrap"
    value = run_once(patch, replacement, kinds.inner(beneath)) if is_wrap else replacement
    model = beneath if original is MISSING else original
    for code, message in kinds.misfits(model, value, place, is_wrap=is_wrap):
        refuse(patch, code, message)
    if reason := fields.why_unreachable(place, is_new=original is MISSING, value=value):
        refuse(patch, "stale-reference", reason)
    replaces_class = is_class(beneath) and value is not beneath and place.in_module
    if replaces_class and patch.scope == "everywhere" and (reason := why_not_replaceable(beneath, value, patch)):
        refuse(patch, "stale-reference", f"{reason}; patch its methods instead, or say `scope: module`")
    if type(value) is FunctionType and value is not kinds.inner(beneath):
        _make_picklable(value, patch, place)
    raw = kinds.in_kind_of(beneath, value, place, any_callable=is_wrap)
    if place.in_class and raw is value and not kinds.split(raw)[0] and hasattr(type(raw), "__set_name__"):
        raw.__set_name__(place.owner, place.name)
    return Layer(patch, raw, beneath)


def keep_saved_originals(fresh: list[Layer], earlier: list[Any], installed: list[Layer], place: Place) -> None:
    """Point each new replacement's saved original at what lies beneath that replacement."""
    originals = {id(value): value for value in map(kinds.inner, earlier) if callable(value)}
    for layer in fresh:
        originals.pop(id(kinds.inner(layer.raw)), None)
    taken = {holder.identity for layer in installed for holder in layer.saved}
    for layer in installed:
        if layer.patch.replacement:  # Its definition is no saved copy.
            taken.add((id(namespace(home_module(layer.patch))), layer.patch.replacement.path[0]))
    authored = [layer for layer in fresh if originals and not layer.is_borrowed]
    homes = [(layer, home) for layer in authored if (home := home_module(layer.patch))]
    claims = [(layer, reached_by(layer.raw, home, originals, place.name)) for layer, home in homes]
    for layer, home in homes:
        if layer.patch.action != "wrap":  # A wrap is handed its original.
            claims.append((layer, renamed_in(home, originals, place.name)))
            claims += [(layer, kept_on(place.owner, layer.own_functions(), originals, place.name))] * place.in_class
    for layer, holders in claims:
        for holder in holders:
            if holder.identity not in taken:
                taken.add(holder.identity)
                layer.saved.append(holder)
                holder.put(kinds.inner(layer.beneath))
    for layer, home in homes:  # And those in its module's tables and default arguments.
        original, beneath = kinds.inner(earlier[0]), kinds.inner(layer.beneath)
        if layer.patch.action != "wrap" and original is not beneath:
            rebind_in_own_containers(home, Move(original, beneath, taken), layer.patch.target.package)


def run_once(patch: Patch, replacement: Any, argument: Any) -> Any:
    """Call a `wrap` or `call` replacement. It is not retried, since it may have done half its work."""
    try:
        with imports.under_way(imports.OUR_OWN):
            return kinds.inner(replacement)(argument)
    except PatchError:
        raise
    except Exception as error:
        raise Refusal(patch, None, f"`{patch.replacement}` raised {describe(error)}") from error


def _make_picklable(function: FunctionType, patch: Patch, place: Place) -> None:
    """Pickle finds a function by its qualified name, and a bound method by its short one."""
    if patch.target.key is not None:
        return
    if "<" in function.__qualname__:
        function.__module__ = patch.target.module
        function.__qualname__ = ".".join([*patch.target.path[:-1], place.name])
    if place.in_class and namespace(place.owner).get(function.__name__) is not function:
        function.__name__ = place.name
