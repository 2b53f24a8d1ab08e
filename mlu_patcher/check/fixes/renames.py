"""Keywords, attributes and methods that vLLM has only renamed."""

import ast
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from mlu_patcher.analysis.files.facts import Block
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.members import declarer_of, signature_for_callers, vllm_ancestors
from mlu_patcher.analysis.moves import certain_new_name
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check import guarded_code
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.fix import Fix, FixContext, Fixer
from mlu_patcher.manifest.names import Target, parse_target
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.attributes import attribute_uses
from mlu_patcher.pycode.text import Source, Splice

_TAKE_A_NAME = ("getattr", "setattr", "hasattr", "delattr")


class _RenamedMember(NamedTuple):
    member: Target
    new_name: str


def follow_renames(context: FixContext) -> Iterator[Fix]:
    renamer = cache(lambda path: _Renamer(context.upgrade, context.upgrade.project.by_path[path]))
    for finding in context.findings:
        if finding.location and ":" in finding.name:
            yield from renamer(finding.location.file).fixes(finding)


def _subclasses_of(member: Target, upgrade: Upgrade) -> Iterator[tuple[PythonFile, Block, Symbol]]:
    """The plugin's classes that inherit from the member's class."""
    owner = upgrade.new.follow(Target(member.module, member.path[:-1])).symbol
    for file, block, cls in upgrade.classes:
        if str(owner) in map(str, vllm_ancestors(upgrade.new.resolver, cls)):
            yield file, block, cls


class _Renamer:
    def __init__(self, upgrade: Upgrade, file: PythonFile) -> None:
        assert upgrade.old is not None
        self._upgrade, self._new, self._old, self._file = upgrade, upgrade.new, upgrade.old, file
        self._source = Source(file.text, syntax.parse_shared(file.text))

    def fixes(self, finding: Finding) -> Iterator[Fix]:
        assert finding.location is not None
        target = parse_target(finding.name)
        here = self._file.nodes_at(finding.location.line, self._file.column_of(finding.location))
        if finding.code == "call-mismatch":
            for call in (node for node in here if isinstance(node, ast.Call)):
                for start, old, new in self._keywords(call, target):
                    yield from self._fix(finding, [start], old, new, f"calls `{old}` `{new}` now")
        elif len(target.path) > 1 and (name := self._new_member(target)):
            if finding.code == "override-orphaned":
                starts = _places_of_override(target.name, finding.location.line, self._source, self._upgrade.project)
            else:
                uses = [node for node in here if isinstance(node, ast.Attribute) and node.attr == target.name]
                starts = [self._source.span(node)[1] - len(target.name) for node in uses]
            for fix in self._fix(finding, starts, target.name, name, f"is now called `{name}`"):
                yield replace(fix, details=_RenamedMember(target, name))

    def _fix(self, finding: Finding, starts: list[int], old: str, new: str, detail: str) -> Iterator[Fix]:
        """All of them or none. Before Python 3.12, a position in an f-string can be wrong."""
        if starts and all(self._source.text.startswith(old, start) for start in starts):
            splices = tuple(Splice(start, start + len(old), new) for start in sorted(set(starts)))
            yield Fix("signature", self._file.path, finding.within, finding.name, detail, splices)

    def _keywords(self, call: ast.Call, target: Target) -> Iterator[tuple[int, str, str]]:
        """Where each renamed one starts, with its old name and its new one."""
        old, new = self._old.follow(target).symbol, self._new.follow(target).symbol
        accepted = signature_for_callers(self._new.resolver, new) if new else None
        if old is None or new is None or accepted is None:
            return
        for keyword in call.keywords:
            name = keyword.arg and certain_new_name(keyword.arg, old, new, self._old.release, self._new.release)
            is_free = name in {parameter.name for parameter in accepted} - {other.arg for other in call.keywords}
            if keyword.arg and name and is_free:
                yield self._source.span(keyword)[0], keyword.arg, name

    def _new_member(self, target: Target) -> str | None:
        owner = Target(target.module, target.path[:-1])
        old, new = self._old.follow(owner).symbol, self._new.follow(owner).symbol
        if not (old and new and old.kind == new.kind == "class"):
            return None
        name = certain_new_name(target.name, old, new, self._old.release, self._new.release)
        return None if name is None or self._is_taken(target, name) else name

    def _is_taken(self, target: Target, name: str) -> bool:
        """By a member of the plugin's own, which would become one with vLLM's."""
        declarers = (declarer_of(self._new.resolver, cls, name) for _, _, cls in _subclasses_of(target, self._upgrade))
        return any(declarer and not is_vllm(declarer.module) for declarer in declarers)


