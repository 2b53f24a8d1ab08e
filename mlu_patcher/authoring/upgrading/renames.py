"""Keywords, attributes and methods that vLLM has only renamed."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from mlu_patcher import syntax
from mlu_patcher.authoring.changes import Changes
from mlu_patcher.authoring.python_text import Editor
from mlu_patcher.authoring.upgrading.evidence import new_name_of
from mlu_patcher.authoring.upgrading.outcome import Mend
from mlu_patcher.check.code import tolerance
from mlu_patcher.check.code.comparison import Comparison
from mlu_patcher.check.code.members import own_member, signature_for_callers
from mlu_patcher.check.code.reading.plugin import PythonFile
from mlu_patcher.check.findings import Finding
from mlu_patcher.manifest.names import Target, parse_target
from mlu_patcher.source.read import code
from mlu_patcher.source.read.symbols import Symbol

_ABOUT_A_MEMBER = ("attribute-missing", "target-missing", "override-orphaned")


def follow_renames(comparison: Comparison, findings: Sequence[Finding], changes: Changes) -> Iterator[Mend]:
    """`findings` are those of `check` on the comparison's files."""
    by_file: dict[Path, list[Finding]] = defaultdict(list)
    for finding in findings:
        if finding.location and finding.code in (*_ABOUT_A_MEMBER, "call-mismatch") and ":" in finding.name:
            by_file[finding.location.file].append(finding)
    for file in comparison.plugin.checked:
        unguarded = [one for one in by_file.get(file.path, ()) if tolerance.is_unguarded(one, file, comparison.now)]
        if not unguarded:
            continue
        renamer = _Renamer(comparison, file)
        mends = [Mend("signature", file.path, one.name, detail) for one in unguarded for detail in renamer.mend(one)]
        if mends:
            changes.put(file.path, renamer.editor.result())
            yield from mends


class _Renamer:
    def __init__(self, comparison: Comparison, file: PythonFile) -> None:
        assert comparison.then is not None
        self._comparison, self._now, self._then, self._file = comparison, comparison.now, comparison.then, file
        self.editor = Editor(file.text)
        self._nodes = list(ast.walk(self.editor.tree))
        self._done: set[int] = set()

    def mend(self, finding: Finding) -> Iterator[str]:
        assert finding.location is not None
        place, target = (finding.location.line, self._file.column_of(finding.location)), parse_target(finding.name)
        here = [node for node in self._nodes if (getattr(node, "lineno", 0), getattr(node, "col_offset", 0)) == place]
        if finding.code == "call-mismatch":
            for call in (node for node in here if isinstance(node, ast.Call)):
                yield from self._keywords(call, target)
        elif len(target.path) > 1 and (new := self._new_member(target)):
            uses = [node for node in here if isinstance(node, ast.Attribute) and node.attr == target.name]
            is_renamed = self._override(here, target.name, new) if finding.code == "override-orphaned" else bool(uses)
            for node in uses:
                self._put(self.editor.span(node)[1] - len(node.attr), node.attr, new)
            if is_renamed:
                yield f"is now called `{new}`"

    def _keywords(self, call: ast.Call, target: Target) -> Iterator[str]:
        old, new = self._then.follow(target).symbol, self._now.follow(target).symbol
        accepted = signature_for_callers(self._now.resolver, new) if new else None
        if old is None or new is None or accepted is None:
            return
        for keyword in call.keywords:
            name = keyword.arg and new_name_of(
                keyword.arg, self._then.resolver.lines_of(old), self._now.resolver.lines_of(new)
            )
            is_free = name in {parameter.name for parameter in accepted} - {other.arg for other in call.keywords}
            if keyword.arg and name and is_free:
                self._put(self.editor.span(keyword)[0], keyword.arg, name)
                yield f"calls `{keyword.arg}` `{name}` now"

    def _new_member(self, target: Target) -> str | None:
        owner = Target(target.module, target.path[:-1])
        old, new = self._then.follow(owner).symbol, self._now.follow(owner).symbol
        if not (old and new and old.kind == new.kind == "class"):
            return None
        name = new_name_of(target.name, self._then.resolver.lines_of(old), self._now.resolver.lines_of(new))
        return name if name and self._does_the_same(old, target.name, new, name) else None

    def _does_the_same(self, old_class: Symbol, old_name: str, new_class: Symbol, new_name: str) -> bool:
        old, new = (
            own_member(self._then.resolver, old_class, old_name),
            own_member(self._now.resolver, new_class, new_name),
        )
        if old is None or old.kind != "function":
            return True
        return new is not None and code.same_code(self._then.resolver.lines_of(old), self._now.resolver.lines_of(new))

    def _override(self, here: list[ast.AST], old: str, new: str) -> bool:
        """With its calls on `self` and `super()`, if the plugin has no others."""
        function = next((node for node in here if isinstance(node, syntax.Function)), None)
        cls = self.editor.parent(function) if function else None
        if function is None or not isinstance(cls, ast.ClassDef):
            return False
        own_use, (start, end) = re.compile(rf"(?:\bself|\bcls|\bsuper\(\))\.({old})\b"), self.editor.span(cls)
        uses = list(own_use.finditer(self.editor.text, start, end))
        texts = [file.text for file in self._comparison.plugin.files.values()]
        if sum(len(re.findall(rf"\.{old}\b", text)) for text in texts) > len(uses):
            return False
        self._put(
            self.editor.text.index(old, self.editor.text.index("def", self.editor.span(function)[0]) + 3), old, new
        )
        for use in uses:
            self._put(use.start(1), old, new)
        return True

    def _put(self, start: int, old: str, new: str) -> None:
        if start not in self._done and self.editor.text.startswith(old, start):
            self._done.add(start)
            self.editor.splice(start, start + len(old), new)
