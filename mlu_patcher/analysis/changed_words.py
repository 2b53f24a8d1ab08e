"""The words in the lines that an upgrade removes and adds. They only narrow a search."""

import re
from collections import defaultdict
from functools import cached_property, partial

from mlu_patcher.analysis.cache import remember
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.releases.trees import Tree

_FLAG = re.compile(rb"--[\w-]+")
_ONLY_WORDS = re.sub(rb"\W", b" ", bytes(range(256)))  # For `translate`, which is much faster than a pattern.


class WordIndex:
    """The words of the lines that one tree has and another lacks. A flag such as `--a-b` is a word too."""

    def __init__(self, tree: Tree, other: Tree) -> None:
        self._files, self._numbers = remember(
            ("changed words", tree.identity, other.identity), partial(_index, tree, other)
        )

    def files_with(self, word: str) -> list[str]:
        return [self._files[int(number)] for number in self._numbers.get(word, "").split()]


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


def _index(tree: Tree, other: Tree) -> object:
    """The changed files, and for each word their numbers as one text, which is quick to load."""
    files = [
        path for path in tree.paths if not other.has_file(path) or tree.content_key(path) != other.content_key(path)
    ]
    numbers = defaultdict(list)
    for position, path in enumerate(files):
        kept, number = other.read(path).split(b"\n") if other.has_file(path) else [], str(position)
        for word in words_in(b"\n".join(set(tree.read(path).split(b"\n")).difference(kept))):
            numbers[word].append(number)
    return files, {word: " ".join(found) for word, found in numbers.items()}
