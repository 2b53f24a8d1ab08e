"""The kinds of target other than functions, and the table that chooses a kind. No other code asks which it has."""

import enum
import gc
import sys
from collections.abc import Iterator, Sequence
from types import GenericAlias
from typing import Any
from weakref import WeakSet

from mlu_patcher.manifest import effects
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.problem import Problem
from mlu_patcher.runtime.hook.set_modules import replacement_module_of
from mlu_patcher.runtime.objects.classes import (
    default_of,
    field_of,
    is_built_by_pydantic,
    models_holding,
    names_itself_to_super,
    record_kind,
    set_field_default,
)
from mlu_patcher.runtime.objects.descriptors import has_own_name, is_function, is_plain_data, live_mismatches
from mlu_patcher.runtime.objects.forwarding import new_forwarder
from mlu_patcher.runtime.objects.modules import helpers_of
from mlu_patcher.runtime.objects.places import (
    MISSING,
    EntryPlace,
    LivePlace,
    is_class,
    is_module,
    namespace,
    subclasses,
)
from mlu_patcher.runtime.targets import used_early
from mlu_patcher.runtime.targets.base import Layer, LiveTarget, TargetHost
from mlu_patcher.runtime.targets.functions import CachedFunctionTarget, DeferringTarget, FunctionTarget

_made_by_wraps: WeakSet[type] = WeakSet()


class EntryTarget(DeferringTarget):
    """One entry of a table. Only that entry changes, whatever it holds."""

    place: EntryPlace

    @staticmethod
    def claims(place: LivePlace, original: Any, patch: Patch) -> bool:
        return isinstance(place, EntryPlace)

    def await_patch(self, patch: Patch) -> None:
        if is_function(self.original) and patch.replacement:
            self._put_stand_in()

    def problems(self, patch: Patch, value: Any, beneath: Any) -> Iterator[Problem]:
        return used_early.as_table(self.place.table_place, self.place.name)

    def present(self, layer: Layer) -> None:
        """Show the value as it is. No name leads to an entry, so a copy would pickle no better."""


class AdditionTarget(LiveTarget):
    """A name that a patch adds to a module, class or object."""

    is_known_by_identity = True

    @staticmethod
    def claims(place: LivePlace, original: Any, patch: Patch) -> bool:
        return original is MISSING

    @property
    def can_wait(self) -> bool:
        return type(self._last_put) is PendingAttribute

    def await_patch(self, patch: Patch) -> None:
        if self.place.in_class and self._last_put is MISSING:
            self._put(PendingAttribute(self))

    def problems(self, patch: Patch, value: Any, beneath: Any) -> Iterator[Problem]:
        yield from super().problems(patch, value, beneath)
        if not self.place.in_class or beneath is not MISSING:
            return
        owner, name = self.place.owner, self.place.name
        if name == "__post_init__" and "__dataclass_fields__" in namespace(owner):
            yield effects.ADDED_POST_INIT
        if not is_plain_data(value) or name.startswith("_"):  # Python's rule for what is no member or field.
            return
        if isinstance(owner, enum.EnumMeta):
            yield effects.ADDED_ENUM_MEMBER
        elif record := record_kind(owner):
            yield effects.to_added_value(record, is_field=field_of(owner, name) is not None)


class PendingAttribute:
    """Stands for a class attribute that a patch adds. Its kind is not known until the replacement is loaded."""

    def __init__(self, target: AdditionTarget) -> None:
        self.target = target

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        self.target.host.load_patches()
        if self.target.top is None:
            raise AttributeError(self.target.place.name)
        raw = self.target.top.shown
        return raw.__get__(instance, owner) if hasattr(type(raw), "__get__") else raw


