"""The edit that does what a patch cannot do by setting a name, written out for its author."""

import ast
import json
from dataclasses import replace

from mlu_patcher import syntax
from mlu_patcher.check.effects.facts import PatchFacts
from mlu_patcher.check.findings import Finding
from mlu_patcher.manifest.effects import WRITE_AN_EDIT
from mlu_patcher.manifest.names import Reference, Target
from mlu_patcher.source.read.code import code_lines, statement_of

_LONGEST_FIND = 120
_FIELD = "dataclasses.field"


def with_edit(finding: Finding, facts: PatchFacts, *, is_field: bool = False, needs_factory: bool = False) -> Finding:
    """Where its advice is to write an edit.

    `is_field`: a name that is added to the class needs an annotation. `needs_factory`: each instance needs a copy.
    """
    if WRITE_AN_EDIT not in finding.help:
        return finding
    value = own_name(facts.patch.replacement) if facts.patch.replacement else as_python(facts.patch.value)
    if needs_factory:
        value = f"{_FIELD}(default_factory={value}.copy)" if facts.patch.replacement else _factory_of(value)
    return replace(finding, help=finding.help.replace(WRITE_AN_EDIT, _edit_instead(facts, value, is_field=is_field)))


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
    statement = statement_of(code_lines(facts.workspace.resolver, facts.target))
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
    is_unique = sum(ast.dump(node) == ast.dump(old) for node in ast.walk(statement)) == 1
    if is_unique:
        return _patch(facts, target, find=ast.unparse(old), replace=value)
    find = ast.unparse(statement)
    return _patch(facts, target, find=find, replace=find.removesuffix(ast.unparse(old)) + value)


def _new_choices(facts: PatchFacts, old: ast.Subscript) -> str:
    """The texts that the patch has and upstream's `Literal` lacks."""
    offered = facts.patch.value if isinstance(facts.patch.value, list) else []
    if facts.replacement and (statement := statement_of(code_lines(facts.workspace.resolver, facts.replacement))):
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
