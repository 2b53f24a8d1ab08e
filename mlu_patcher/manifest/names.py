"""The `module:Qual.name` notation of targets and replacements."""

import json
import re
from dataclasses import dataclass
from functools import cached_property

MAX_NAME_LENGTH = 1000
_ENTRY = re.compile(r"([^\[]*)\[(.*)\]", re.DOTALL)


class Mistake(ValueError):
    """A bad value, with the way to fix it."""

    def __init__(self, message: str, fix: str = "") -> None:
        super().__init__(message)
        self.fix = fix


@dataclass(frozen=True)
class Reference:
    """An object in a module, or with no path the module. One with leading dots is relative to the manifest."""

    module: str
    path: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.module}:{'.'.join(self.path)}" if self.path else self.module


@dataclass(frozen=True)
class Target:
    """An attribute, or with `key` an entry of the mapping that the attribute holds. With no path, a module."""

    module: str
    path: tuple[str, ...]
    key: str | int | Reference | None = None

    def __str__(self) -> str:
        name = str(Reference(self.module, self.path))
        if self.key is None:
            return name
        if isinstance(self.key, str):
            return f"{name}[{json.dumps(self.key, ensure_ascii=False)}]"
        return f"{name}[{self.key}]"

    @cached_property
    def package(self) -> str:
        return self.module.partition(".")[0]

    @property
    def name(self) -> str:
        return self.path[-1] if self.path else self.module

    @property
    def is_module(self) -> bool:
        return not self.path


def mangle(name: str, class_name: str) -> str:
    """The attribute that a private name becomes inside a class."""
    if name.startswith("__") and not name.endswith("__") and class_name.strip("_"):
        return f"_{class_name.lstrip('_')}{name}"
    return name


def parse_reference(text: str, *, relative: bool = True, may_be_module: bool = False) -> Reference:
    """Read `module:Qual.name`, or raise a Mistake. `relative` allows a module with leading dots."""
    if len(text) > MAX_NAME_LENGTH:
        raise Mistake(f"a name can have at most {MAX_NAME_LENGTH} characters")
    module, colon, name = text.strip().partition(":")
    if not colon and not may_be_module:
        raise lacks_colon(text)
    if module.endswith(".py") or "/" in module:
        fix = f"write `{_module_of_file(module, relative=relative)}{colon}{name}`"
        raise Mistake(f"`{module}` is a file, not a module", fix)
    if module.startswith(".") and not relative:
        raise Mistake(f"`{text}` needs the module's full name", "only replacements can start with a dot")
    path = tuple(name.split(".")) if colon else ()
    if not all(part.isidentifier() for part in [*module.lstrip(".").split("."), *path]):
        raise Mistake(f"`{text}` is not a valid name", "write it as `module:Qual.name`")
    return Reference(module, path)


def no_module(name: Reference | Target) -> str:
    """Says that its module is not there. A name with no colon may lack that by mistake."""
    message = f"there is no module `{name.module}`"
    return message if name.path or "." not in name.module.lstrip(".") else f"{message}; {guess_colon(name.module)}"


def no_package(holder: str, module: str) -> str:
    return f"`{holder}` is no package, so it cannot hold a module; {guess_colon(module)}"


def lacks_colon(text: str) -> Mistake:
    return Mistake(f"`{text}` has no colon between the module and the name", guess_colon(text))


def parse_target(text: str, *, may_be_module: bool = False) -> Target:
    """Read `module:Qual.name` or `module:table[key]`, or raise a Mistake."""
    # Text that is too long is left for `parse_reference` to refuse.
    entry = _ENTRY.fullmatch(text.strip()) if len(text) <= MAX_NAME_LENGTH else None
    if entry is None:
        attribute = parse_reference(text, relative=False, may_be_module=may_be_module)
        return Target(attribute.module, attribute.path)
    table = parse_reference(entry[1], relative=False)
    return Target(table.module, table.path, _parse_key(entry[2].strip()))


def _parse_key(text: str) -> str | int | Reference:
    if re.fullmatch(r"'[^'\\]*'", text):
        return text[1:-1]
    if re.fullmatch(r'"(?:[^"\\]|\\.)*"|-?\d+', text):
        key: str | int = json.loads(text)
        return key
    if ":" in text and '"' not in text:
        return parse_reference(text, relative=False)
    raise Mistake(f"`[{text}]` is not a valid key", 'write `["text"]` or `[module:Class]`')


def _module_of_file(file: str, *, relative: bool) -> str:
    dotted = file.removesuffix(".py").lstrip("./").replace("/", ".")
    return f".{dotted}" if relative else dotted


def guess_colon(text: str) -> str:
    """Advice for a dotted name: the colon probably goes before the first class, or else before the last part."""
    parts = text.split(".")
    split = next((i for i, part in enumerate(parts) if part.lstrip("_")[:1].isupper()), len(parts) - 1)
    if not any(parts[:split]):
        return "write it as `module:name`"
    return f"did you mean `{'.'.join(parts[:split])}:{'.'.join(parts[split:])}`?"
