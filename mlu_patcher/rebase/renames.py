"""Keywords, attributes and methods that vLLM has only renamed."""

import ast
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from mlu_patcher.analysis import code
from mlu_patcher.analysis.files.facts import Block
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.members import declarer_of, own_member, signature_for_callers, vllm_ancestors
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check import guarded_code
from mlu_patcher.check.findings import Finding
from mlu_patcher.manifest.names import Target, parse_target
from mlu_patcher.pycode.editor import Editor
from mlu_patcher.rebase.evidence import new_name_of
from mlu_patcher.rebase.outcome import Mend
from mlu_patcher.rebase.override_places import places_of_override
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


def heirs_of(member: Target, upgrade: Upgrade) -> Iterator[tuple[PythonFile, Block, Symbol]]:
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
        declarers = (declarer_of(self._new.resolver, cls, name) for _, _, cls in heirs_of(target, self._upgrade))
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
