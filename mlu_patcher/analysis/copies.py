"""The project's functions, classes and files that are copies of vLLM's, and those whose original has changed."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from mlu_patcher.analysis import code
from mlu_patcher.analysis.cache import JsonEntry, remember
from mlu_patcher.analysis.concerns import Code, Concern, Names, first_found
from mlu_patcher.analysis.drift import TargetSource, difference, locate
from mlu_patcher.analysis.files.facts import Block
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.members import vllm_ancestors
from mlu_patcher.analysis.names.resolver import Resolver, module_name
from mlu_patcher.analysis.names.symbols import Scope, Symbol
from mlu_patcher.analysis.release import Release
from mlu_patcher.analysis.search import ReleaseSearch
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.manifest.names import Target
from mlu_patcher.merge.texts import is_merged_already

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
_HEAD = ("import", "module")


class Copy(NamedTuple):
    """`block` is None for a whole file."""

    file: PythonFile
    block: Block | None
    original: Target


class _Candidate(NamedTuple):
    score: float
    original: Target


def is_copy_of_target(original: str, replacement: str) -> bool:
    """Whether a replacement was made from its target's code, and not written afresh."""
    return code.likeness(code.profile(original), code.profile(replacement)) >= _ALIKE_TO_TARGET


def copies_in(files: Sequence[PythonFile], release: ReleaseSearch) -> list[Copy]:
    entries = {file: JsonEntry("copies", file.digest, file.path.name, release.tree.identity) for file in files}
    rows = {}
    for file, entry in entries.items():
        try:
            rows[file] = entry.read()
        except LookupError:
            continue
    if unknown := [file for file in files if file not in rows]:
        search = _OriginalSearch(release, unknown)
        rows.update({file: entries[file].write(list(search.rows_for(file))) for file in unknown})
    return [
        Copy(file, None if position is None else file.facts.blocks[position], Target(module, tuple(path)))
        for file in files
        for position, module, path in rows[file]
    ]


class _OriginalSearch:
    """Lines that a copy shares with a file lead to that file. Its definitions are then compared word by word."""

    def __init__(self, release: ReleaseSearch, files: Sequence[PythonFile]) -> None:
        self.release = release
        self._holders = cache(self._find_holders)
        self._same_name = cache(self._find_same_name)
        self._lines = {file: list(map(_if_telling, file.lines)) for file in files}
        wanted = {line for lines in self._lines.values() for line in lines if line}
        self.files_by_line: dict[bytes, list[str]] = defaultdict(list)
        for path in filter(_GENERATED.__ne__, release.tree.paths) if wanted else ():
            for line in wanted.intersection(map(bytes.strip, release.tree.read(path).split(b"\n"))):
                self.files_by_line[line].append(path)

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
            original = (holder and self._same_name_in(holder, block)) or self._of_block(file, block)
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


def _if_telling(line: str) -> bytes:
    """Empty for a line that could be anywhere."""
    stripped = line.strip().encode()
    is_telling = len(stripped) >= _TELLING_LINE and not stripped.startswith((b"from ", b"import ", b"# SPDX"))
    return stripped if is_telling else b""


class Stale(NamedTuple):
    copy: Copy
    old: TargetSource
    new: TargetSource
    diff: str
    is_delegate: bool = False  # `new` is another function, which has taken over the logic.


def copies_of(upgrade: Upgrade) -> list[Copy]:
    readable = [file for file in upgrade.project.checked if not file.facts.problem]
    return copies_in(readable, upgrade.old.release.search) if upgrade.old else []


def stale_among(copies: Iterable[Copy], upgrade: Upgrade) -> Iterator[Stale]:
    if upgrade.old is None:
        return
    # Edits are the user's own changes, so it is upstream's text that counts.
    on_new, on_old = (view.release.upstream for view in (upgrade.new, upgrade.old))
    for copy in copies:
        if _is_untouched(copy.original, on_new, on_old) or (
            copy.block and not upgrade.old_at(copy.file, copy.block.line)
        ):
            continue
        old, new = locate(copy.original, on_old, on_new), locate(copy.original, on_new, on_old)
        if old and new and not _inherits_from(upgrade, copy, new.target) and (diff := _change(copy, old, new)):
            yield Stale(copy, old, new, diff)


def _is_untouched(original: Target, on_new: Release, on_old: Release) -> bool:
    """By its text, which spares parsing. A block's text lacks its decorators, so those are looked at too."""
    path = on_old.resolver.file_of(original.module) or ""
    old, new = on_old.search, on_new.search
    if not new.tree.has_file(path):
        return False
    if old.tree.content_key(path) == new.tree.content_key(path):
        return True
    texts = [search.blocks(path).get(original.path) for search in (old, new)]
    if texts[0] is None or texts[0] != texts[1]:
        return False
    above = [search.tree.text(path).partition(texts[0])[0].rpartition("\n\n")[2] for search in (old, new)]
    return above[0] == above[1]


def _inherits_from(upgrade: Upgrade, copy: Copy, original: Target) -> bool:
    """A subclass gets what its base gains. Its methods may still be copies."""
    cls = upgrade.new.symbol_of(copy.file, copy.block) if copy.block and copy.block.kind == "class" else None
    return cls is not None and str(original) in map(str, vllm_ancestors(upgrade.new.resolver, cls))


