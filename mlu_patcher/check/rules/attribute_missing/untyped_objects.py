"""Attributes of objects whose type nothing states, such as an unannotated parameter. These are warnings.

Two things give such an attribute away: the object is called after the class that has lost it, as `cache_config` is
after `CacheConfig`; or its name has vanished from vLLM altogether.
"""

import ast
import re
from collections.abc import Iterable, Iterator
from functools import cache

from mlu_patcher.analysis.changed_words import ChangedWords, WordIndex
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.members import declarer_of, may_have
from mlu_patcher.analysis.names.resolver import module_name
from mlu_patcher.analysis.project_on_release import ProjectOnRelease
from mlu_patcher.analysis.search import has_word
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check import wording
from mlu_patcher.check.findings import Finding
from mlu_patcher.manifest.names import Target
from mlu_patcher.pycode import syntax


def findings(upgrade: Upgrade) -> Iterator[Finding]:
    if upgrade.old is None:
        return
    losses = _Losses(upgrade.new, upgrade.old, upgrade.once(ChangedWords).removed)
    for file in upgrade.project.checked:
        pairs = [(receiver, name) for receiver, name in file.facts.attributes if name not in upgrade.project.stored]
        suspects = {name for receiver, name in pairs if losses.member_behind(receiver, name)}
        for node, receiver in _reads_of_objects(file, suspects) if suspects else ():
            wanted = losses.member_behind(receiver, node.attr)
            if wanted and upgrade.old_at(file, node.lineno, node.col_offset):
                finding = wording.attribute_missing(upgrade, wanted, file.location(node.lineno, node.col_offset))
                yield finding.as_warning(", if that is what this object is")


def _reads_of_objects(file: PythonFile, names: set[str]) -> Iterator[tuple[ast.Attribute, str]]:
    """Each with the last name of its object. Not `self`, whose class is known, nor what is imported."""
    imported = {one.alias for one in file.facts.imports}
    lines = [number for number, line in enumerate(file.lines, 1) if any(name in line for name in names)]
    for node in ast.walk(syntax.parse(file.without_bodies(file.text, lambda block: block.holds_any(lines)))):
        if isinstance(node, ast.Attribute) and node.attr in names and isinstance(node.ctx, ast.Load):
            receiver = syntax.dotted(node.value) or ""
            if receiver not in ("self", "cls") and receiver.partition(".")[0] not in imported:
                yield node, getattr(node.value, "attr", receiver)


class _Losses:
    def __init__(self, new: ProjectOnRelease, old: ProjectOnRelease, removed: WordIndex) -> None:
        self._new, self._old, self._removed = new, old, removed
        self._old_search, self._new_search = old.release.search, new.release.search
        self._classes: dict[str, list[tuple[str, str]]] = {}  # File and name, by the name in lower case.
        for file, name in self._old_search.catalog.classes():
            self._classes.setdefault(name.lower(), []).append((file, name))
        self._vanished = cache(self._find_vanished)
        self.member_behind = cache(self._member_behind)

    def _member_behind(self, receiver: str, name: str) -> Target | None:
        """What `receiver.name` probably was, if that is gone."""
        named = self._classes.get(receiver.replace("_", "").lower(), ())
        return self._first_that_lost(named, name) or self._vanished(name)

    def _find_vanished(self, name: str) -> Target | None:
        """The member with this name, if vLLM no longer has the word at all."""
        tree, files = self._new_search.tree, self._removed.files_with(name)
        if not files or any(tree.has_file(file) and has_word(tree.read(file), name.encode()) for file in files):
            return None
        declares = re.compile(rb"self\.%s\b|\n    %s(?::| =)| def %s\(" % ((name.encode(),) * 3))
        files = [file for file in files if declares.search(self._old_search.tree.read(file))]
        if not files or self._new_search.has_word(name):
            return None
        classes = ((file, path[0]) for file in files for path in self._old_search.blocks(file) if len(path) == 1)
        return self._first_that_lost(classes, name)

    def _first_that_lost(self, classes: Iterable[tuple[str, str]], name: str) -> Target | None:
        lost = (Target(module_name(file), (cls, name)) for file, cls in classes if self._has_lost(file, cls, name))
        return next(lost, None)

    def _has_lost(self, file: str, cls: str, name: str) -> bool:
        texts = (search.blocks(file).get((cls,), "") for search in (self._old_search, self._new_search))
        had_the_word, has_the_word = (has_word(text.encode(), name.encode()) for text in texts)
        if has_the_word or not had_the_word:  # This spares most of the parsing.
            return False
        old, new = (view.follow(Target(module_name(file), (cls,))).symbol for view in (self._old, self._new))
        if not (old and new and old.kind == new.kind == "class" and declarer_of(self._old.resolver, old, name)):
            return False
        return not declarer_of(self._new.resolver, new, name) and not may_have(self._new.resolver, new, name)
