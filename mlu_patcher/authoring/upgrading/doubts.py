"""Places that an upgrade may have broken, where `check` sees nothing. They are listed, and never changed."""

import ast
from collections.abc import Iterator, Mapping

from mlu_patcher import syntax
from mlu_patcher.authoring.upgrading.moves import broken_names
from mlu_patcher.authoring.upgrading.renames import heirs_of
from mlu_patcher.check.code import tolerance
from mlu_patcher.check.code.comparison import Comparison
from mlu_patcher.check.code.reading.facts import Block, Import
from mlu_patcher.check.code.reading.plugin import PythonFile
from mlu_patcher.check.findings import Finding
from mlu_patcher.manifest.names import Target

_TAKE_A_NAME = ("getattr", "setattr", "hasattr", "delattr")


def uses_of_old_names(comparison: Comparison, renamed: Mapping[Target, str]) -> Iterator[Finding]:
    """Of the members that were `renamed` where the object's class is known."""
    for member, new_name in renamed.items():
        heirs = [block for _, block, _ in heirs_of(member, comparison)]
        message = f"this may be `{'.'.join(member.path)}`, which is now called `{new_name}`"
        for file in (file for file in comparison.plugin.checked if member.name in file.text):
            for node in ast.walk(syntax.parse_shared(file.text)):
                owner = _owner_in(node, member.name)
                if owner is not None and _may_be_an_heir(owner, file, heirs):
                    where = file.location(owner.lineno, owner.col_offset)
                    finding = Finding("attribute-missing", message, location=where, name=str(member), cause=message)
                    if tolerance.is_unguarded(finding, file, comparison.now):
                        yield finding.as_warning("")


def _owner_in(node: ast.AST, name: str) -> ast.expr | None:
    """The `x` of `x.name`, or of `getattr(x, "name")` and its kin."""
    if isinstance(node, ast.Attribute) and node.attr == name:
        return node.value
    if isinstance(node, ast.Call) and syntax.dotted(node.func) in _TAKE_A_NAME and len(node.args) > 1:
        return node.args[0] if syntax.text_of(node.args[1]) == name else None
    return None


def _may_be_an_heir(owner: ast.expr, file: PythonFile, heirs: list[Block]) -> bool:
    classes = [block for block in file.blocks_at(owner.lineno) if block.kind == "class"]
    if syntax.dotted(owner) == "self" and classes:
        return any(classes[-1] is heir for heir in heirs)
    return not any(one.alias == syntax.dotted(owner) and not one.name for one in file.facts.imports)


def lost_optional_imports(comparison: Comparison) -> Iterator[Finding]:
    """A `try` would hide that the name has moved, and the code would go without it from now on."""
    for finding in broken_names(comparison):
        assert finding.location is not None
        file = comparison.plugin.by_path[finding.location.file]
        place = finding.location.line, file.column_of(finding.location)
        imported = next((one for one in file.facts.imports if (one.line, one.column) == place), None)
        is_lost = imported and finding.suggestions and not _has_a_fallback(imported, file)
        if is_lost and tolerance.is_only_caught(finding, file, comparison.now):
            yield finding.as_warning(", and your `try` hides that")


def _has_a_fallback(imported: Import, file: PythonFile) -> bool:
    return sum((one.alias, one.scope) == (imported.alias, imported.scope) for one in file.facts.imports) > 1
