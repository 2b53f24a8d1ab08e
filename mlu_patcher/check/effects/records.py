"""Fields of records and members of enums, which are fixed when their class is made."""

import ast
import enum
from collections.abc import Iterator

from mlu_patcher.check.effects.as_edit import with_edit
from mlu_patcher.check.effects.facts import PatchFacts, as_finding
from mlu_patcher.check.findings import Finding
from mlu_patcher.manifest import effects
from mlu_patcher.manifest.effects import Field, Objection, RecordKind
from mlu_patcher.source.read.code import statement_of
from mlu_patcher.source.read.outline import Definition, Scope
from mlu_patcher.source.read.resolver import Resolver
from mlu_patcher.source.read.symbols import Symbol, shape_of
from mlu_patcher.syntax import last_name

_MUTABLE_DISPLAYS = ast.List | ast.Dict | ast.Set | ast.ListComp | ast.DictComp | ast.SetComp
_RECORD_BASES: dict[str, RecordKind] = {
    "Struct": "msgspec struct",
    "NamedTuple": "named tuple",
    "BaseModel": "pydantic model",
    "BaseSettings": "pydantic model",
}


def findings(facts: PatchFacts) -> Iterator[Finding]:
    if not facts.is_in_class or not facts.patch.action.installs:
        return
    creates = facts.patch.action.creates_target
    objection = _to_addition(facts) if creates and facts.target is None else _to_change(facts)
    if objection is None:
        return
    is_computed = facts.replacement is not None and bool(facts.replacement.definition.refers)
    resolver = facts.workspace.resolver
    needs_factory = record_kind(facts.owner, resolver) == "dataclass" and _offers_mutable(facts)
    is_field = not _is_enum(facts.owner, resolver)
    finding = with_edit(as_finding(objection), facts, is_field=is_field, needs_factory=needs_factory)
    yield (
        finding.as_warning(", unless the replacement is a descriptor") if is_computed and objection.refuses else finding
    )


def record_kind(cls: Symbol, resolver: Resolver) -> RecordKind | None:
    ancestors = resolver.classes.ancestors(cls)
    for ancestor in ancestors:
        if ancestor.symbol is None and last_name(ancestor.name) in _RECORD_BASES:
            return _RECORD_BASES[last_name(ancestor.name)]
    return "dataclass" if any(map(resolver.classes.is_dataclass, resolver.classes.source_ancestors(cls))) else None


def is_validated(cls: Symbol, resolver: Resolver) -> bool:
    """Whether pydantic compiles it. vLLM's own decorator for configs is pydantic's underneath."""
    if record_kind(cls, resolver) == "pydantic model":
        return True
    return resolver.classes.is_dataclass(cls) and "dataclasses:dataclass" not in cls.definition.decorators


def _to_addition(facts: PatchFacts) -> Objection | None:
    resolver, owner, name = facts.workspace.resolver, facts.owner, facts.patch.target.name
    if name == "__post_init__" and resolver.classes.is_dataclass(owner):
        return effects.ADDED_POST_INIT
    if name.startswith("_") or not _offers_data(facts):
        return None
    if _is_enum(owner, resolver):
        return effects.ADDED_ENUM_MEMBER
    record = record_kind(owner, resolver)
    return effects.to_added_value(record, is_field=_declaration(owner, name, resolver) is not None) if record else None


def _to_change(facts: PatchFacts) -> Objection | None:
    resolver, owner, name = facts.workspace.resolver, facts.owner, facts.patch.target.name
    if facts.target is None or facts.target.kind != "value":
        return None
    if _is_enum(owner, resolver) and not name.startswith("_"):
        return effects.REPLACED_ENUM_MEMBER
    field = _field(owner, name, resolver)
    is_property = facts.replacement is not None and shape_of(facts.replacement.definition).binding == "property"
    if field is None or is_property:
        return None
    is_shared = _offers_mutable(facts) and not is_validated(owner, resolver)  # Pydantic copies it for each instance.
    return effects.to_new_default(field) or (effects.shared_default(field.record) if is_shared else None)


def _offers_mutable(facts: PatchFacts) -> bool:
    if facts.replacement is None:
        return isinstance(facts.patch.value, list | dict)
    statement = statement_of(facts.workspace.resolver.lines_of(facts.replacement))
    return isinstance(statement, ast.Assign | ast.AnnAssign) and isinstance(statement.value, _MUTABLE_DISPLAYS)


def _offers_data(facts: PatchFacts) -> bool:
    return facts.patch.replacement is None or (facts.replacement is not None and facts.replacement.kind == "value")


def _is_enum(cls: Symbol, resolver: Resolver) -> bool:
    return any(ancestor.standard is enum.Enum for ancestor in resolver.classes.ancestors(cls))


def _declaration(cls: Symbol, name: str, resolver: Resolver) -> tuple[Symbol, Definition] | None:
    """The nearest record that declares the field, and how."""
    for holder in resolver.classes.source_ancestors(cls):
        declared = [one for one in Scope(holder.definition.members).get(name) if "field" in one.flags]
        is_record = record_kind(holder, resolver) not in (None, "dataclass") or resolver.classes.is_dataclass(holder)
        if declared and is_record:
            return holder, declared[0]
    return None


def _field(cls: Symbol, name: str, resolver: Resolver) -> Field | None:
    record, declared = record_kind(cls, resolver), _declaration(cls, name, resolver)
    if record is None or declared is None:
        slots = [
            one
            for base in resolver.classes.source_ancestors(cls)
            for one in Scope(base.definition.members).get("__slots__")
        ]
        is_slot = any(name in (one.items or ()) for one in slots)
        return Field("class with slots", has_plain_default=False) if is_slot else None
    holder, definition = declared
    has_default = definition.kind != "annotation" and "no default" not in definition.flags
    if record == "named tuple":
        return Field(record, has_default, constructor_follows=str(holder) == str(cls))
    return Field(record, has_default, _constructor_follows(cls, holder._replace(definition=definition), resolver))


def _constructor_follows(cls: Symbol, field: Symbol, resolver: Resolver) -> bool:
    if not resolver.classes.is_dataclass(cls):
        return False
    if is_validated(cls, resolver):
        return True
    name, options = field.definition.name, cls.definition.flags
    is_written = "__init__" in Scope(cls.definition.members).names or "init=False" in options
    if not is_written and "init=False" not in "".join(resolver.lines_of(field)):
        return True
    # Where no constructor takes the name, instances read the class attribute, unless they have slots.
    constructors = [
        one for base in resolver.classes.source_ancestors(cls) for one in Scope(base.definition.members).get("__init__")
    ]
    takes_name = any(parameter.name == name for one in constructors for parameter in one.signature)
    return not takes_name and "slots=True" not in options
