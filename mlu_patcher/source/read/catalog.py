"""Where each name is defined in a whole release. Found by pattern, since parsing it all takes too long.

It only proposes: the resolver has the last word on every candidate.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import islice
from typing import NamedTuple

from mlu_patcher.source.cache import remember
from mlu_patcher.source.trees import Tree

_HEADING = re.compile(rb"\n(?! {5})(?:( {2,4}|\t)?(?:async )?def (\w+)|class (\w+)([^:]{0,1000})|(\w+)( *[:=])?)")
_KEYWORDS = {b"else", b"try", b"finally", b"except"}


class Block(NamedTuple):
    path: tuple[str, ...]
    text: str


# Offset, owning class, name, and a class's heading. A plain tuple, since scanning a release makes very many.
_Mark = tuple[int, str, str, bytes | None]


class Catalog:
    """A class's members are kept as one text with a space on each side of each, which is quick to load."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree

    def files_defining(self, name: str) -> list[tuple[str, tuple[str, ...]]]:
        """Each file, with the path of the definition in it."""
        return [(file, (cls, name) if cls else (name,)) for file, cls in self._homes.get(name, ())]

    def classes(self) -> Iterator[tuple[str, str]]:
        """The file and name of each top-level class."""
        return ((file, cls) for file, classes in self._files.items() for cls in classes if cls)

    def subclasses(self, name: str) -> Iterator[tuple[str, str, str]]:
        """The file, name and spaced-out members of each class below any class of this name."""
        bases_to_visit = deque([name])
        seen = set()
        while bases_to_visit:
            for file, cls in self._children.get(bases_to_visit.popleft(), ()):
                if (file, cls) not in seen:
                    seen.add((file, cls))
                    bases_to_visit.append(cls)
                    yield file, cls, self._files[file][cls][1]

    def blocks(self, file: str) -> Iterator[Block]:
        """The file's functions, methods, classes and constants."""
        data = b"\n" + self.tree.read(file)
        marks = list(_marks(data))
        for index, (start, owner, name, _) in enumerate(marks):
            if name:
                end = _end_of_block(marks, index) or len(data)
                yield Block((owner, name) if owner else (name,), data[start:end].decode("utf-8", "replace"))

    @cached_property
    def _files(self) -> dict[str, dict[str, tuple[str, str]]]:
        """By file and class, "" being the module: the words in the heading, and the members."""
        return remember(("catalog", self.tree.identity), self._scan)  # type: ignore[no-any-return]

    @cached_property
    def _homes(self) -> dict[str, list[tuple[str, str]]]:
        homes = defaultdict(list)
        for file, classes in self._files.items():
            for cls, (_, members) in classes.items():
                home = (file, cls)
                for name in set(members.split()):
                    homes[name].append(home)
        return homes

    @cached_property
    def _children(self) -> dict[str, list[tuple[str, str]]]:
        children = defaultdict(list)
        for file, classes in self._files.items():
            for cls, (bases, _) in classes.items():
                for base in bases.split():
                    children[base].append((file, cls))
        return children

    def _scan(self) -> object:
        return {file: _classes_in(self.tree.read(file)) for file in self.tree.paths}


@lru_cache(maxsize=4096)  # Neighbouring releases share half of their files.
def _classes_in(data: bytes) -> dict[str, list[str]]:
    classes = {"": ["", " "]}
    for _, owner, name, heading in _marks(b"\n" + data):
        if name:
            classes[owner][1] += f"{name} "
        if heading is not None:
            classes[name] = [" ".join(re.findall(r"\w+", heading.decode("utf-8", "replace"))), " "]
    return classes


def _end_of_block(marks: list[_Mark], index: int) -> int | None:
    """A method ends at the next mark. A class runs on past the marks of its methods."""
    _, owner, _, _ = marks[index]
    for start, later_owner, _, _ in islice(marks, index + 1, None):
        if owner or not later_owner:
            return start
    return None


def _marks(data: bytes) -> Iterator[_Mark]:
    """Where each method and each top-level statement starts. A statement that defines nothing has no name."""
    owner = ""
    in_function = False
    for match in _HEADING.finditer(data):
        indent, function, cls, heading, word, assigned = match.groups()
        if function and indent:
            if not in_function:
                yield match.start(), owner, function.decode(), None
            continue
        variable = word if assigned and word not in _KEYWORDS else b""
        name = (function or cls or variable).decode()
        owner = name if cls else ""
        in_function = bool(function)
        yield match.start(), "", name, heading
