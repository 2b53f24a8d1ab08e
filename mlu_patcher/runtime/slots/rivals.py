"""Other code that patches the same targets by hand, before us or after."""

import sys
from collections.abc import Iterator
from typing import Any

from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime.objects.descriptors import MAX_DECORATORS, functions_beneath, inner, is_function
from mlu_patcher.runtime.objects.modules import LIBRARIES, OUR_PACKAGE, family_of, family_of_scope
from mlu_patcher.runtime.objects.places import MISSING, is_class, is_module, member, namespace
from mlu_patcher.runtime.slots.route import NoSuchOwner
from mlu_patcher.runtime.slots.slot import Slot
from mlu_patcher.runtime.targets.base import LiveTarget


def package_that_patched(target: LiveTarget) -> str | None:
    """The package that wrote the function, if the target's module neither is it nor imports from it."""
    owner = target.place.owner
    module = sys.modules.get(owner.__module__) if is_class(owner) else owner
    expected = {target.name.package, OUR_PACKAGE, *LIBRARIES}
    for value in list(namespace(module).values()):
        if is_module(value):
            expected.add(family_of_scope(namespace(value)))
        elif (is_class(value) or is_function(value)) and value is not target.original:
            expected.add(family_of(value.__module__))
    authors = (family_of_scope(function.__globals__) for function in functions_beneath(inner(target.pristine)))
    return next((author for author in authors if author not in expected), None)


def displacer(slot: Slot, patch: Patch) -> str | None:
    """What has overwritten a patch. Code that wraps it and says so, as `functools.wraps` does, has not."""
    target, route = slot.target, slot.memberships[patch].route
    found = target.place.own()
    if patch.target.path[0] in namespace(route.module):  # Its class or table may have been exchanged as a whole.
        try:
            place = route.place()
        except NoSuchOwner:
            return "the removal of what held it"
        if place.owner is not target.place.owner and not place.in_module:
            found = place.visible()
    if target.is_in_force_in(found) or any(map(target.leads_to_patches, _wrapped_by(found))):
        return None
    chain = functions_beneath(inner(found))
    return f"`{chain[0].__globals__.get('__name__')}.{chain[0].__code__.co_name}`" if chain else "other code"


def _wrapped_by(value: Any) -> Iterator[Any]:
    for _ in range(MAX_DECORATORS):
        value = inner(value)
        # Looked up without the object's help first, so that no lazy proxy is woken.
        if "__wrapped__" in namespace(value) or member(type(value), "__wrapped__") is not MISSING:
            value = getattr(value, "__wrapped__", None)
        elif not (value := namespace(value).get("fn")):  # Triton keeps a kernel's function there.
            return
        yield inner(value)
