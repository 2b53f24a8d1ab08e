"""The project's functions, classes and files that are copies of vLLM's, each with its original."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from mlu_patcher.analysis import code
from mlu_patcher.analysis.cache import JsonEntry
from mlu_patcher.analysis.files.facts import Block
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.members import vllm_ancestors
from mlu_patcher.analysis.names.resolver import module_name
from mlu_patcher.analysis.names.symbols import Definition, Scope
from mlu_patcher.analysis.overrides import replaced_in
from mlu_patcher.analysis.release import Release
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.manifest.names import Target
from mlu_patcher.pycode.syntax import last_name

# A copy is known by one measure, its likeness to the original. The more else is known, the less of that it takes.
_ALIKE = 0.6
_ALIKE_BY_NAME = 0.5  # Enough for one that has kept its name.
_ALIKE_TO_TARGET = 0.4  # Enough for a replacement, whose manifest says what it stands for.
_SMALLEST = 20  # Pairs of words. Anything smaller looks like too much else.
_TELLING_LINE = 24  # Bytes. A shorter line could be anywhere.
_MOST_FILES = 12  # A line or a name that more files have says nothing of where it is from.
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
    level: str = ""  # The vLLM that it was last level with, if the lock file says.

    @property
    def path(self) -> tuple[str, ...]:
        return tuple(self.block.path) if self.block else ()


class _Hints(NamedTuple):
    """What is known of one file's originals before any code is compared."""

    replaced: list[tuple[Block, Target]]  # Its definitions, with what each is assigned to or overrides.
    recorded: dict[str, Target | None]  # From the lock, by dotted path. None is for what is no copy.
    subclasses: list[Block]  # Its classes that inherit from one of vLLM's.


class _Candidate(NamedTuple):
    score: float
    original: Target


def is_copy_of_target(original: str, replacement: str) -> bool:
    """Whether a replacement was made from its target's code, and not written afresh."""
    return code.likeness(code.profile(original), code.profile(replacement)) >= _ALIKE_TO_TARGET


def copies_of(upgrade: Upgrade) -> list[Copy]:
    """An original comes from the lock, else from what the copy is assigned to or overrides, else from likeness."""
    if upgrade.old is None:
        return []
    project = upgrade.project
    files = [file for file in project.checked if not file.facts.problem]
    records = {record[:2]: record for record in project.lock.copies}
    hints: dict[Path, _Hints] = defaultdict(lambda: _Hints([], {}, []))
    for file, block, original in replaced_in(upgrade, upgrade.old):
        hints[file.path].replaced.append((block, Target(original.module, original.path)))
    for file, block, _ in upgrade.classes:
        if (cls := upgrade.old.symbol_of(file, block)) and vllm_ancestors(upgrade.old.resolver, cls):
            hints[file.path].subclasses.append(block)
    for record in records.values():
        hints[record.file].recorded[record.within] = record.original
    renamed = {_tail(one.original): one for one in records.values() if one.original and project.has_lost(*one[:2])}
    unchecked = project.lock.unchecked

    def with_level(copy: Copy) -> Copy:
        record = records.get((copy.file.path, ".".join(copy.path))) or renamed.get(_tail(copy.original))
        if record and record.original:
            return copy._replace(original=record.original, level=record.level_with)
        return copy._replace(level=unchecked.get(copy.file.path, ""))

    old = upgrade.old.release.upstream
    copies = _copies_in(files, hints, old)
    classes = {(copy.file, copy.path): copy.original for copy in copies if copy.block and copy.block.kind == "class"}
    return [with_level(_from_its_class(copy, classes.get((copy.file, copy.path[:-1])), old)) for copy in copies]


