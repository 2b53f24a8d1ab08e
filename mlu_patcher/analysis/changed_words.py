"""The words in the lines that an upgrade removes and adds. They only narrow a search."""

import re
import sys
from collections.abc import Iterator
from functools import cached_property

from mlu_patcher.analysis.cache import remember
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.releases.trees import Tree

_FLAG = re.compile(rb"--[\w-]+")
_ONLY_WORDS = re.sub(rb"\W", b" ", bytes(range(256)))  # For `translate`, which is much faster than a pattern.


class WordIndex:
    """The words of the lines that one tree has and another lacks. A flag such as `--a-b` is a word too."""

    def __init__(self, tree: Tree, other: Tree) -> None:
        found = remember(("changed words", tree.identity, other.identity), lambda: dict(_own_words(tree, other)))
        self._words = {file: set(map(sys.intern, words.split())) for file, words in found.items()}

    def files_with(self, word: str) -> list[str]:
        return [file for file, words in self._words.items() if word in words]


class ChangedWords:
    """Ask for it with `upgrade.once(ChangedWords)`."""

    def __init__(self, upgrade: Upgrade) -> None:
        self._old, self._new = (view.release.search.tree for view in (upgrade.old or upgrade.new, upgrade.new))

    @cached_property
    def removed(self) -> WordIndex:
        return WordIndex(self._old, self._new)

    @cached_property
    def added(self) -> WordIndex:
        return WordIndex(self._new, self._old)


def words_in(data: bytes) -> set[str]:
    return {*data.translate(_ONLY_WORDS).decode().split(), *map(bytes.decode, _FLAG.findall(data))}


def _own_words(tree: Tree, other: Tree) -> Iterator[tuple[str, str]]:
    """Each changed file with its words as one text, which is quick to load."""
    for path in tree.paths:
        if not other.has_file(path):
            yield path, " ".join(words_in(tree.read(path)))
        elif tree.content_key(path) != other.content_key(path):
            lines = set(tree.read(path).split(b"\n")).difference(other.read(path).split(b"\n"))
            yield path, " ".join(words_in(b"\n".join(lines)))
