"""The words in the lines that an upgrade removes and adds. They only narrow a search."""

import re
from functools import cached_property, partial

from mlu_patcher.analysis.cache import remember
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.releases.trees import Tree

_WORD = re.compile(rb"--[\w-]+|\w+")


class ChangedWords:
    """Ask for it with `upgrade.once(ChangedWords)`. A flag such as `--a-b` is one word."""

    def __init__(self, upgrade: Upgrade) -> None:
        self._old, self._new = (view.release.search.tree for view in (upgrade.old or upgrade.new, upgrade.new))

    @cached_property
    def removed(self) -> dict[str, list[str]]:
        """Each with the files that have lost a line with it."""
        return _only_in(self._old, self._new)

    @cached_property
    def added(self) -> dict[str, list[str]]:
        return _only_in(self._new, self._old)


def _only_in(tree: Tree, other: Tree) -> dict[str, list[str]]:
    return dict(remember(("changed words", tree.identity, other.identity), partial(_search, tree, other)))


def _search(tree: Tree, other: Tree) -> dict[str, list[str]]:
    found: dict[bytes, list[str]] = {}
    for path in tree.paths:
        if other.has_file(path) and tree.content_key(path) == other.content_key(path):
            continue
        lines = set(tree.read(path).split(b"\n")).difference(
            other.read(path).split(b"\n") if other.has_file(path) else ()
        )
        for word in set(_WORD.findall(b"\n".join(lines))):
            found.setdefault(word, []).append(path)
    return {word.decode(): paths for word, paths in found.items()}
