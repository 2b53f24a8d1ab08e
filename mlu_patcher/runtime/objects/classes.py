"""What `setattr` on a class does not cover: `super()`, private names, field defaults and pydantic's schemas."""

import copy
import dataclasses
import dis
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import pairwise
from types import FunctionType, MemberDescriptorType, MethodDescriptorType, WrapperDescriptorType
from typing import Any, get_args

from pydantic.fields import FieldInfo

from mlu_patcher.manifest import effects
from mlu_patcher.manifest.effects import Field, RecordKind
from mlu_patcher.manifest.names import mangle
from mlu_patcher.problem import Problem
from mlu_patcher.pycode.syntax import nested_code
from mlu_patcher.runtime.objects.descriptors import (
    binding_of,
    functions_beneath,
    inner,
    is_generated,
    signature_of,
    with_function,
)
from mlu_patcher.runtime.objects.forwarding import new_forwarder, pristine_twins
from mlu_patcher.runtime.objects.modules import scopes_of
from mlu_patcher.runtime.objects.places import MISSING, LivePlace, descendants, is_class, member, members, namespace

_MARKS: tuple[tuple[str, RecordKind], ...] = (
    ("__struct_fields__", "msgspec struct"),
    ("__dataclass_fields__", "dataclass"),
    ("__pydantic_fields__", "pydantic model"),
    ("_field_defaults", "named tuple"),
)

_VALIDATOR_TABLES = ("field_validators", "model_validators", "field_serializers", "model_serializers")


# Methods: inheriting them, and writing them outside their class


def is_builtin_method(raw: object) -> bool:
    return type(raw) is WrapperDescriptorType or type(raw) is MethodDescriptorType


def next_in_order(inherited: Any, place: LivePlace) -> Any:
    """A method that calls whatever the class would inherit, as `super()` does.

    That need not be `inherited`: a subclass can have a mixin between this class and the base.
    """
    owner, name, binding, function = place.owner, place.name, binding_of(inherited), inner(inherited)
    if binding == "staticmethod":  # It is not told which class it was called on. See `bypassed_mixins`.
        return inherited

    is_of_class = issubclass if binding == "classmethod" else isinstance

    def call_next(*args: Any, **kwargs: Any) -> Any:
        if not args or not is_of_class(args[0], owner):
            return function(*args, **kwargs)
        return getattr(super(owner, args[0]), name)(*args[1:], **kwargs)

    def get_next(instance: Any) -> Any:
        # torch.compile cannot read a property through `super()`.
        order = type(instance).__mro__
        for base in order[order.index(owner) + 1 :] if isinstance(instance, owner) else ():
            if name in base.__dict__:
                getter = getattr(base.__dict__[name], "fget", None)
                return getattr(super(owner, instance), name) if getter is None else getter(instance)
        return function(instance)

    forwarder = new_forwarder(function)
    forwarder.aim(get_next if binding in ("property", "cached_property") else call_next, looks_like=function)
    return with_function(inherited, forwarder.function, place)


def bypassed_mixins(place: LivePlace) -> Iterator[Problem]:
    """The mixins that a `wrap` of an inherited static method would skip, as its original is the same for all."""
    for cls in descendants(place.owner):
        later = cls.__mro__[cls.__mro__.index(place.owner) + 1 :]
        holder = next((base for base in later if place.name in namespace(base)), None)
        if holder and holder not in place.owner.__mro__:
            yield effects.bypassed_mixin(cls.__qualname__, holder.__qualname__)


def problems_outside_class(function: FunctionType, owner: type) -> Iterator[Problem]:
    """What only works in a function that the compiler saw inside `owner`."""
    code = function.__code__
    if "super" in code.co_names and not _belongs_to(function, owner) and _calls_bare_super(function):
        yield effects.bare_super(owner.__name__)
    private = [name for name in code.co_names if mangle(name, owner.__name__) != name]
    if private:
        known = _names_known_to(owner)
        for name in private:
            spellings = [mangle(name, base.__name__) for base in owner.__mro__]
            if name not in function.__globals__ and (meant := next(filter(known.__contains__, spellings), None)):
                yield effects.private_name(name, meant)


