"""The copies whose original has changed."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mlu_patcher.check.code.comparison import Comparison
from mlu_patcher.check.code.copies.originals import Copy, copies_in
from mlu_patcher.check.code.members import vllm_ancestors
from mlu_patcher.check.drift import Version, difference, locate
from mlu_patcher.check.workspace import Workspace
from mlu_patcher.editing.merge.reversal import is_merged_already
from mlu_patcher.manifest.names import Target
from mlu_patcher.source.cache import remember
from mlu_patcher.source.read import code
from mlu_patcher.source.read.outline import Scope

_HEAD = ("import", "module")


class Stale(NamedTuple):
    copy: Copy
    old: Version
    new: Version
    diff: str


def copies_of(comparison: Comparison) -> list[Copy]:
    readable = [file for file in comparison.plugin.checked if not file.facts.problem]
    return copies_in(readable, comparison.then.workspace.tracer) if comparison.then else []


def stale_among(copies: Iterable[Copy], comparison: Comparison) -> Iterator[Stale]:
    if comparison.then is None:
        return
    # Edits are the user's own changes, so it is upstream's text that counts.
    now, then = (scene.workspace.upstream for scene in (comparison.now, comparison.then))
    for copy in copies:
        if _is_untouched(copy.original, now, then) or (
            copy.block and not comparison.earlier(copy.file, copy.block.line)
        ):
            continue
        old, new = locate(copy.original, then, now), locate(copy.original, now, then)
        if old and new and not _inherits_from(comparison, copy, new.target) and (diff := _change(copy, old, new)):
            yield Stale(copy, old, new, diff)


def _is_untouched(original: Target, now: Workspace, then: Workspace) -> bool:
    """By its text, which spares parsing. A block's text lacks its decorators, so those are looked at too."""
    path = then.resolver.file_of(original.module) or ""
    old, new = then.tracer, now.tracer
    if not new.tree.has_file(path):
        return False
    if old.tree.content_key(path) == new.tree.content_key(path):
        return True
    texts = [tracer.blocks(path).get(original.path) for tracer in (old, new)]
    if texts[0] is None or texts[0] != texts[1]:
        return False
    above = [tracer.tree.text(path).partition(texts[0])[0].rpartition("\n\n")[2] for tracer in (old, new)]
    return above[0] == above[1]


def _inherits_from(comparison: Comparison, copy: Copy, original: Target) -> bool:
    """A subclass gets what its base gains. Its methods may still be copies."""
    cls = comparison.now.symbol_of(copy.file, copy.block) if copy.block and copy.block.kind == "class" else None
    return cls is not None and str(original) in map(str, vllm_ancestors(comparison.now.resolver, cls))


def _change(copy: Copy, old: Version, new: Version) -> str | None:
    """For a class or a file, the change outside the definitions that it had, since each of those speaks for itself."""
    if copy.block and copy.block.kind == "function":
        diff, ours = difference(old, new), copy.file.code_of(copy.block)
        return diff if diff and not _is_up_to_date(ours, old.lines, new.lines) else None
    had = {name for name, kinds in _kinds_in(old).items() if kinds <= {"function", "class"}}
    own = {
        block.path[-1] for block in copy.file.facts.blocks if block.path[:-1] == (copy.block.path if copy.block else [])
    }
    before, after = _remainder(old, had | own), _remainder(new, had | own)
    if code.same_code(before, after) or _has_taken(_own_remainder(copy), before, after):
        return None
    return code.unified_diff(before, after, old.label, new.label)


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


def _scope_of(version: Version) -> Scope:
    symbol = version.symbols[0]
    if symbol.kind == "module":
        return version.workspace.resolver.scope(symbol.module) or Scope({})
    return Scope(symbol.definition.members or {})


def _kinds_in(version: Version) -> dict[str, set[str]]:
    scope = _scope_of(version)
    return {name: {definition.kind for definition in scope.get(name)} for name in scope.names}


def _remainder(version: Version, names: set[str]) -> list[str]:
    """Its lines without these definitions, its imports and its blank lines."""
    scope, symbol = _scope_of(version), version.symbols[0]
    definitions = [one for name in scope.names for one in scope.get(name) if name in names or one.kind in _HEAD]
    left_out = {line for one in definitions for line in range(one.first_line, one.last_line + 1)}
    lines = version.parts[0]
    kept: list[str] = []
    for number, line in enumerate(lines, symbol.definition.first_line):
        if number not in left_out and line.strip():
            kept.append(line)
        elif number in left_out and kept and kept[-1].rstrip().endswith(":"):
            kept.append(line[: len(line) - len(line.lstrip())] + "pass")  # So that what is left still parses.
    return kept
