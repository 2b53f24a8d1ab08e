"""Pydantic compiles a class's defaults and validators into a schema, which must be made again when they change."""

import copy
import dataclasses
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, get_args

from pydantic.fields import FieldInfo

from mlu_patcher.runtime.objects.modules import scopes_of
from mlu_patcher.runtime.objects.places import MISSING, descendants, is_class, member, namespace

_VALIDATOR_TABLES = ("field_validators", "model_validators", "field_serializers", "model_serializers")


def is_undeclared_validator(value: object) -> bool:
    """What `@field_validator` and its like return, until a class collects it."""
    decorators = sys.modules.get("pydantic._internal._decorators")
    return decorators is not None and type(value) is decorators.PydanticDescriptorProxy


def with_default(old: Any, default: Any) -> Any:
    """The new default, within the constraints of the `Field` that held the old one."""
    if not isinstance(old, FieldInfo):
        return default
    given = default if isinstance(default, FieldInfo) else FieldInfo(default=default)
    info = copy.copy(old)
    info.default, info.default_factory = given.default, given.default_factory
    # This is what a rebuild reads.
    attributes = {key: value for key, value in old._attributes_set.items() if key not in ("default", "default_factory")}
    if info.default_factory:
        attributes["default_factory"] = info.default_factory
    else:
        attributes["default"] = info.default
    info._attributes_set = attributes
    return info


def set_default(classes: Iterable[type], name: str, default: object) -> None:
    changed = [cls for cls in classes if name in namespace(cls).get("__pydantic_fields__", ())]
    for cls in changed:
        fields = namespace(cls)["__pydantic_fields__"]
        fields[name] = with_default(fields[name], default)
    _rebuild(changed)


def is_validator(owner: type, name: str) -> bool:
    decorators = namespace(owner).get("__pydantic_decorators__")
    return decorators is not None and any(name in getattr(decorators, kind) for kind in _VALIDATOR_TABLES)


def refresh_validator(owner: type, name: str) -> None:
    """If this attribute is a validator or serializer, make the schemas call what it is now."""
    if member(owner, "__pydantic_decorators__") is MISSING:
        return
    changed = []
    for cls in descendants(owner):
        decorators = namespace(cls).get("__pydantic_decorators__")
        for table in (getattr(decorators, kind, {}) for kind in _VALIDATOR_TABLES):
            if name in table and member(cls, name) is member(owner, name):
                table[name] = dataclasses.replace(table[name], func=getattr(cls, name))
                changed.append(cls)
    _rebuild(changed)


def models_holding(cls: type) -> list[type]:
    """The pydantic classes that have compiled this one into the schema of a field."""
    return _with_enclosing([cls])[1:]


def is_built_by_pydantic(cls: type) -> bool:
    """Whether a model makes its instances itself, from their fields. Otherwise it only checks the type."""
    return any(member(cls, table) is not MISSING for table in ("__dataclass_fields__", "__pydantic_fields__"))


def _with_enclosing(changed: list[type]) -> list[type]:
    """A model holds its own copy of the schemas of the models in its fields."""
    field_types = {model: set(_mentioned(model)) for model in _loaded_models()}
    found = dict.fromkeys(changed)
    waiting = deque(found)
    while waiting:
        cls = waiting.popleft()
        enclosing = [model for model, types in field_types.items() if id(cls) in types and model not in found]
        found.update(dict.fromkeys(enclosing))
        waiting += enclosing
    return list(found)


def _loaded_models() -> Iterator[type]:
    for scope in scopes_of(list(sys.modules)):
        for value in list(scope.values()):
            if is_class(value) and namespace(value).get("__pydantic_fields__"):
                yield value


def _mentioned(model: type) -> Iterator[int]:
    """The ids of the types in a model's annotations, at any depth."""
    waiting = [field.annotation for field in namespace(model)["__pydantic_fields__"].values()]
    while waiting:
        annotation = waiting.pop()
        yield id(annotation)
        waiting += get_args(annotation)


def _rebuild(changed: list[type]) -> None:
    compiled = [cls for cls in changed if "__pydantic_validator__" in namespace(cls)]
    if not compiled:
        return
    from pydantic.dataclasses import rebuild_dataclass

    cls: Any
    for cls in _with_enclosing(compiled):
        options: Any = {"force": True, "raise_errors": False, "_types_namespace": vars(sys.modules[cls.__module__])}
        if dataclasses.is_dataclass(cls):
            rebuild_dataclass(cls, **options)  # type: ignore[arg-type]
        else:
            cls.model_rebuild(**options)