def names_itself_to_super(cls: type) -> bool:
    """Whether a method says `super(Name, ...)`, which looks the name up each time that it runs."""
    return any(cls.__name__ in _first_arguments_of_super(function) for function in _methods_of(cls))


def _belongs_to(function: FunctionType, owner: type) -> bool:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    return "__class__" in cells and cells["__class__"].cell_contents in owner.__mro__


def _calls_bare_super(function: FunctionType) -> bool:
    return any(argument in (None, "__class__") for argument in _first_arguments_of_super(function))


def _first_arguments_of_super(function: FunctionType) -> Iterator[object]:
    """The first argument of each `super` call.

    None for a call with no arguments. From Python 3.12 the compiler fills those in, inside a class.
    """
    if "super" not in function.__code__.co_names:
        return
    steps = [step for step in dis.get_instructions(function) if step.opname not in ("EXTENDED_ARG", "PRECALL")]
    for step, following in pairwise(steps):
        if step.opname == "LOAD_GLOBAL" and step.argval == "super":
            yield None if following.opname.startswith("CALL") else following.argval


def _methods_of(cls: type) -> Iterator[FunctionType]:
    for raw in namespace(cls).values():
        yield from functions_beneath(inner(raw))


def _names_known_to(cls: type) -> set[str]:
    """Its attributes, and those that its methods set on instances."""
    functions = [function for base in cls.__mro__ for function in _methods_of(base)]
    parts = [part for function in functions for part in nested_code(function.__code__)]
    return {*members(cls), *(name for part in parts for name in part.co_names)}


# Classes whose instances have fields. They compile their defaults, so `setattr` alone changes nothing.


def record_kind(cls: type) -> RecordKind | None:
    return next((record for mark, record in _MARKS if member(cls, mark) is not MISSING), None)


def field_of(cls: Any, name: str) -> Field | None:
    """The class's field of this name. None for a name that is no field, such as a method or a `ClassVar`."""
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


def set_field_default(cls: Any, name: str, default: object) -> None:
    """Change the default of a field that has a plain one, and whose constructor follows it."""
    if record_kind(cls) == "named tuple":
        cls._field_defaults[name] = default
        _set_parameter_default(cls.__new__, name, default)
        return
    old = cls.__dataclass_fields__[name]
    new = copy.copy(old)  # A base class may share the old one.
    new.default = _with_pydantic_default(old.default, default)
    # A subclass that does not declare the field again has the very same object.
    sharing = [
        subclass
        for subclass in descendants(cls)
        if namespace(subclass).get("__dataclass_fields__", {}).get(name) is old
    ]
    for subclass in sharing:
        namespace(subclass)["__dataclass_fields__"][name] = new
        for constructor in _generated_constructors(subclass):
            _set_parameter_default(constructor, name, default)
    _set_pydantic_default(sharing, name, default)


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
    """The `__init__` functions that were generated for the class, also those that run beneath a patch."""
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


# Pydantic compiles a class's defaults and validators into a schema, which must be made again when they change.


def is_undeclared_validator(value: object) -> bool:
    """Whether this is what `@field_validator` and its like return, until a class collects it."""
    decorators = sys.modules.get("pydantic._internal._decorators")
    return decorators is not None and type(value) is decorators.PydanticDescriptorProxy


def _with_pydantic_default(old: Any, default: Any) -> Any:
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


def _set_pydantic_default(classes: Iterable[type], name: str, default: object) -> None:
    changed = [cls for cls in classes if name in namespace(cls).get("__pydantic_fields__", ())]
    for cls in changed:
        fields = namespace(cls)["__pydantic_fields__"]
        fields[name] = _with_pydantic_default(fields[name], default)
    _rebuild_schemas(changed)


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
    _rebuild_schemas(changed)


def models_holding(cls: type) -> list[type]:
    """The pydantic classes that have compiled this one into the schema of a field."""
    return _with_enclosing([cls])[1:]


def is_built_by_pydantic(cls: type) -> bool:
    """Whether a model makes its instances itself, from their fields. Otherwise it only checks the type."""
    return any(member(cls, table) is not MISSING for table in ("__dataclass_fields__", "__pydantic_fields__"))


def _with_enclosing(changed: list[type]) -> list[type]:
    """These models and those that have them in a field, since each holds its own copy of their schemas."""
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


def _rebuild_schemas(changed: list[type]) -> None:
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
