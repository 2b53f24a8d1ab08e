"""Fields of records and members of enums, which are fixed when their class is made, and the edit to write instead."""

import ast
import enum
import json
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from mlu_patcher.analysis.code import code_lines, statement_of
from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.analysis.names.symbols import Definition, Scope, Symbol, shape_of
from mlu_patcher.analysis.release import Release
from mlu_patcher.check.findings import Finding
from mlu_patcher.manifest import effects
from mlu_patcher.manifest.codes import Severity
from mlu_patcher.manifest.effects import Field, RecordKind
from mlu_patcher.manifest.names import Reference, Target
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.problem import Problem
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.shapes import Shapes
from mlu_patcher.pycode.syntax import last_name

_LONGEST_FIND = 120
_FIELD = "dataclasses.field"
_MUTABLE_DISPLAYS = ast.List | ast.Dict | ast.Set | ast.ListComp | ast.DictComp | ast.SetComp
_RECORD_BASES: dict[str, RecordKind] = {
    "Struct": "msgspec struct",
    "NamedTuple": "named tuple",
    "BaseModel": "pydantic model",
    "BaseSettings": "pydantic model",
}


class PatchFacts(NamedTuple):
    patch: Patch
    release: Release
    owner: Symbol  # The module, class or table that holds the target.
    target: Symbol | None  # None where it is not there.
    replacement: Symbol | None  # None for a `value`, or where it cannot be found.

    @property
    def is_in_class(self) -> bool:
        return self.owner.kind == "class" and self.patch.target.key is None

    @property
    def is_in_module(self) -> bool:
        return self.owner.kind == "module" and self.patch.target.key is None


def as_finding(problem: Problem, *, key: str = "target") -> Finding:
    """An error if the runtime would refuse the patch, and otherwise a warning."""
    severity: Severity = "error" if problem.refuses else "warning"
    return Finding(problem.code, problem.message, problem.full_advice(), key, own_severity=severity)


def with_edit(problem: Problem, facts: PatchFacts, *, is_field: bool = False, needs_factory: bool = False) -> Finding:
    """The finding, with the edit to write if the problem needs one.

    `is_field`: a name that is added to the class needs an annotation. `needs_factory`: each instance needs a copy.
    """
    if not problem.needs_an_edit:
        return as_finding(problem)
    value = own_name(facts.patch.replacement) if facts.patch.replacement else as_python(facts.patch.value)
    if needs_factory:
        value = f"{_FIELD}(default_factory={value}.copy)" if facts.patch.replacement else _factory_of(value)
    return replace(as_finding(problem), help=problem.full_advice(_edit_instead(facts, value, is_field=is_field)))


def _factory_of(literal: str) -> str:
    return f"{_FIELD}(default_factory=lambda: {literal})"


def _edit_instead(facts: PatchFacts, value: str, *, is_field: bool) -> str:
    """A patch, as YAML in one line. `value` is the new one, as Python."""
    patch = facts.patch
    is_draft = patch.replacement is None and "value" not in patch.key_locations  # Of `new`, with nothing in it yet.
    if is_draft or not patch.action.installs or patch.action.decorates:
        return _start_one(facts)
    if patch.target.key is not None:
        key = patch.target.key
        spelled = ".".join(key.path) if isinstance(key, Reference) else as_python(key)
        return _patch(facts, _owner(facts), append=f"{spelled}: {value}")
    if facts.target is None:
        return _patch(facts, _owner(facts), append=_addition(facts, value, is_field=is_field))
    return _change(facts, value) or _start_one(facts)


def _start_one(facts: PatchFacts) -> str:
    symbol = facts.owner if facts.patch.target.key is not None else facts.target or facts.owner
    return f"edit it instead: `mlu-patcher new {symbol} --action edit` starts that"


def _owner(facts: PatchFacts) -> Target:
    return Target(facts.owner.module, facts.owner.path)


def _addition(facts: PatchFacts, value: str, *, is_field: bool) -> str:
    name, literal = facts.patch.target.name, facts.patch.value
    if facts.replacement and facts.replacement.kind == "function":
        return f"def {name}(self): {value}(self)"
    kind = "object" if facts.patch.replacement or literal is None else type(literal).__name__
    return f"{name}: {kind} = {value}" if is_field else f"{name} = {value}"