def _from_its_class(copy: Copy, holder: Target | None, release: Release) -> Copy:
    """A copy of a whole subclass overrides what that does, and its methods are from the subclass, not from the base."""
    if holder is None or copy.block is None or copy.original == Target(holder.module, (*holder.path, copy.path[-1])):
        return copy
    cls, resolver = release.target(holder).symbol, release.resolver
    bases = resolver.classes.source_ancestors(cls) if cls and cls.kind == "class" else []
    if not any((base.module, base.path) == (copy.original.module, copy.original.path[:-1]) for base in bases):
        return copy
    candidates = [resolver.classes.member(bases[0], copy.path[-1]).symbol, release.target(copy.original).symbol]
    ours = code.profile("\n".join(copy.file.code_of(copy.block)))
    scores = {
        Target(one.module, one.path): code.likeness(ours, code.profile("\n".join(resolver.lines_of(one))))
        for one in reversed(candidates)
        if one and one.kind == "function"
    }
    return copy._replace(original=max(scores, key=scores.__getitem__, default=copy.original))


def _tail(name: Target) -> tuple[str, ...]:
    """What stays of a name when its module moves."""
    return last_name(name.module), *name.path


def _is_made_from(release: Release, original: Target, file: PythonFile, block: Block) -> bool:
    symbol = release.target(original).symbol
    if symbol is None or symbol.kind != "function" or block.kind != "function":
        return False
    ours = "\n".join(file.lines[block.line - 1 : block.last_line])
    is_large_enough = code.profile(ours).total() >= _SMALLEST
    return is_large_enough and is_copy_of_target("\n".join(release.resolver.lines_of(symbol)), ours)


def _copies_in(files: Sequence[PythonFile], hints: Mapping[Path, _Hints], release: Release) -> list[Copy]:
    entries = {
        file: JsonEntry("copies", file.digest, file.path.name, release.search.tree.identity, ascii(hints[file.path]))
        for file in files
    }
    rows = {}
    for file, entry in entries.items():
        try:
            rows[file] = entry.read()
        except LookupError:
            continue
    if unknown := [file for file in files if file not in rows]:
        search = _OriginalSearch(release, unknown)
        rows.update({file: entries[file].write(list(search.rows_for(file, hints[file.path]))) for file in unknown})
    return [
        Copy(file, None if position is None else file.facts.blocks[position], Target(module, tuple(path)))
        for file in files
        for position, module, path in rows[file]
    ]


