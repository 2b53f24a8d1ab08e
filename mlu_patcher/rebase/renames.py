"""Keywords, attributes and methods that vLLM has only renamed."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from mlu_patcher.analysis import code
from mlu_patcher.analysis.drift import new_name_of
from mlu_patcher.analysis.files.facts import Block
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.members import declarer_of, own_member, signature_for_callers, vllm_ancestors
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check import guarded_code
from mlu_patcher.check.findings import Finding
from mlu_patcher.manifest.names import Target, parse_target
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import Editor
from mlu_patcher.rebase.result import Mend
from mlu_patcher.writing.changes import Changes

_ABOUT_A_MEMBER = ("attribute-missing", "target-missing", "override-orphaned")


def follow_renames(
    upgrade: Upgrade, findings: Sequence[Finding], changes: Changes, renamed: dict[Target, str]
) -> Iterator[Mend]:
    """`findings` are those of `check` on the comparison's files. `renamed` gains the members that are followed."""
    by_file: dict[Path, list[Finding]] = defaultdict(list)
    for finding in findings:
        if finding.location and finding.code in (*_ABOUT_A_MEMBER, "call-mismatch") and ":" in finding.name:
            by_file[finding.location.file].append(finding)
    for file in upgrade.project.checked:
        unguarded = [one for one in by_file.get(file.path, ()) if guarded_code.is_unguarded(one, file, upgrade.new)]
        if not unguarded:
            continue
        renamer = _Renamer(upgrade, file)
        mends = [Mend("signature", file.path, one.name, detail) for one in unguarded for detail in renamer.mend(one)]
        if mends:
            changes.put(file.path, renamer.editor.result())
            renamed.update(renamer.members)
            yield from mends


def subclasses_of(member: Target, upgrade: Upgrade) -> Iterator[tuple[PythonFile, Block, Symbol]]:
    """The plugin's classes that inherit from the member's class."""
    owner = upgrade.new.follow(Target(member.module, member.path[:-1])).symbol
    for file, block, cls in upgrade.classes:
        if str(owner) in map(str, vllm_ancestors(upgrade.new.resolver, cls)):
            yield file, block, cls


class _Renamer:
    def __init__(self, upgrade: Upgrade, file: PythonFile) -> None:
        assert upgrade.old is not None
        self._upgrade, self._new, self._old, self._file = upgrade, upgrade.new, upgrade.old, file
        self.editor = Editor(file.text)
        self._nodes = list(ast.walk(self.editor.tree))
        self._done: set[int] = set()
        self.members: dict[Target, str] = {}  # The new name of each that it has followed.

    def mend(self, finding: Finding) -> Iterator[str]:
        assert finding.location is not None
        place, target = (finding.location.line, self._file.column_of(finding.location)), parse_target(finding.name)
        here = [node for node in self._nodes if (getattr(node, "lineno", 0), getattr(node, "col_offset", 0)) == place]
        if finding.code == "call-mismatch":
            for call in (node for node in here if isinstance(node, ast.Call)):
                yield from self._keywords(call, target)
        elif len(target.path) > 1 and (new := self._new_member(target)):
            if finding.code == "override-orphaned":
                starts = places_of_override(target.name, finding.location.line, self.editor, self._upgrade.project)
            else:
                uses = [node for node in here if isinstance(node, ast.Attribute) and node.attr == target.name]
                starts = [self.editor.span(node)[1] - len(target.name) for node in uses]
            for start in starts:
                self._put(start, target.name, new)
            if starts:
                self.members[target] = new
                yield f"is now called `{new}`"

    def _keywords(self, call: ast.Call, target: Target) -> Iterator[str]:
        old, new = self._old.follow(target).symbol, self._new.follow(target).symbol
        accepted = signature_for_callers(self._new.resolver, new) if new else None
        if old is None or new is None or accepted is None:
            return
        for keyword in call.keywords:
            name = keyword.arg and new_name_of(
                keyword.arg, self._old.resolver.lines_of(old), self._new.resolver.lines_of(new)
            )
            is_free = name in {parameter.name for parameter in accepted} - {other.arg for other in call.keywords}
            if keyword.arg and name and is_free:
                self._put(self.editor.span(keyword)[0], keyword.arg, name)
                yield f"calls `{keyword.arg}` `{name}` now"

    def _new_member(self, target: Target) -> str | None:
        owner = Target(target.module, target.path[:-1])
        old, new = self._old.follow(owner).symbol, self._new.follow(owner).symbol
        if not (old and new and old.kind == new.kind == "class"):
            return None
        name = new_name_of(target.name, self._old.resolver.lines_of(old), self._new.resolver.lines_of(new))
        if name is None or self._is_taken(target, name):
            return None
        return name if self._does_the_same(old, target.name, new, name) else None

    def _is_taken(self, target: Target, name: str) -> bool:
        """By a member of the plugin's own, which would become one with vLLM's."""
        declarers = (declarer_of(self._new.resolver, cls, name) for _, _, cls in subclasses_of(target, self._upgrade))
        return any(declarer and not is_vllm(declarer.module) for declarer in declarers)

    def _does_the_same(self, old_class: Symbol, old_name: str, new_class: Symbol, new_name: str) -> bool:
        old, new = (
            own_member(self._old.resolver, old_class, old_name),
            own_member(self._new.resolver, new_class, new_name),
        )
        if old is None or old.kind != "function":
            return True
        return new is not None and code.same_code(self._old.resolver.lines_of(old), self._new.resolver.lines_of(new))

    def _put(self, start: int, old: str, new: str) -> None:
        if start not in self._done and self.editor.text.startswith(old, start):
            self._done.add(start)
            self.editor.splice(start, start + len(old), new)


