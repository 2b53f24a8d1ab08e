"""Finding what in a release the plugin's functions, classes and files are copies of."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from mlu_patcher.check.code.reading.facts import Block
from mlu_patcher.check.code.reading.plugin import PythonFile
from mlu_patcher.manifest.names import Target
from mlu_patcher.source.cache import Entry
from mlu_patcher.source.read import code
from mlu_patcher.source.read.modules import module_name
from mlu_patcher.source.read.moves import Tracer

_ALIKE = 0.6
_ALIKE_BY_NAME = 0.5  # Enough for one that has kept its name.
_SMALLEST = 20  # Pairs of words. Anything smaller looks like too much else.
_TELLING_LINE = 24  # Bytes. A shorter line could be anywhere.
_MOST_HOMES = 12  # A line or a name that more files have says nothing of where it is from.
_GENERATED = "_version.py"  # The same tool writes the plugin's.
_FILES_TRIED = 3
_LEAST_SHARE = 1 / 6  # Of a copy's lines that are as they were.
_FEW_LINES = 6  # A formatter may have changed all of so few.
_Place = tuple[str, tuple[str, ...]]  # A file, and the path of a definition in it.


class Copy(NamedTuple):
    """`block` is None for a whole file."""

    file: PythonFile
    block: Block | None
    original: Target


class _Candidate(NamedTuple):
    score: float
    original: Target


def copies_in(files: Sequence[PythonFile], release: Tracer) -> list[Copy]:
    entries = {file: Entry("copies", file.digest, file.path.name, release.tree.identity) for file in files}
    rows = {}
    for file, entry in entries.items():
        try:
            rows[file] = entry.read()
        except LookupError:
            continue
    if unknown := [file for file in files if file not in rows]:
        search = _Search(release, unknown)
        rows.update({file: entries[file].write(list(search.rows_for(file))) for file in unknown})
    return [
        Copy(file, None if position is None else file.facts.blocks[position], Target(module, tuple(path)))
        for file in files
        for position, module, path in rows[file]
    ]


class _Search:
    """Lines that a copy shares with a file lead to that file. Its definitions are then compared word by word."""

    def __init__(self, release: Tracer, files: Sequence[PythonFile]) -> None:
        self.release = release
        self._holders = cache(self._find_holders)
        self._namesakes = cache(self._find_namesakes)
        self._lines = {file: list(map(_if_telling, file.lines)) for file in files}
        wanted = {line for lines in self._lines.values() for line in lines if line}
        self.homes: dict[bytes, list[str]] = defaultdict(list)
        for path in filter(_GENERATED.__ne__, release.tree.paths) if wanted else ():
            for line in wanted.intersection(map(bytes.strip, release.tree.read(path).split(b"\n"))):
                self.homes[line].append(path)

    def rows_for(self, file: PythonFile) -> Iterator[tuple[int | None, str, tuple[str, ...]]]:
        """The position of each block that is a copy, with its original. A copy's parts are known by name."""
        originals: dict[tuple[str, ...], Target] = {}
        if fork := self._of_file(file):
            originals[()] = fork
            yield None, fork.module, ()
        for position, block in enumerate(file.facts.blocks):
            if file.is_setter_or_deleter(block):  # It counts as a part of its class.
                continue
            holder = originals.get(tuple(block.path[:-1]))
            original = (holder and self._namesake_in(holder, block)) or self._of_block(file, block)
            around = [originals.get(tuple(block.path[:depth])) for depth in range(1, len(block.path))]
            if original and original not in around:  # A large inner class looks much like the one that holds it.
                originals[tuple(block.path)] = original
                yield position, original.module, original.path

    def _of_file(self, file: PythonFile) -> Target | None:
        lines = set(filter(None, self._lines[file]))
        for path, shared in self._files_sharing(lines)[:1]:
            # A file with a single definition is that definition's copy.
            if shared * 4 >= len(lines) and sum(len(block.path) == 1 for block in file.facts.blocks) != 1:
                ours, theirs = code.profile(file.text), code.profile(self.release.tree.text(path))
                if ours.total() >= _SMALLEST and code.likeness(ours, theirs) >= _ALIKE:
                    return Target(module_name(path), ())
        return None

    def _namesake_in(self, holder: Target, block: Block) -> Target | None:
        path = (*holder.path, block.path[-1])
        is_there = path in self.release.blocks(self.release.resolver.file_of(holder.module) or "")
        if not is_there and len(path) > (1 if block.kind == "class" else 2):  # The skimmed blocks lack inner classes.
            symbol = self.release.resolver.resolve(holder.module, path).symbol
            is_there = symbol is not None and (symbol.module, symbol.path) == (holder.module, path)
        return Target(holder.module, path) if is_there else None

    def _of_block(self, file: PythonFile, block: Block) -> Target | None:
        text = "\n".join(file.lines[block.line - 1 : block.last_line])
        outermost = file.blocks_at(block.line)[0].line
        heading = re.findall(r"\w+", " ".join(file.lines[outermost - 1 : outermost + 3]).partition(":")[0])
        candidates = []
        lines = set(filter(None, self._lines[file][block.first_line - 1 : block.last_line]))
        for path, their_path in dict.fromkeys([*self._by_shared_lines(lines), *self._by_name(block, heading, lines)]):
            their_text = self.release.blocks(path).get(their_path, "")
            is_same_kind = their_text.startswith("\nclass ") == (block.kind == "class")
            if not is_same_kind or not len(text) / 3 < len(their_text) < len(text) * 3:
                continue
            ours, is_namesake = code.profile(text), their_path[-1] == block.path[-1]
            likeness = code.likeness(ours, code.profile(their_text)) if ours.total() >= _SMALLEST else 0
            if likeness >= (_ALIKE_BY_NAME if is_namesake else _ALIKE):
                # vLLM's models are near copies of each other, so names settle a close race.
                hints = [is_namesake, their_path[0] in heading, path.rpartition("/")[2] == file.path.name]
                candidates.append(_Candidate(likeness + 0.05 * sum(hints), Target(module_name(path), their_path)))
        return max(candidates, key=lambda one: one.score).original if candidates else None

    def _by_shared_lines(self, lines: set[bytes]) -> list[_Place]:
        shared: Counter[_Place] = Counter()
        for path, count in self._files_sharing(lines)[:_FILES_TRIED]:
            if count >= len(lines) * _LEAST_SHARE:
                holders = self._holders(path)
                shared.update((path, holder) for line in sorted(lines) for holder in holders.get(line, ()))
        least = max([len(lines) * _LEAST_SHARE, *(count / 2 for count in shared.values())])
        return [place for place, count in shared.most_common(2 * _FILES_TRIED) if count >= least]

    def _by_name(self, block: Block, heading: list[str], lines: set[bytes]) -> list[_Place]:
        by_class = self._namesakes(block.path[-1]) if block.last_line > block.line + 1 else {}
        is_common = sum(map(len, by_class.values())) > _MOST_HOMES  # Then its class's heading may still tell which.
        namesakes = [place for cls in (heading if is_common else by_class) for place in by_class.get(cls, ())]
        if len(lines) <= _FEW_LINES:
            return namesakes
        files = {path for line in lines for path in self.homes.get(line, ())}
        return [(path, name) for path, name in namesakes if path in files]

    def _find_namesakes(self, name: str) -> dict[str, list[_Place]]:
        """The file and path of each, by the name of its class."""
        found: dict[str, list[_Place]] = {}
        for file, path in self.release.catalog.files_defining(name):
            found.setdefault("".join(path[:-1]), []).append((file, path))
        return found

    def _find_holders(self, path: str) -> dict[bytes, list[tuple[str, ...]]]:
        """For each line of a file that the plugin has too, the definitions that it is in."""
        holders = defaultdict(list)
        for holder, text in self.release.blocks(path).items():
            for line in self.homes.keys() & map(bytes.strip, text.encode().split(b"\n")):
                holders[line].append(holder)
        return holders

    def _files_sharing(self, lines: set[bytes]) -> list[tuple[str, int]]:
        """With the number of lines, most first."""
        homes = (self.homes.get(line, []) for line in sorted(lines))
        return Counter(path for paths in homes if len(paths) <= _MOST_HOMES for path in paths).most_common()


def _if_telling(line: str) -> bytes:
    """Empty for a line that could be anywhere."""
    stripped = line.strip().encode()
    is_telling = len(stripped) >= _TELLING_LINE and not stripped.startswith((b"from ", b"import ", b"# SPDX"))
    return stripped if is_telling else b""
