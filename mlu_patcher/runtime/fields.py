"""Dataclasses and pydantic compile a class's defaults and validators, so `setattr` alone changes nothing."""

import copy
import dataclasses
import sys
from collections.abc import Iterator
from typing import Any, get_args

from mlu_patcher.runtime import kinds
from mlu_patcher.runtime.copies import module_scopes
from mlu_patcher.runtime.places import MISSING, Attribute, Place, descendants, is_class, namespace

_FIELD_TABLES = ("__dataclass_fields__", "__pydantic_fields__")
_VALIDATOR_TABLES = ("field_validators", "model_validators", "field_serializers", "model_serializers")


def why_unreachable(place: Place, *, is_new: bool, value: object) -> str | None:
    if not place.in_class:
        return None
    if type(value).__name__ == "PydanticDescriptorProxy":
        return "pydantic only collects validators when a class is made: drop the decorator to patch an existing one"
    if is_new and place.name == "__post_init__" and "__dataclass_fields__" in namespace(place.owner):
        return "the dataclass was made without `__post_init__`, so it never calls one: wrap `__init__`"
    return None


def refresh(place: Place, *, validator_forwards: bool) -> None:
    """Bring what was compiled from this class attribute up to date."""
    if not place.in_class or not _has_fields(place.owner):
        return
    raw = place.visible()
    stale = []
    for cls in descendants(place.owner):
        if Attribute(cls, place.name).visible() is raw:
            changed = _set_default(cls, place.name, raw)
            if changed or (not validator_forwards and _set_validator(cls, place.name)):
                stale.append(cls)
    if stale := [cls for cls in stale if "__pydantic_validator__" in namespace(cls)]:
        for cls in _with_enclosing(stale):
            _rebuild(cls)


def configs_holding(cls: type) -> list[type]:
    """The pydantic classes that would go on building instances of this one for their fields."""
    return _with_enclosing([cls])[1:] if _has_fields(cls) else []


def _has_fields(cls: type) -> bool:
    return any(Attribute(cls, name).visible() is not MISSING for name in _FIELD_TABLES)


def _set_default(cls: Any, name: str, default: object) -> bool:
    own = namespace(cls)
    field = own.get("__dataclass_fields__", {}).get(name)
    if field is None or field.default is dataclasses.MISSING:
        return False
    field = own["__dataclass_fields__"][name] = copy.copy(field)  # The base class shares the old one.
    field.default = _with_default(field.default, default)
    if name in own.get("__pydantic_fields__", {}):
        own["__pydantic_fields__"][name] = _with_default(own["__pydantic_fields__"][name], default)
    for init in kinds.functions_beneath(own.get("__init__")):
        positional, defaults = init.__code__.co_varnames[: init.__code__.co_argcount], init.__defaults__ or ()
        if not init.__code__.co_filename.startswith("<"):
            continue
        if name in (init.__kwdefaults__ or {}):
            init.__kwdefaults__ = {**(init.__kwdefaults__ or {}), name: default}
        elif name in positional:
            named = zip(positional[len(positional) - len(defaults) :], defaults, strict=True)
            init.__defaults__ = tuple(default if key == name else old for key, old in named)
    return True


def _with_default(old: Any, default: Any) -> Any:
    """Keep the constraints of a pydantic `Field`."""
    if type(old).__name__ != "FieldInfo":
        return default
    info = copy.copy(old)
    info.default = default.default if type(default) is type(old) else default
    info.default_factory = default.default_factory if type(default) is type(old) else None
    # What a rebuild reads.
    given = {"default_factory": info.default_factory} if info.default_factory else {"default": info.default}
    info._attributes_set = {k: v for k, v in old._attributes_set.items() if not k.startswith("default")} | given
    return info


def _set_validator(cls: type, name: str) -> bool:
    decorators = namespace(cls).get("__pydantic_decorators__")
    tables = [table for kind in _VALIDATOR_TABLES if name in (table := getattr(decorators, kind, {}))]
    for table in tables:
        table[name] = dataclasses.replace(table[name], func=getattr(cls, name))
    return bool(tables)


def _with_enclosing(changed: list[type]) -> list[type]:
    """A config holds its own copy of the schemas of the configs in its fields."""
    models = {
        value: set(_mentioned([field.annotation for field in namespace(value)["__pydantic_fields__"].values()]))
        for scope in module_scopes()
        for value in list(scope.values())
        if is_class(value) and namespace(value).get("__pydantic_fields__")
    }
    for cls in changed:
        changed += [model for model, mentioned in models.items() if id(cls) in mentioned and model not in changed]
    return changed


def _mentioned(annotations: Any) -> Iterator[int]:
    for annotation in annotations:
        yield id(annotation)
        yield from _mentioned(get_args(annotation))


def _rebuild(cls: Any) -> None:
    from pydantic.dataclasses import rebuild_dataclass

    options: Any = {
        "force": True,
        "raise_errors": False,
        "_types_namespace": vars(sys.modules[cls.__module__]),
    }
    if dataclasses.is_dataclass(cls):
        rebuild_dataclass(cls, **options)  # type: ignore[arg-type]
    else:
        cls.model_rebuild(**options)