def places_of_override(name: str, line: int, editor: Editor, project: Project) -> list[int]:
    """Positions in the editor's text, for the class around `line`. Empty if other code may mean the member too."""
    classes = [node for node in ast.walk(editor.tree) if isinstance(node, ast.ClassDef)]
    around = [node for node in classes if node.lineno <= line <= (node.end_lineno or 0)]
    if not around:
        return []
    cls = around[-1]
    uses, definitions = _uses_on_self(name, cls, editor), list(_definitions(name, cls, editor))
    if _mentions_as_attribute(name, project) > len(uses) or _is_used_by_an_inner_class(name, cls, editor):
        return []
    if definitions and _is_read_as_variable(name, cls):
        return []
    if _variables(name, cls) and _is_a_keyword(name, project):
        return []
    return [*uses, *definitions]


def _uses_on_self(name: str, cls: ast.ClassDef, editor: Editor) -> list[int]:
    use = re.compile(rf"(?:\bself|\bcls|\bsuper\(\))\.({name})\b")
    return [match.start(1) for match in use.finditer(editor.text, *editor.span(cls))]


def _definitions(name: str, cls: ast.ClassDef, editor: Editor) -> Iterator[int]:
    yield from (editor.span(variable)[0] for variable in _variables(name, cls))
    for node in syntax.walk_scope(cls.body):
        if isinstance(node, syntax.Function) and node.name == name:
            keyword = editor.text.index("def", editor.span(node)[0])
            yield editor.text.index(name, keyword + len("def"))


def _variables(name: str, cls: ast.ClassDef) -> list[ast.Name]:
    return [node for node in syntax.walk_scope(cls.body) if isinstance(node, ast.Name) and node.id == name]


def _mentions_as_attribute(name: str, project: Project) -> int:
    """After a dot, or in quotes as for `getattr`."""
    mention = re.compile(rf"""\.{name}\b|["']{name}["']""")
    return sum(len(mention.findall(file.text)) for file in project.files.values())


def _is_used_by_an_inner_class(name: str, cls: ast.ClassDef, editor: Editor) -> bool:
    """Its `self` is another object."""
    inner = (node for node in ast.walk(cls) if isinstance(node, ast.ClassDef) and node is not cls)
    return any(_uses_on_self(name, one, editor) for one in inner)


def _is_read_as_variable(name: str, cls: ast.ClassDef) -> bool:
    """That may be the member, as in `@name.setter`, or a namesake in the module."""
    names = (node for node in ast.walk(cls) if isinstance(node, ast.Name))
    return any(node.id == name and isinstance(node.ctx, ast.Load) for node in names)


def _is_a_keyword(name: str, project: Project) -> bool:
    """It may set a field, as in a call of a dataclass or of `dataclasses.replace`."""
    files = (file for file in project.files.values() if name in file.text and not file.facts.problem)
    nodes = (node for file in files for node in ast.walk(syntax.parse_shared(file.text)))
    return any(isinstance(node, ast.keyword) and node.arg == name for node in nodes)
