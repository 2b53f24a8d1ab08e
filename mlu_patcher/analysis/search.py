"""Searching a whole release: for definitions, for names that are misspelled, and for overrides.

Definitions are found by pattern, since parsing a release takes too long. That only proposes: the resolver has the last
word on every candidate.
"""

import difflib
import re
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import islice
from typing import NamedTuple

from mlu_patcher.analysis.cache import remember
from mlu_patcher.analysis.names.resolver import Resolver, module_name
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.manifest.names import Target
from mlu_patcher.releases.trees import Tree

_HEADING = re.compile(rb"\n(?! {5})(?:( {2,4}|\t)?(?:async )?def (\w+)|class (\w+)([^:]{0,1000})|(\w+)( *[:=])?)")
_WORD_PART = re.compile(rb"\w")
_KEYWORDS = {b"else", b"try", b"finally", b"except"}


class DefinitionText(NamedTuple):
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
        return [(file, (cls, name) if cls else (name,)) for file, cls in self._definitions.get(name, ())]

    def classes(self) -> Iterator[tuple[str, str]]:
        """The file and name of each top-level class."""
        return ((file, cls) for file, classes in self._files.items() for cls in classes if cls)

    def children_of(self, name: str) -> list[tuple[str, str]]:
        """The file and name of each class directly below one of this name."""
        return self._children.get(name, [])

    def subclasses(self, name: str) -> Iterator[tuple[str, str, str]]:
        """The file, name and spaced-out members of each class below any class of this name."""
        bases_to_visit = deque([name])
        seen = set()
        while bases_to_visit:
            for file, cls in self.children_of(bases_to_visit.popleft()):
                if (file, cls) not in seen:
                    seen.add((file, cls))
                    bases_to_visit.append(cls)
                    yield file, cls, self._files[file][cls][1]

    def blocks(self, file: str) -> Iterator[DefinitionText]:
        """The file's functions, methods, classes and constants."""
        data = b"\n" + self.tree.read(file)
        marks = list(_marks(data))
        for index, (start, owner, name, _) in enumerate(marks):
            if name:
                end = _end_of_block(marks, index) or len(data)
                yield DefinitionText((owner, name) if owner else (name,), data[start:end].decode("utf-8", "replace"))

    @cached_property
    def _files(self) -> dict[str, dict[str, tuple[str, str]]]:
        """By file and class, "" being the module: the words in the heading, and the members."""
        return remember(("catalog", self.tree.identity), self._scan)  # type: ignore[no-any-return]

    @cached_property
    def _definitions(self) -> dict[str, list[tuple[str, str]]]:
        definitions = defaultdict(list)
        for file, classes in self._files.items():
            for cls, (_, members) in classes.items():
                place = (file, cls)
                for name in set(members.split()):
                    definitions[name].append(place)
        return definitions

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


@lru_cache(maxsize=8192)  # Neighbouring releases share half of their files. It must hold a whole one.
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


class ReleaseSearch:
    def __init__(self, resolver: Resolver) -> None:
        self.resolver = resolver
        self.tree = resolver.trees["vllm"]
        self.catalog = Catalog(self.tree)
        self._blocks: dict[str, dict[tuple[str, ...], str]] = {}

    def misspellings(self, target: Target) -> list[Target]:
        """Names that are one slip away, at the first step of the path that fails."""
        if self.resolver.exists(target.module):
            candidates = self._with_similar_name(target)
        else:
            candidates = self._with_similar_module(target)
        return [other for other in candidates if self.resolver.resolve(other.module, other.path).state == "present"]

    def overriders(self, cls: Symbol, name: str) -> list[str]:
        """The subclasses that define a member themselves."""
        key = ("overriders", self.tree.identity, str(cls), name)
        return list(remember(key, lambda: self._find_overriders(cls, name)))

    def files_with(self, word: str) -> list[str]:
        """Those whose text has it, and not only as a part of a longer word."""
        return list(remember(("files with", self.tree.identity, word), lambda: list(self._files_with(word))))

    def has_word(self, word: str) -> bool:
        return bool(remember(("has word", self.tree.identity, word), lambda: any(self._files_with(word))))

    def blocks(self, file: str) -> dict[tuple[str, ...], str]:
        """The text of each definition in a file, by its path."""
        if file not in self._blocks:
            self._blocks[file] = dict(self.catalog.blocks(file)) if self.tree.has_file(file) else {}
        return self._blocks[file]

    def _files_with(self, word: str) -> Iterator[str]:
        wanted = word.encode()
        return (path for path, data in self.contents if wanted in data and has_word(data, wanted))

    def _with_similar_module(self, target: Target) -> list[Target]:
        parent, _, last = target.module.rpartition(".")
        near = [module for module in self._modules if module.endswith(last) or module.rpartition(".")[0] == parent]
        close = difflib.get_close_matches(target.module, near, n=3, cutoff=0.85)
        return [replace(target, module=module) for module in close]

    def _with_similar_name(self, target: Target) -> list[Target]:
        for depth, name in enumerate(target.path):
            outer, inner = target.path[:depth], target.path[depth + 1 :]
            if self.resolver.resolve(target.module, (*outer, name)).state == "missing":
                owner = self.resolver.resolve(target.module, outer).symbol
                close = difflib.get_close_matches(name, self._names_in(owner), n=3, cutoff=0.65)
                return [replace(target, path=(*outer, other, *inner)) for other in close]
        return []

    def _names_in(self, owner: Symbol | None) -> list[str]:
        if owner is None:
            return []
        if owner.kind == "class":
            return sorted(self.resolver.classes.names(owner))
        scope = self.resolver.scope(owner.module)
        return sorted([*scope.names, *scope.lazy]) if scope else []

    def _find_overriders(self, cls: Symbol, name: str) -> list[str]:
        found = set()
        for file, child, members in self.catalog.subclasses(cls.path[-1]):
            if f" {name} " not in members:
                continue
            symbol = self.resolver.resolve(module_name(file), [child]).symbol
            if symbol is None or symbol.kind != "class":
                continue
            # The catalog knows bases only by their last names, which two classes may share.
            if any(ancestor.name == str(cls) for ancestor in self.resolver.classes.ancestors(symbol)[1:]):
                found.add(f"{symbol}.{name}")
        return sorted(found)

    @cached_property
    def contents(self) -> list[tuple[str, bytes]]:
        return [(path, self.tree.read(path)) for path in self.tree.paths]

    @cached_property
    def _modules(self) -> list[str]:
        return [module_name(path) for path in self.tree.paths if path.endswith(".py")]


def has_word(data: bytes, word: bytes) -> bool:
    """A pattern for each word would take longer to compile than this does to search."""
    start = data.find(word)
    while start >= 0:
        end = start + len(word)
        if not _WORD_PART.search(data[max(0, start - 1) : start] + data[end : end + 1]):
            return True
        start = data.find(word, end)
    return False
