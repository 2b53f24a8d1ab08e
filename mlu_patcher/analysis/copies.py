"""The copies whose original has changed."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from mlu_patcher.analysis import code
from mlu_patcher.analysis.cache import remember
from mlu_patcher.analysis.concerns import Code, Concern, Names, first_found
from mlu_patcher.analysis.drift import TargetSource, difference, locate
from mlu_patcher.analysis.members import vllm_ancestors
from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.analysis.names.symbols import Scope, Symbol
from mlu_patcher.analysis.originals import Copy
from mlu_patcher.analysis.release import Release
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.manifest.names import Target
from mlu_patcher.merge.texts import is_merged_already

_HEAD = ("import", "module")


class Stale(NamedTuple):
    copy: Copy
    old: TargetSource
    new: TargetSource
    diff: str
    is_delegate: bool = False  # `new` is another function, which has taken over the logic.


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
    before, after = compared_lines(copy, old, new)
    if code.same_code(before, after) or _has_taken(_own_remainder(copy), before, after):
        return None
    return code.unified_diff(before, after, old.label, new.label)


def compared_lines(copy: Copy, old: TargetSource, new: TargetSource) -> tuple[list[str], list[str]]:
    """The part of the original that this copy answers for, as it was and as it is."""
    if copy.block and copy.block.kind == "function":
        return old.lines, new.lines
    left_out = _speaking_for_themselves(copy, old)
    before, after = (_remainder(one.release.resolver, one.symbols[0], left_out) for one in (old, new))
    return before, after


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
