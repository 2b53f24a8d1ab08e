"""Stand-ins for the packages that `--stub` names. They accept any use, and do nothing."""

import builtins
import dis
import operator
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from importlib import metadata
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from pkgutil import resolve_name
from types import FunctionType, ModuleType
from typing import Any

_VERSION = "999.0.0"
_OPERATORS = ("getitem", "enter", "add", "radd", "sub", "rsub", "mul", "rmul", "truediv", "floordiv", "mod", "and")
_ANSWERS: dict[str, object] = {
    **dict.fromkeys(["contains", "instancecheck", "subclasscheck", "exit"], False),
    **dict.fromkeys(["setitem", "delitem"]),
    "bool": True,
    "int": 1,
    "index": 1,
    "float": 1.0,
    "len": 0,
    "fspath": "stand-in",
    "format": "1",
    "str": "1",
}


def _member(owner: object, name: str) -> Any:
    """Made once, so that it can be compared and set."""
    if name.startswith("__") and name.endswith("__"):
        raise AttributeError(name)
    is_an_error = name.endswith(("Error", "Exception"))  # `except` takes only a real class.
    vars(owner)[name] = type(name, (Exception,), {}) if is_an_error else StandInObject(name)
    return vars(owner)[name]


class StandInObject:
    def __init__(self, name: str) -> None:
        self.__name__ = self.__qualname__ = name
        self.__base: type | None = None

    __getattr__ = _member

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        is_a_decorator = len(arguments) == 1 and isinstance(arguments[0], FunctionType | type)
        return arguments[0] if is_a_decorator else StandInObject(self.__name__)

    def __mro_entries__(self, bases: object) -> tuple[type]:
        """As a base it is a plain class, which no metaclass is at odds with."""
        members = {"__init__": _answer(None), "__init_subclass__": _answer(None), "__getattr__": _member}
        self.__base = self.__base or type(self.__name__, (), members)
        return (self.__base,)

    def __iter__(self) -> Iterator[object]:
        """It has as many items as the caller unpacks, and none for a loop."""
        frame = sys._getframe(1)
        operation, count = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
        return iter([StandInObject(self.__name__)] * count * (operation == dis.opmap["UNPACK_SEQUENCE"]))

    def __get_pydantic_core_schema__(self, *arguments: object) -> dict[str, str]:
        return {"type": "any"}


def _answer(value: object) -> Callable[..., Any]:
    return lambda *arguments, **keywords: value


def _comparison(compare: Callable[[Any, Any], bool]) -> Callable[[object, object], bool]:
    """Beside a number it is 1. It is later than any version."""
    return lambda self, other: compare(1, other if isinstance(other, int | float) else 0)


for _name in ("lt", "le", "gt", "ge"):
    setattr(StandInObject, f"__{_name}__", _comparison(getattr(operator, _name)))
for _name in (*_OPERATORS, "or", "ror"):
    setattr(StandInObject, f"__{_name}__", lambda self, *arguments: self)
for _name, _value in _ANSWERS.items():
    setattr(StandInObject, f"__{_name}__", _answer(_value))


class _StandInModule(ModuleType):
    __getattr__ = _member
    __call__ = StandInObject.__call__


class _StandInDistribution(metadata.Distribution):
    def __init__(self, name: str) -> None:
        self._name = name

    def read_text(self, filename: str) -> str | None:
        return f"Name: {self._name}\nVersion: {_VERSION}\n" if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Path:
        return Path(path)


class StandIns:
    """The finder and loader of these modules, of all below them, and of their distributions."""

    def __init__(self, names: Sequence[str], own: Collection[str]) -> None:
        """A part of a package that is not `own` is exchanged once that has loaded, since it may need the real one."""
        self._later = [name for name in names if "." in name and name.partition(".")[0] not in own]
        self._names = [name for name in names if name not in self._later]
        if any(name.startswith("torch.ops.") for name in names):  # It would look for the real operator.
            self._later.append("torch.library.register_fake")
        self._import = builtins.__import__

    def install(self) -> None:
        sys.meta_path.insert(0, self)
        for package in {name.partition(".")[0] for name in self._later} & sys.modules.keys():
            self.add_to(package)
        if "triton" in self._names:
            builtins.__import__ = self._import_unless_for_torch

    def _import_unless_for_torch(self, name: str, globals: Any = None, *rest: Any, **keywords: Any) -> ModuleType:
        """torch does without Triton, but checks one that it finds."""
        if (
            name.partition(".")[0] == "triton"
            and (globals or {}).get("__name__", "").startswith("torch.")
            and not any(rest[2:])
        ):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return self._import(name, globals, *rest, **keywords)

    def find_spec(self, name: str, path: object = None, target: Any = None) -> ModuleSpec | None:
        is_ours = any(f"{name}.".startswith(f"{one}.") for one in self._names)
        return ModuleSpec(name, self, origin="stand-in", is_package=True) if is_ours else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _StandInModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(__all__=[], __version__=_VERSION, __file__=f"{module.__name__}/__init__.py")

    def find_distributions(self, context: Any) -> Iterator[metadata.Distribution]:
        if context.name and context.name.replace("-", "_") in (one.replace("-", "_") for one in self._names):
            yield _StandInDistribution(context.name)

    def add_to(self, package: str) -> None:
        """Such as `torch.npu`, which a vendor's library adds, or a function that asks the device."""
        for name in (name for name in self._later if name.partition(".")[0] == package):
            self._names.append(name)
            owner, _, member = name.rpartition(".")
            sys.modules[name] = module_from_spec(ModuleSpec(name, self, is_package=True))  # type: ignore[arg-type]
            self.exec_module(sys.modules[name])
            setattr(resolve_name(owner), member, sys.modules[name])