def _places_of_override(name: str, line: int, source: Source, project: Project) -> list[int]:
    """Positions in the source's text, for the class around `line`. Empty if other code may mean the member too."""
    classes = [node for node in ast.walk(source.tree) if isinstance(node, ast.ClassDef)]
    around = [node for node in classes if node.lineno <= line <= (node.end_lineno or 0)]
    if not around:
        return []
    cls = around[-1]
    uses, definitions = _uses_on_self(name, cls, source), list(_definitions(name, cls, source))
    if _mentions_as_attribute(name, project) != len(uses) or _is_used_by_an_inner_class(name, cls, source):
        return []
    if definitions and _is_read_as_variable(name, cls):
        return []
    if _variables(name, cls) and _is_a_keyword(name, project):
        return []
    return [*uses, *definitions]


def _uses_on_self(name: str, cls: ast.ClassDef, source: Source) -> list[int]:
    uses = (use for use in attribute_uses([cls]) if use.name == name and use.owner in ("self", "cls", "super()"))
    return [source.span(use.node)[1] - len(name) for use in uses]


def _definitions(name: str, cls: ast.ClassDef, source: Source) -> Iterator[int]:
    yield from (source.span(variable)[0] for variable in _variables(name, cls))
    for node in syntax.walk_scope(cls.body):
        if isinstance(node, syntax.Function) and node.name == name:
            keyword = source.text.index("def", source.span(node)[0])
            yield source.text.index(name, keyword + len("def"))


def _variables(name: str, cls: ast.ClassDef) -> list[ast.Name]:
    return [node for node in syntax.walk_scope(cls.body) if isinstance(node, ast.Name) and node.id == name]


def _mentions_as_attribute(name: str, project: Project) -> int | None:
    """After a dot, or in a string as for `getattr` and `mock.patch`. None if a file that has it cannot be read."""
    if any(name in file.text and file.facts.problem for file in project.files.values()):
        return None
    nodes = _nodes_of_files_with(name, project)
    return sum(name == getattr(node, "attr", None) or name in _parts_of_text(node) for node in nodes)


def _parts_of_text(node: ast.AST) -> list[str]:
    return (syntax.text_of(node) or "").split(".")


def _nodes_of_files_with(name: str, project: Project) -> Iterator[ast.AST]:
    files = (file for file in project.files.values() if name in file.text and not file.facts.problem)
    return (node for file in files for node in ast.walk(syntax.parse_shared(file.text)))


def _is_used_by_an_inner_class(name: str, cls: ast.ClassDef, source: Source) -> bool:
    """Its `self` is another object."""
    inner = (node for node in ast.walk(cls) if isinstance(node, ast.ClassDef) and node is not cls)
    return any(_uses_on_self(name, one, source) for one in inner)


def _is_read_as_variable(name: str, cls: ast.ClassDef) -> bool:
    """That may be the member, as in `@name.setter`, or the same name in the module."""
    names = (node for node in ast.walk(cls) if isinstance(node, ast.Name))
    return any(node.id == name and isinstance(node.ctx, ast.Load) for node in names)


def _is_a_keyword(name: str, project: Project) -> bool:
    """It may set a field, as in a call of a dataclass or of `dataclasses.replace`."""
    return any(isinstance(node, ast.keyword) and node.arg == name for node in _nodes_of_files_with(name, project))


def uses_of_old_names(context: FixContext) -> Iterator[Finding]:
    """Uses on objects of unknown class, of the members that were renamed where the class is known."""
    upgrade = context.upgrade
    for member, new_name in dict(
        fix.details for fix in context.earlier if isinstance(fix.details, _RenamedMember)
    ).items():
        subclasses = [block for _, block, _ in _subclasses_of(member, upgrade)]
        message = f"this may be `{'.'.join(member.path)}`, which is now called `{new_name}`"
        for file in (file for file in upgrade.project.checked if member.name in file.text):
            for node in ast.walk(syntax.parse_shared(file.text)):
                owner = _owner_in(node, member.name)
                if owner is not None and _may_be_of_a_subclass(owner, file, subclasses):
                    where = file.location(owner.lineno, owner.col_offset)
                    finding = Finding("attribute-missing", message, location=where, name=str(member), headline=message)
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


FIXER = Fixer(follow_renames, warnings=uses_of_old_names)
