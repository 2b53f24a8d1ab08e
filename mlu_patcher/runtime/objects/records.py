"""Classes whose instances have fields. They compile their defaults, so `setattr` alone changes nothing."""

import copy
import dataclasses
from types import FunctionType, MemberDescriptorType
from typing import Any

from mlu_patcher.manifest.effects import Field, RecordKind
from mlu_patcher.runtime.objects import pydantic_models
from mlu_patcher.runtime.objects.descriptors import functions_beneath
from mlu_patcher.runtime.objects.forwarding import pristine_twins
from mlu_patcher.runtime.objects.places import MISSING, descendants, member, namespace
from mlu_patcher.runtime.objects.shapes import is_generated, signature_of

_MARKS: tuple[tuple[str, RecordKind], ...] = (
    ("__struct_fields__", "msgspec struct"),
    ("__dataclass_fields__", "dataclass"),
    ("__pydantic_fields__", "pydantic model"),
    ("_field_defaults", "named tuple"),
)


def record_kind(cls: type) -> RecordKind | None:
    return next((record for mark, record in _MARKS if member(cls, mark) is not MISSING), None)


def field_of(cls: Any, name: str) -> Field | None:
    """None for a name that is no field, such as a method or a `ClassVar`."""
    record = record_kind(cls)
    if record == "dataclass" and (field := _dataclass_field(cls, name)):
        return Field(record, field.default is not dataclasses.MISSING, _constructor_follows(cls, field))
    if record == "named tuple" and name in cls._fields:
        return Field(record, name in cls._field_defaults, "_field_defaults" in namespace(cls))
    if record == "msgspec struct" and name in cls.__struct_fields__:
        return Field(record, has_plain_default=False)
    if record == "pydantic model" and name in cls.__pydantic_fields__:
        return Field(record, has_plain_default=False)
    if type(member(cls, name)) is MemberDescriptorType:
        return Field("class with slots", has_plain_default=False)
    return None


def default_of(cls: Any, name: str) -> Any:
    return cls._field_defaults[name] if record_kind(cls) == "named tuple" else cls.__dataclass_fields__[name].default


def set_default(cls: Any, name: str, default: object) -> None:
    """For a field that has a plain default, and whose constructor follows it."""
    if record_kind(cls) == "named tuple":
        cls._field_defaults[name] = default
        _set_parameter_default(cls.__new__, name, default)
        return
    old = cls.__dataclass_fields__[name]
    new = copy.copy(old)  # A base class may share the old one.
    new.default = pydantic_models.with_default(old.default, default)
    # A subclass that does not declare the field again has the very same object.
    heirs = [heir for heir in descendants(cls) if namespace(heir).get("__dataclass_fields__", {}).get(name) is old]
    for heir in heirs:
        namespace(heir)["__dataclass_fields__"][name] = new
        for constructor in _generated_constructors(heir):
            _set_parameter_default(constructor, name, default)
    pydantic_models.set_default(heirs, name, default)


def _dataclass_field(cls: Any, name: str) -> Any:
    field = cls.__dataclass_fields__.get(name)
    is_class_variable = field is not None and field._field_type is dataclasses._FIELD_CLASSVAR  # type: ignore[attr-defined]
    return None if is_class_variable else field


def _constructor_follows(cls: type, field: Any) -> bool:
    name = field.name
    if "__dataclass_fields__" not in namespace(cls):
        return False
    if "__pydantic_fields__" in namespace(cls):
        return True
    if any(name in _parameter_names(constructor) for constructor in _generated_constructors(cls)):
        return True
    # Where no constructor takes the name, instances read the class attribute, unless they have slots.
    written = [function for base in cls.__mro__ for function in functions_beneath(namespace(base).get("__init__"))]
    takes_name = any(name in _parameter_names(function) for function in written)
    return not takes_name and type(member(cls, name)) is not MemberDescriptorType


def _generated_constructors(cls: type) -> list[FunctionType]:
    """Also where `__init__` is patched, and the generated code runs beneath that."""
    name = (cls.__module__, f"{cls.__qualname__}.__init__")
    twins = [twin for twin in pristine_twins() if (twin.__module__, twin.__qualname__) == name]
    return list(filter(is_generated, [*functions_beneath(namespace(cls).get("__init__")), *twins]))


def _parameter_names(function: FunctionType) -> list[str]:
    return [parameter.name for parameter in signature_of(function)]


def _set_parameter_default(function: FunctionType, name: str, default: object) -> None:
    if function.__kwdefaults__ and name in function.__kwdefaults__:
        function.__kwdefaults__ = {**function.__kwdefaults__, name: default}
    elif function.__defaults__:
        positional = function.__code__.co_varnames[: function.__code__.co_argcount]
        named = zip(positional[-len(function.__defaults__) :], function.__defaults__, strict=True)
        function.__defaults__ = tuple(default if key == name else old for key, old in named)