class FieldTarget(LiveTarget):
    """A field of a record, such as a dataclass. What a patch changes is the field's default."""

    @staticmethod
    def claims(place: LivePlace, original: Any, patch: Patch) -> bool:
        return place.in_class and field_of(place.owner, place.name) is not None

    def __init__(self, place: LivePlace, patch: Patch, host: TargetHost) -> None:
        super().__init__(place, patch, host)
        field = field_of(place.owner, place.name)
        assert field is not None
        self._obstacle, self._record = effects.to_new_default(field), field.record
        self._shares_default = "__pydantic_fields__" not in namespace(place.owner)  # Pydantic copies it.
        # With slots, the class attribute is what reads each instance's own value.
        self._class_holds_default = not _governs_instances(self.original)
        self._default = self.original
        if not self._obstacle and not self._class_holds_default:
            self._default = default_of(place.owner, place.name)

    @property
    def pristine(self) -> Any:
        return self._default

    def mismatches(self, patch: Patch, value: Any, beneath: Any) -> list[Problem]:
        return super().mismatches(patch, value, beneath) if self._class_holds_default else []

    def problems(self, patch: Patch, value: Any, beneath: Any) -> Iterator[Problem]:
        if self._obstacle and not _governs_instances(value):
            yield self._obstacle
        elif self._shares_default and type(value).__hash__ is None:  # What a dataclass takes for mutable.
            yield effects.shared_default(self._record)
        yield from used_early.as_value(self.place)
        yield from used_early.as_constructor(self.place)

    def present(self, layer: Layer) -> None:
        """Show the default as it is."""

    def publish(self, layers: Sequence[Layer], *, is_fresh: bool) -> None:
        if not self._obstacle and (layers or self.top):
            default = layers[-1].shown if layers else self._default
            if self._class_holds_default or not _governs_instances(default):
                set_field_default(self.place.owner, self.place.name, default)
        super().publish(layers, is_fresh=is_fresh)

    def is_in_force_in(self, found: Any) -> bool:
        return found is self._last_put

    def _for_the_place(self, layers: Sequence[Layer]) -> Any:
        keeps_accessor = not self._class_holds_default and not self._obstacle
        if keeps_accessor and layers and not _governs_instances(layers[-1].shown):
            return self._unpatched
        return super()._for_the_place(layers)


def _governs_instances(raw: object) -> bool:
    """Whether every instance's value goes through it, as through a slot or a property."""
    return hasattr(type(raw), "__set__")


class ClassTarget(LiveTarget):
    """A class. References to it are exchanged, but it cannot take its subclasses and instances with it."""

    is_known_by_identity = True

    @staticmethod
    def claims(place: LivePlace, original: Any, patch: Patch) -> bool:
        return is_class(original) and place.in_module

    def problems(self, patch: Patch, value: Any, beneath: Any) -> Iterator[Problem]:
        if not is_class(beneath) or value is beneath or patch.scope == "module":
            return
        if _left_behind(beneath, value, patch):
            gc.collect()  # A class from an import that failed lingers until it is collected.
        if children := _left_behind(beneath, value, patch):
            yield effects.subclassed_by(list(map(_full_name, children)))
        is_built, is_base = is_built_by_pydantic(beneath), beneath in getattr(value, "__mro__", ())
        if (is_built or not is_base) and (models := models_holding(beneath)):
            yield effects.compiled_into(list(map(_full_name, models)), builds_it=is_built)
        if is_base and names_itself_to_super(beneath):
            yield effects.names_itself_to_super(beneath.__name__)

    def present(self, layer: Layer) -> None:
        super().present(layer)
        self.host.sweeper.hidden[id(self.original)] = self.original  # It lives on as a base.
        made = layer.raw
        if is_class(made) and layer.is_made_for_patch and made is not layer.beneath and not has_own_name(made):
            # The target's is the only name that leads to it, and pickle needs one.
            made.__module__, made.__qualname__ = self.name.module, ".".join(self.name.path)
            layer.is_exclusive = True
            _made_by_wraps.add(made)


def _left_behind(old: type, new: object, patch: Patch) -> list[type]:
    """The subclasses that would keep the old class as their base, unless their author meant them to."""
    kept = getattr(new, "__mro__", ())
    children = [child for child in subclasses(old) if child not in kept and child not in _made_by_wraps]
    children = [child for child in children if child.__module__ in sys.modules]
    replacement_module = replacement_module_of(patch)
    deliberate = helpers_of(replacement_module) if replacement_module and children else []
    return [child for child in children if child.__module__ not in deliberate]


def _full_name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