def _change(copy: Copy, old: TargetSource, new: TargetSource) -> str | None:
    """For a class or a file, the change outside the definitions that it had, since each of those speaks for itself."""
    if copy.block and copy.block.kind == "function":
        diff, ours = difference(old, new), copy.file.code_of(copy.block)
        return diff if diff and not _is_up_to_date(ours, old.lines, new.lines) else None
    left_out = _speaking_for_themselves(copy, old)
    before, after = (_remainder(one.release.resolver, one.symbols[0], left_out) for one in (old, new))
    if code.same_code(before, after) or _has_taken(_own_remainder(copy), before, after):
        return None
    return code.unified_diff(before, after, old.label, new.label)


def _speaking_for_themselves(copy: Copy, old: TargetSource) -> set[str]:
    """The functions and classes in a copied class or file, and in its original."""
    scope, path = _scope_of(old.release.resolver, old.symbols[0]), copy.block.path if copy.block else []
    had = {name for name in scope.names if {one.kind for one in scope.get(name)} <= {"function", "class"}}
    return had | {block.path[-1] for block in copy.file.facts.blocks if block.path[:-1] == path}


@dataclass(frozen=True)
class _Remainder(Concern):
    """The code of a class or a module, without some of its definitions."""

    names: Names
    left_out: tuple[str, ...]

    def state(self, vllm: Resolver) -> str | None:
        symbol = first_found(vllm, self.names)
        return symbol and code.digest_of_code("\n".join(_remainder(vllm, symbol, set(self.left_out))))


def concern_of(stale: Stale) -> Concern:
    names = tuple(dict.fromkeys([stale.new.target, stale.old.target]))
    if stale.copy.block and stale.copy.block.kind == "function":
        return Code(names)
    return _Remainder(names, tuple(sorted(_speaking_for_themselves(stale.copy, stale.old))))


def _is_up_to_date(ours: list[str], old: list[str], new: list[str]) -> bool:
    """For functions. The last test is the slow one, so it is kept for copies that have all of upstream's new words."""
    if (_has_taken(ours, old, new) and _has_the_new_order(ours, old, new)) or code.same_code(ours, new):
        return True
    mine, before, after = (set(code.words_of(lines)) for lines in (ours, old, new))
    if before == after or not after - before <= mine or (before - after and before - after <= mine):
        return False
    texts = ["\n".join(lines) for lines in (old, ours, new)]
    return bool(remember(("merged already", *texts), lambda: is_merged_already(*texts)))


def _has_taken(ours: list[str], old: list[str], new: list[str]) -> bool:
    """Whether the change is in the copy already: it has all that upstream added, and nothing that upstream removed."""
    mine, before, after = map(code.line_profile, (ours, old, new))
    added, removed = after - before, before - after
    has_the_new = all(mine[pair] >= after[pair] for pair in added)
    return bool(added or removed) and has_the_new and all(mine[pair] <= after[pair] for pair in removed)


def _has_the_new_order(ours: list[str], old: list[str], new: list[str]) -> bool:
    """If upstream has moved lines, which adds and removes nothing. Only lines that it has once tell."""
    mine, before, after = (list(filter(None, map(str.strip, lines))) for lines in (ours, old, new))
    counts = Counter(before), Counter(after)
    telling = {line for line in before if counts[0][line] == counts[1][line] == 1}
    mine, before, after = ([line for line in lines if line in telling] for lines in (mine, before, after))
    return before == after or mine == [line for line in after if line in mine]


def _own_remainder(copy: Copy) -> list[str]:
    """The lines of a copied class or file that lie outside its definitions."""
    file, holder = copy.file, copy.block
    members = (block for block in file.facts.blocks if block.path[:-1] == (holder.path if holder else []))
    inner = (block for block in members if not file.is_setter_or_deleter(block))
    left_out = {line for block in inner for line in range(block.first_line, block.last_line + 1)}
    first, last = (holder.first_line, holder.last_line) if holder else (1, len(file.lines))
    return [file.lines[line - 1] for line in range(first, last + 1) if line not in left_out]


def _scope_of(vllm: Resolver, symbol: Symbol) -> Scope:
    if symbol.kind == "module":
        return vllm.scope(symbol.module) or Scope({})
    return Scope(symbol.definition.members or {})


def _remainder(vllm: Resolver, symbol: Symbol, names: set[str]) -> list[str]:
    """Its lines without these definitions, its imports and its blank lines."""
    scope = _scope_of(vllm, symbol)
    definitions = [one for name in scope.names for one in scope.get(name) if name in names or one.kind in _HEAD]
    left_out = {line for one in definitions for line in range(one.first_line, one.last_line + 1)}
    lines = vllm.text(symbol.module).split("\n") if symbol.kind == "module" else code.code_lines(vllm, symbol)
    kept: list[str] = []
    for number, line in enumerate(lines, symbol.definition.first_line):
        if number not in left_out and line.strip():
            kept.append(line)
        elif number in left_out and kept and kept[-1].rstrip().endswith(":"):
            kept.append(line[: len(line) - len(line.lstrip())] + "pass")  # So that what is left still parses.
    return kept
