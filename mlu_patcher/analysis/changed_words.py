"""The words in the lines that an upgrade removes and adds. They only narrow a search."""

import re
import sys
from collections.abc import Iterator
from functools import cached_property, lru_cache

from mlu_patcher.analysis.cache import remember
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.releases.trees import Tree

_SEARCHES_OF_TEXT = 100  # Making sets of the words costs about as much as these.
_FLAG = re.compile(rb"--[\w-]+")
_ONLY_WORDS = re.sub(rb"\W", b" ", bytes(range(256)))  # For `translate`, which is much faster than a pattern.


class WordIndex:
    """The words of the lines that one tree has and another lacks. A flag such as `--a-b` is a word too."""

    def __init__(self, tree: Tree, other: Tree) -> None:
        self._words = remember(("changed words", tree.identity, other.identity), lambda: dict(_own_words(tree, other)))
        self._found: dict[str, list[str]] = {}

    def files_with(self, word: str) -> list[str]:
        if (marked := f"<{word}>") not in self._found:
            if len(self._found) == _SEARCHES_OF_TEXT:
                self._words = {file: set(map(sys.intern, words.split())) for file, words in self._words.items()}
            self._found[marked] = [file for file, words in self._words.items() if marked in words]
        return list(self._found[marked])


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
    """Each changed file with its words as one text, which is quick to load. The `<>` keep each word whole."""
    for path in tree.paths:
        if not other.has_file(path):
            yield path, _words_of_own_lines(tree.read(path), b"")
        elif tree.content_key(path) != other.content_key(path):
            yield path, _words_of_own_lines(tree.read(path), other.read(path))


@lru_cache(maxsize=8192)  # As in `Catalog`, for a range of releases.
def _words_of_own_lines(data: bytes, other: bytes) -> str:
    own = b"\n".join(set(data.split(b"\n")).difference(other.split(b"\n"))) if other else data
    return f"<{'> <'.join(words)}>" if (words := words_in(own)) else ""