class OperatorTarget(LiveTarget):
    """An operator made by `torch.library.custom_op`.

    Callers reach it through `torch.ops` as well as by name, so the operator stays and its kernels change.
    It keeps its schema and its fake and backward functions, and `torch.compile` still does not look into it.
    """

    @staticmethod
    def claims(place: LivePlace, original: Any, patch: Patch) -> bool:
        custom_ops = sys.modules.get("torch._library.custom_ops")
        return custom_ops is not None and type(original) is custom_ops.CustomOpDef and patch.scope == "everywhere"

    def __init__(self, place: LivePlace, patch: Patch, host: TargetHost) -> None:
        super().__init__(place, patch, host)
        self._kernels: dict[str | None, Any] = self.original._backend_fns  # Looked up on every call, by device.
        self._upstream_kernels = dict(self._kernels)
        self._our_kernels = dict(self._kernels)
        forwarder = new_forwarder(self.original._init_fn)
        forwarder.aim(self._call_upstream, looks_like=self.original._init_fn)
        self._pristine = forwarder.function

    @property
    def pristine(self) -> Any:
        return self._pristine

    def mismatches(self, patch: Patch, value: Any, beneath: Any) -> list[Problem]:
        return live_mismatches(self.original, value, in_class=False, is_wrapper=patch.action.decorates)

    def present(self, layer: Layer) -> None:
        """The name goes on leading to the operator."""

    def saved_forms(self, beneath: Any) -> list[tuple[Any, Any]]:
        overload = self.original._opoverload
        return [(form, beneath) for form in (self.original, overload, overload.overloadpacket)]

    def is_copy_of_it(self, value: object) -> bool:
        return value is self.original

    def publish(self, layers: Sequence[Layer], *, is_fresh: bool) -> None:
        super().publish(layers, is_fresh=is_fresh)
        self._our_kernels = dict(self._upstream_kernels)
        if self.top_everywhere:
            kernel = sys.modules["torch"]._disable_dynamo(self.top_everywhere.shown)
            self._our_kernels = dict.fromkeys(self._upstream_kernels, kernel)
        self._kernels.update(self._our_kernels)

    def is_in_force_in(self, found: Any) -> bool:
        return found is self._last_put and self._kernels == self._our_kernels

    def _for_the_place(self, layers: Sequence[Layer]) -> Any:
        return layers[-1].shown if layers and layers[-1].patch.scope == "module" else self._unpatched

    def _follow(self, previous: Layer | None, *, is_fresh: bool) -> None:
        """Do nothing, since every copy is still the operator."""

    def _call_upstream(self, /, *args: Any, **kwargs: Any) -> Any:
        devices = (argument.device.type for argument in (*args, *kwargs.values()) if hasattr(argument, "device"))
        default = self._upstream_kernels.get(None, self.original._init_fn)
        return self._upstream_kernels.get(next(devices, None), default)(*args, **kwargs)


class CallableTarget(LiveTarget):
    """Something to call that is no Python function: a kernel, a partial, a builtin.

    It cannot be made to forward, so the references to it are looked for and exchanged.
    """

    is_known_by_identity = True

    @staticmethod
    def claims(place: LivePlace, original: Any, patch: Patch) -> bool:
        return callable(original) and place.in_module and not _is_type_alias(original)


def _is_type_alias(value: object) -> bool:
    """Whether it is like `Literal["auto"]`, which can be called, and is one object among all that are equal."""
    return type(value) is GenericAlias or type(value).__module__ in ("typing", "typing_extensions")


class ValueTarget(LiveTarget):
    """A variable or attribute that holds data: a number, a table, a type alias."""

    @staticmethod
    def claims(place: LivePlace, original: Any, patch: Patch) -> bool:
        return True

    def problems(self, patch: Patch, value: Any, beneath: Any) -> Iterator[Problem]:
        yield from super().problems(patch, value, beneath)
        if isinstance(self.place.owner, enum.EnumMeta) and self.place.name in self.place.owner.__members__:
            yield effects.REPLACED_ENUM_MEMBER
        elif self._is_submodule():
            yield effects.replaced_submodule(self.original.__name__)
        elif value is not beneath:
            yield from used_early.as_value(self.place)
        elif patch.action.decorates:  # It has changed the value in place.
            yield from self.problems_of_call()

    def problems_of_call(self) -> Iterator[Problem]:
        return used_early.as_table(self.place)

    def _is_submodule(self) -> bool:
        if not (self.place.in_module and is_module(self.original)):
            return False
        return bool(self.original.__name__ == f"{self.place.owner.__name__}.{self.place.name}")


# Choosing a kind


# The first that claims a place gets it. The last claims any.
KINDS: tuple[type[LiveTarget], ...] = (
    EntryTarget,
    AdditionTarget,
    FieldTarget,
    CachedFunctionTarget,
    FunctionTarget,
    ClassTarget,
    OperatorTarget,
    CallableTarget,
    ValueTarget,
)


def kind_of(place: LivePlace, patch: Patch) -> type[LiveTarget]:
    original = place.visible()
    return next(kind for kind in KINDS if kind.claims(place, original, patch))
