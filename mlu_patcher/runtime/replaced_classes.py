"""What a replaced class cannot take with it."""

import dis
import gc
import sys
from itertools import pairwise

from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime import fields, kinds
from mlu_patcher.runtime.loading import home_module
from mlu_patcher.runtime.places import namespace, subclasses


def why_not_replaceable(old: type, new: object, patch: Patch) -> str | None:
    if _left_behind(old, new, patch):
        gc.collect()  # A class from an import that failed lingers until it is collected.
    if children := _left_behind(old, new, patch):
        return f"the class was already subclassed by {_listed(children)}"
    if configs := fields.configs_holding(old):
        return f"pydantic has already compiled the class into {_listed(configs)}"
    if old in getattr(new, "__mro__", ()) and _names_itself_to_super(old):
        return f"the class calls `super({old.__name__}, ...)`, which would then call itself"
    return None


def _left_behind(old: type, new: object, patch: Patch) -> list[type]:
    """The subclasses that would keep the old class as their base, unless their author meant them to."""
    deliberate = getattr(home_module(patch), "__name__", None)
    return [
        child
        for child in subclasses(old)
        if child not in getattr(new, "__mro__", ()) and child.__module__ != deliberate
        if child.__module__ in sys.modules
    ]


def _names_itself_to_super(cls: type) -> bool:
    codes = (f.__code__ for raw in namespace(cls).values() for f in kinds.functions_beneath(kinds.inner(raw)))
    return any(
        (first.argval, second.argval) == ("super", cls.__name__)
        for code in codes
        if "super" in code.co_names
        for first, second in pairwise(dis.get_instructions(code))
    )


def _listed(classes: list[type]) -> str:
    return ", ".join(f"`{cls.__module__}:{cls.__qualname__}`" for cls in classes[:5])