def _change(facts: PatchFacts, value: str) -> str | None:
    assert facts.target is not None
    target = Target(facts.target.module, facts.target.path)
    statement = statement_of(code_lines(facts.release.resolver, facts.target))
    if not isinstance(statement, ast.Assign | ast.AnnAssign):
        return None
    old = statement.value
    if old is None:
        return _patch(facts, target, find=ast.unparse(statement), replace=f"{ast.unparse(statement)} = {value}")
    if isinstance(old, ast.Subscript) and syntax.last_name(syntax.dotted(old.value) or "") == "Literal":
        return _patch(facts, target, append=_new_choices(facts, old))
    if len(ast.unparse(old)) > _LONGEST_FIND:
        return None
    # A default of None is in its annotation too.
    is_unique = sum(Shapes().same(node, old) for node in ast.walk(statement)) == 1
    if is_unique:
        return _patch(facts, target, find=ast.unparse(old), replace=value)
    find = ast.unparse(statement)
    return _patch(facts, target, find=find, replace=find.removesuffix(ast.unparse(old)) + value)


def _new_choices(facts: PatchFacts, old: ast.Subscript) -> str:
    """The texts that the patch has and upstream's `Literal` lacks."""
    offered = facts.patch.value if isinstance(facts.patch.value, list) else []
    if facts.replacement and (statement := statement_of(code_lines(facts.release.resolver, facts.replacement))):
        offered = list(filter(None, map(syntax.text_of, ast.walk(statement))))
    known = set(map(syntax.text_of, ast.walk(old)))
    new = [choice for choice in offered if isinstance(choice, str) and choice not in known]
    return ", ".join(map(as_python, new or ["your choice"]))


def own_name(reference: Reference) -> str:
    return reference.path[-1].strip("_")


def as_python(value: object) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def _patch(facts: PatchFacts, target: Target, **edit: str) -> str:
    reference, new_code = facts.patch.replacement, " ".join(code for key, code in edit.items() if key != "find")
    using = {"dataclasses": "dataclasses"} if f"{_FIELD}(" in new_code else {}
    if reference and own_name(reference) in new_code:
        using[own_name(reference)] = str(reference)
    return f"write this patch instead: {as_yaml(str(target), using, **edit)}"


def as_yaml(target: str, using: dict[str, str], **edit: str) -> str:
    """A patch with one edit, in one line."""
    keys = [f"target: {_quoted(target)}", *[f"using: {_mapping(using)}"] * bool(using), f"edits: [{_mapping(edit)}]"]
    return "{" + ", ".join(keys) + "}"


def _mapping(texts: dict[str, str]) -> str:
    return "{" + ", ".join(f"{key}: {_quoted(text)}" for key, text in texts.items()) + "}"


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def of_records(facts: PatchFacts) -> Iterator[Finding]:
    if not facts.is_in_class or not facts.patch.action.installs:
        return
    creates = facts.patch.action.creates_target
    problem = _to_addition(facts) if creates and facts.target is None else _to_change(facts)
    if problem is None:
        return
    is_computed = facts.replacement is not None and bool(facts.replacement.definition.refers)
    resolver = facts.release.resolver
    needs_factory = record_kind(facts.owner, resolver) == "dataclass" and _offers_mutable(facts)
    is_field = not _is_enum(facts.owner, resolver)
    finding = with_edit(problem, facts, is_field=is_field, needs_factory=needs_factory)
    yield (
        finding.as_warning(", unless the replacement is a descriptor") if is_computed and problem.refuses else finding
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


def _to_addition(facts: PatchFacts) -> Problem | None:
    resolver, owner, name = facts.release.resolver, facts.owner, facts.patch.target.name
    if name == "__post_init__" and resolver.classes.is_dataclass(owner):
        return effects.ADDED_POST_INIT
    if name.startswith("_") or not _offers_data(facts):
        return None
    if _is_enum(owner, resolver):
        return effects.ADDED_ENUM_MEMBER
    record = record_kind(owner, resolver)
    return effects.to_added_value(record, is_field=_declaration(owner, name, resolver) is not None) if record else None


def _to_change(facts: PatchFacts) -> Problem | None:
    resolver, owner, name = facts.release.resolver, facts.owner, facts.patch.target.name
    if facts.target is None or facts.target.kind != "value":
        return None
    if _is_enum(owner, resolver) and not name.startswith("_"):
        return effects.REPLACED_ENUM_MEMBER
    field = field_of(owner, name, resolver)
    is_property = facts.replacement is not None and shape_of(facts.replacement.definition).binding == "property"
    if field is None or is_property:
        return None
    is_shared = _offers_mutable(facts) and not is_validated(owner, resolver)  # Pydantic copies it for each instance.
    return effects.to_new_default(field) or (effects.shared_default(field.record) if is_shared else None)


def _offers_mutable(facts: PatchFacts) -> bool:
    if facts.replacement is None:
        return isinstance(facts.patch.value, list | dict)
    statement = statement_of(facts.release.resolver.lines_of(facts.replacement))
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


def field_of(cls: Symbol, name: str, resolver: Resolver) -> Field | None:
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