class _OriginalSearch:
    """Lines that a copy shares with a file lead to that file. Its definitions are then compared word by word."""

    def __init__(self, release: Release, files: Sequence[PythonFile]) -> None:
        self._upstream, self.release = release, release.search
        self._holders = cache(self._find_holders)
        self._same_name = cache(self._find_same_name)
        self._lines = {file: list(map(_if_telling, file.lines)) for file in files}
        wanted = {line for lines in self._lines.values() for line in lines if line}
        self.files_by_line: dict[bytes, list[str]] = defaultdict(list)
        for path in filter(_GENERATED.__ne__, self.release.tree.paths) if wanted else ():
            for line in wanted.intersection(map(bytes.strip, self.release.tree.read(path).split(b"\n"))):
                self.files_by_line[line].append(path)

    def rows_for(self, file: PythonFile, hints: _Hints) -> Iterator[tuple[int | None, str, tuple[str, ...]]]:
        """The position of each block that is a copy, with its original. A copy's parts are known by name."""
        made_from = (pair for pair in reversed(hints.replaced) if _is_made_from(self._upstream, pair[1], file, pair[0]))
        known = {".".join(block.path): original for block, original in made_from} | hints.recorded
        originals: dict[tuple[str, ...], Target] = {}
        if fork := known[""] if "" in known else self._of_file(file):
            originals[()] = fork
            yield None, fork.module, ()
        for position, block in enumerate(file.facts.blocks):
            if file.is_setter_or_deleter(block):  # It counts as a part of its class.
                continue
            holder, name = originals.get(tuple(block.path[:-1])), ".".join(block.path)
            if name in known:
                original = known[name]
            else:
                original = holder and self._same_name_in(holder, block)
                original = original or self._of_block(file, block) or self._with_its_heading(file, block, hints)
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

    def _same_name_in(self, holder: Target, block: Block) -> Target | None:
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
            ours, has_same_name = code.profile(text), their_path[-1] == block.path[-1]
            likeness = code.likeness(ours, code.profile(their_text)) if ours.total() >= _SMALLEST else 0
            if likeness >= (_ALIKE_BY_NAME if has_same_name else _ALIKE):
                # vLLM's models are near copies of each other, so names settle a close race.
                hints = [has_same_name, their_path[0] in heading, path.rpartition("/")[2] == file.path.name]
                candidates.append(_Candidate(likeness + 0.05 * sum(hints), Target(module_name(path), their_path)))
        return max(candidates, key=lambda one: one.score).original if candidates else None

    def _with_its_heading(self, file: PythonFile, block: Block, hints: _Hints) -> Target | None:
        """A class with the name and the bases of one of vLLM's, and mostly its members, is a copy at any length.

        Only a base of vLLM's says that much: any model may have an `Attention(nn.Module)`. Others must be alike too.
        """
        definitions = Scope(file.facts.outline or {}).get(block.path[0]) if len(block.path) == 1 else []
        ours = next((one for one in definitions if one.kind == "class" and one.first_line == block.first_line), None)
        if ours is None:
            return None
        candidates, text = [], "\n".join(file.code_of(block))
        for path, their_path in self._same_name(block.path[0]).get("", [])[:_MOST_FILES]:
            theirs = self.release.resolver.resolve(module_name(path), their_path).symbol
            if theirs and theirs.kind == "class" and _has_the_heading_of(ours, theirs.definition):
                their_text = self.release.blocks(path)[their_path]
                likeness = code.likeness(code.profile(text), code.profile(their_text))
                if block in hints.subclasses or likeness >= _ALIKE_BY_NAME:
                    candidates.append(_Candidate(likeness, Target(module_name(path), their_path)))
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
        by_class = self._same_name(block.path[-1]) if block.last_line > block.line + 1 else {}
        is_common = sum(map(len, by_class.values())) > _MOST_FILES  # Then its class's heading may still tell which.
        same_name = [place for cls in (heading if is_common else by_class) for place in by_class.get(cls, ())]
        if len(lines) <= _FEW_LINES:
            return same_name
        files = {path for line in lines for path in self.files_by_line.get(line, ())}
        return [(path, name) for path, name in same_name if path in files]

    def _find_same_name(self, name: str) -> dict[str, list[_Place]]:
        """The file and path of each, by the name of its class."""
        found: dict[str, list[_Place]] = {}
        for file, path in self.release.catalog.files_defining(name):
            found.setdefault("".join(path[:-1]), []).append((file, path))
        return found

    def _find_holders(self, path: str) -> dict[bytes, list[tuple[str, ...]]]:
        """For each line of a file that the plugin has too, the definitions that it is in."""
        holders = defaultdict(list)
        for holder, text in self.release.blocks(path).items():
            for line in self.files_by_line.keys() & map(bytes.strip, text.encode().split(b"\n")):
                holders[line].append(holder)
        return holders

    def _files_sharing(self, lines: set[bytes]) -> list[tuple[str, int]]:
        """With the number of lines, most first."""
        holders = (self.files_by_line.get(line, []) for line in sorted(lines))
        return Counter(path for paths in holders if len(paths) <= _MOST_FILES for path in paths).most_common()


def _has_the_heading_of(ours: Definition, theirs: Definition) -> bool:
    own, other = (set(one.members["names"]) - {"__init__"} for one in (ours, theirs))
    has_the_bases = list(map(last_name, ours.bases)) == list(map(last_name, theirs.bases))
    return has_the_bases and (2 * len(own & other) >= len(own) if own else bool(ours.bases))


def _if_telling(line: str) -> bytes:
    """Empty for a line that could be anywhere."""
    stripped = line.strip().encode()
    is_telling = len(stripped) >= _TELLING_LINE and not stripped.startswith((b"from ", b"import ", b"# SPDX"))
    return stripped if is_telling else b""
