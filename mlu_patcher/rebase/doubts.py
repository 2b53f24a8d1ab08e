"""Places that an upgrade may have broken, where `check` sees nothing. They are listed, and never changed."""

import ast
from collections.abc import Iterator, Mapping

from mlu_patcher.analysis.files.facts import Block, Import
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check import guarded_code
from mlu_patcher.check.findings import Finding
from mlu_patcher.manifest.names import Target
from mlu_patcher.pycode import syntax
from mlu_patcher.rebase.moved_names import broken_names
from mlu_patcher.rebase.renames import subclasses_of

_TAKE_A_NAME = ("getattr", "setattr", "hasattr", "delattr")


def uses_of_old_names(upgrade: Upgrade, renamed: Mapping[Target, str]) -> Iterator[Finding]:
    """Of the members that were `renamed` where the object's class is known."""
    for member, new_name in renamed.items():
        subclasses = [block for _, block, _ in subclasses_of(member, upgrade)]
        message = f"this may be `{'.'.join(member.path)}`, which is now called `{new_name}`"
        for file in (file for file in upgrade.project.checked if member.name in file.text):
            for node in ast.walk(syntax.parse_shared(file.text)):
                owner = _owner_in(node, member.name)
                if owner is not None and _may_be_of_a_subclass(owner, file, subclasses):
                    where = file.location(owner.lineno, owner.col_offset)
                    finding = Finding("attribute-missing", message, location=where, name=str(member), cause=message)
                    if guarded_code.is_unguarded(finding, file, upgrade.new):
                        yield finding.as_warning("")


def _owner_in(node: ast.AST, name: str) -> ast.expr | None:
    """The `x` of `x.name`, or of `getattr(x, "name")` and its kin."""
    if isinstance(node, ast.Attribute) and node.attr == name:
        return node.value
    if isinstance(node, ast.Call) and syntax.dotted(node.func) in _TAKE_A_NAME and len(node.args) > 1:
        return node.args[0] if syntax.text_of(node.args[1]) == name else None
    return None


def _may_be_of_a_subclass(owner: ast.expr, file: PythonFile, subclasses: list[Block]) -> bool:
    classes = [block for block in file.blocks_at(owner.lineno) if block.kind == "class"]
    if syntax.dotted(owner) == "self" and classes:
        return any(classes[-1] is subclass for subclass in subclasses)
    return not any(one.alias == syntax.dotted(owner) and not one.name for one in file.facts.imports)


def lost_optional_imports(upgrade: Upgrade) -> Iterator[Finding]:
    """A `try` would hide that the name has moved, and the code would go without it from now on."""
    for finding in broken_names(upgrade):
        assert finding.location is not None
        file = upgrade.project.by_path[finding.location.file]
        place = finding.location.line, file.column_of(finding.location)
        imported = next((one for one in file.facts.imports if (one.line, one.column) == place), None)
        is_lost = imported and finding.suggestions and not _has_a_fallback(imported, file)
        if is_lost and guarded_code.is_only_caught(finding, file, upgrade.new):
            yield finding.as_warning(", and your `try` hides that")


def _has_a_fallback(imported: Import, file: PythonFile) -> bool:
    return sum((one.alias, one.scope) == (imported.alias, imported.scope) for one in file.facts.imports) > 1
