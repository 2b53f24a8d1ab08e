"""vllm-mlu's patching calls, for files that `mlu-patcher import` has not converted yet."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any

from mlu_patcher.errors import PatchError
from mlu_patcher.runtime.objects import descriptors
from mlu_patcher.runtime.objects.places import MISSING, AttributePlace, is_class, members, namespace
from mlu_patcher.runtime.process import PROCESS
from mlu_patcher.runtime.report.states import Record

__all__ = ["MluHijackObject"]


class MluHijackObject:
    @classmethod
    def apply_hijack(cls, obj: Any, org_func: Any, hijack_func: Any, verify_orig_func_exists: bool = False) -> None:
        """Set `hijack_func` on `obj`, in place of `org_func`: a name, a function or a property."""
        place = AttributePlace(obj, _name_of(org_func, obj))
        original = place.visible()
        if verify_orig_func_exists and original is MISSING:
            raise PatchError(f"`{_target(place)}` does not exist")
        hijack = _Hijack(place, hijack_func, place.own(), descriptors.in_kind_of(original, hijack_func, place))
        place.put(hijack.installed)
        PROCESS.hijacks.append(hijack)
        PROCESS.report()

    @classmethod
    def undo_hijack(cls, obj_: Any = None, hijack_func_: Any = None) -> None:
        """Undo the hijacks on this owner or with this replacement; with neither, all of them."""
        for hijack in PROCESS.hijacks[::-1]:
            if obj_ is not None and obj_ is not hijack.place.owner:
                continue
            if hijack_func_ is None or hijack_func_ is hijack.given:
                hijack.undo()
        PROCESS.report()


@dataclass(eq=False)
class _Hijack:
    place: AttributePlace
    given: Any
    previous: Any
    installed: Any

    def undo(self) -> None:
        position = PROCESS.hijacks.index(self)
        later = [other for other in PROCESS.hijacks[position + 1 :] if other.place.address == self.place.address]
        del PROCESS.hijacks[position]
        if later:
            later[0].previous = self.previous
        else:
            self.place.put(self.previous)

    def record(self) -> Record:
        target = _target(self.place)
        if self.place.own() is self.installed:
            return Record(target, target, "applied", "by MluHijackObject", "compat")
        by_us = any(other.installed is self.place.own() for other in PROCESS.hijacks)
        detail = "overwritten by a later hijack" if by_us else "overwritten by other code"
        return Record(target, target, "displaced", detail, "compat", ignored=by_us)


def _name_of(original: Any, owner: Any) -> str:
    """Look the object up in its owner: its own name may be that of an earlier replacement."""
    if isinstance(original, str):
        return original
    if isinstance(original, ModuleType):
        raise PatchError(f"the original is the module `{original.__name__}`: pass a function in it, or its name")
    function = descriptors.inner(getattr(original, "__func__", original))
    own_name = getattr(function, "__name__", None)
    scope = members(owner) if is_class(owner) else namespace(owner)
    names = [name for name, raw in scope.items() if descriptors.inner(raw) is function]
    if names:
        return str(own_name if own_name in names else names[0])
    if not isinstance(own_name, str):
        raise PatchError(f"cannot tell which attribute of {owner!r} is meant by {original!r}: pass its name")
    return own_name


def _target(place: AttributePlace) -> str:
    owner = place.owner
    if isinstance(owner, ModuleType):
        return f"{owner.__name__}:{place.name}"
    cls = owner if is_class(owner) else type(owner)
    return f"{cls.__module__}:{cls.__qualname__}.{place.name}"
