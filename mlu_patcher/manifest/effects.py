"""The ways in which setting a name does less, or more, than it seems to.

`check` gathers the facts from source and the runtime from live objects. What follows from them, and
whether it stops the patch, is decided here for both.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from mlu_patcher.problem import Problem

_MOST_NAMED = 5
_PATCH_METHODS = "patch its methods instead, or say `scope: module`"
_WRAP_CONSTRUCTION = "wrap the code that makes the instances"


def _refusal(message: str, advice: str) -> Problem:
    return Problem("stale-reference", message, advice)


def _needs_an_edit(message: str, code: str = "stale-reference", other_advice: str = "") -> Problem:
    return Problem(code, message, other_advice, needs_an_edit=True)


def _no_effect(message: str, advice: str) -> Problem:
    return Problem("no-effect", message, advice)


# Fields

RecordKind = Literal["dataclass", "named tuple", "msgspec struct", "pydantic model", "class with slots"]


class Field(NamedTuple):
    """A name that each instance of a record has a value for."""

    record: RecordKind
    has_plain_default: bool
    # False where the constructor is inherited or written by hand, and so keeps a default of its own.
    constructor_follows: bool = True


def to_new_default(field: Field) -> Problem | None:
    if field.record == "msgspec struct":
        return _needs_an_edit("msgspec fixes a field's default when it makes the class")
    if not field.has_plain_default:
        return _needs_an_edit(f"this field of a {field.record} has no plain default to change")
    if not field.constructor_follows:
        message = "the constructor of this class would not take the field's new default"
        return _refusal(message, "patch or edit the class that declares the field, or wrap `__init__`")
    return None


def shared_default(record: RecordKind) -> Problem:
    return _needs_an_edit(f"every instance of the {record} would share the new default, which can be changed")


def to_added_value(record: RecordKind, *, is_field: bool) -> Problem:
    if is_field:
        return _no_effect(f"the {record} has a field of this name, which hides the value", _WRAP_CONSTRUCTION)
    message = f"the value is a class attribute and no field, so the {record} does not take it as an argument"
    return _needs_an_edit(message, "no-effect", "say `ignore: [no-effect]` if a constant is what you want")


ADDED_ENUM_MEMBER = _needs_an_edit("an enum's members are fixed when it is made, so the value would not be one")
REPLACED_ENUM_MEMBER = _needs_an_edit("an enum's members cannot be reassigned")
ADDED_POST_INIT = _needs_an_edit("the dataclass is made without `__post_init__`, so it never calls one")
NEW_VALIDATOR = _refusal(
    "pydantic only collects validators when a class is made",
    "drop the decorator to patch an existing one, or `append` it with `edits`",
)

# Classes


def subclassed_by(children: Sequence[str]) -> Problem:
    return _refusal(f"the class is already subclassed by {_listed(children)}", _PATCH_METHODS)


def compiled_into(models: Sequence[str], *, builds_it: bool) -> Problem:
    """`builds_it`: they make its instances from fields, and do not merely check a value's type."""
    message = f"pydantic has already compiled the class into {_listed(models)}"
    return _refusal(message, _PATCH_METHODS) if builds_it else _no_effect(message, "patch those classes too")


def instantiated_in(holder: str) -> Problem:
    return _refusal(f"`{holder}` already holds an instance of the old class", _PATCH_METHODS)


def names_itself_to_super(name: str) -> Problem:
    return _refusal(f"the class calls `super({name}, ...)`, which would then call itself", _PATCH_METHODS)


def held_for_good(holder: str, why: str) -> Problem:
    return _refusal(f"`{holder}` holds the old object and cannot be changed ({why})", "say `scope: module`")


# Methods that are written outside their class


def bare_super(class_name: str) -> Problem:
    message = f"`super()` with no arguments fails in a function that is not written inside `{class_name}`"
    return Problem("kind-mismatch", message, f"write `super({class_name}, self)`")


def bypassed_mixin(subclass: str, mixin: str) -> Problem:
    message = f"a static method is not told its class, so for `{subclass}` the original would not be `{mixin}`'s"
    return _no_effect(message, "wrap it in each class that defines it")


def private_name(written: str, mangled: str) -> Problem:
    message = f"outside its class, `{written}` does not mean the class's private name"
    return Problem("kind-mismatch", message, f"write `{mangled}`")


# Values and modules


def used_early(name: str, where: str) -> Problem:
    message = f"`{name}` is used at {where} while its module is imported, which is before any patch can change it"
    return _needs_an_edit(message, "no-effect")


def used_meanwhile(name: str, where: str) -> Problem:
    message = f"`{name}` was used at {where} while the patch waited for the modules that its code imports"
    return _no_effect(message, "import less of vLLM there, or use `edits`")


def original_kept_in(holder: str) -> Problem:
    message = (
        f"`{holder}` keeps the original where it cannot be exchanged, so the old function cannot forward, "
        "and references to it outside modules and their tables would miss the patch"
    )
    return _no_effect(message, "use `action: wrap`, which is handed the original")


def hidden_edit(name: str, by: str) -> Problem:
    message = f"an edit changes `{name}`, which `{by}` replaces"
    return _no_effect(
        message, "make that change in the replacement, or say `ignore: [no-effect]` if it calls the original"
    )


def replaced_submodule(module: str) -> Problem:
    return _no_effect(f"`import` statements still find the module `{module}`", "patch the names in it instead")


def borrowed_from(package: str) -> Problem:
    message = f"the target is only imported from `{package}`, so the patch changes it for the whole process"
    advice = "name it in its own package if that is meant; `scope: module` changes one module's name for it"
    return Problem("re-exported", message, advice, refuses=False)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f"`{name}`" for name in names[:_MOST_NAMED])
