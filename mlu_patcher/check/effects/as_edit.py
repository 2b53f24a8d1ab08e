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


def with_edit(finding: Finding, facts: PatchFacts, *, is_field: bool = False) -> Finding:
    """Where its advice is to write an edit. `is_field`: a name that is added to the class needs an annotation."""
    if WRITE_AN_EDIT not in finding.help:
        return finding
    return replace(finding, help=finding.help.replace(WRITE_AN_EDIT, _edit_instead(facts, is_field=is_field)))


def _edit_instead(facts: PatchFacts, *, is_field: bool) -> str:
    """A patch, as YAML in one line."""
    patch = facts.patch
    is_draft = patch.replacement is None and "value" not in patch.key_locations  # Of `new`, with nothing in it yet.
    if is_draft or not patch.action.installs or patch.action.decorates:
        return _start_one(facts)
    if patch.target.key is not None:
        key = patch.target.key
        spelled = ".".join(key.path) if isinstance(key, Reference) else _python(key)
        return _patch(facts, _owner(facts), append=f"{spelled}: {_new_value(facts)}")
    if facts.target is None:
        return _patch(facts, _owner(facts), append=_addition(facts, is_field=is_field))
    return _change(facts) or _start_one(facts)


def _start_one(facts: PatchFacts) -> str:
    symbol = facts.owner if facts.patch.target.key is not None else facts.target or facts.owner
    return f"edit it instead: `mlu-patcher new {symbol} --action edit` starts that"


def _owner(facts: PatchFacts) -> Target:
    return Target(facts.owner.module, facts.owner.path)


def _addition(facts: PatchFacts, *, is_field: bool) -> str:
    name, value = facts.patch.target.name, facts.patch.value
    if facts.replacement and facts.replacement.kind == "function":
        return f"def {name}(self): {_new_value(facts)}(self)"
    kind = "object" if facts.patch.replacement or value is None else type(value).__name__
    return f"{name}: {kind} = {_new_value(facts)}" if is_field else f"{name} = {_new_value(facts)}"


def _change(facts: PatchFacts) -> str | None:
    assert facts.target is not None
    target = Target(facts.target.module, facts.target.path)
    statement = statement_of(code_lines(facts.workspace.resolver, facts.target))
    if not isinstance(statement, ast.Assign | ast.AnnAssign):
        return None
    old = statement.value
    if old is None:
        return _patch(
            facts, target, find=ast.unparse(statement), replace=f"{ast.unparse(statement)} = {_new_value(facts)}"
        )
    if isinstance(old, ast.Subscript) and syntax.last_name(syntax.dotted(old.value) or "") == "Literal":
        return _patch(facts, target, append=_new_choices(facts, old))
    if len(ast.unparse(old)) > _LONGEST_FIND:
        return None
    # A default of None is in its annotation too.
    is_unique = sum(ast.dump(node) == ast.dump(old) for node in ast.walk(statement)) == 1
    if is_unique:
        return _patch(facts, target, find=ast.unparse(old), replace=_new_value(facts))
    find = ast.unparse(statement)
    return _patch(facts, target, find=find, replace=find.removesuffix(ast.unparse(old)) + _new_value(facts))


def _new_choices(facts: PatchFacts, old: ast.Subscript) -> str:
    """The texts that the patch has and upstream's `Literal` lacks."""
    offered = facts.patch.value if isinstance(facts.patch.value, list) else []
    if facts.replacement and (statement := statement_of(code_lines(facts.workspace.resolver, facts.replacement))):
        offered = list(filter(None, map(syntax.text_of, ast.walk(statement))))
    known = set(map(syntax.text_of, ast.walk(old)))
    new = [choice for choice in offered if isinstance(choice, str) and choice not in known]
    return ", ".join(map(_python, new or ["your choice"]))


def _new_value(facts: PatchFacts) -> str:
    return _own_name(facts.patch.replacement) if facts.patch.replacement else _python(facts.patch.value)


def _own_name(reference: Reference) -> str:
    return reference.path[-1].strip("_")


def _python(value: object) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def _patch(facts: PatchFacts, target: Target, **edit: str) -> str:
    keys = [f"target: {_quoted(str(target))}"]
    reference = facts.patch.replacement
    if reference and any(_own_name(reference) in code for key, code in edit.items() if key != "find"):
        keys.append(f"using: {{{_own_name(reference)}: {_quoted(str(reference))}}}")
    keys.append("edits: [{" + ", ".join(f"{key}: {_quoted(code)}" for key, code in edit.items()) + "}]")
    return "write this patch instead: {" + ", ".join(keys) + "}"


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
