"""Merging upstream's changes into all the stale copies of each file."""

import ast
import re
from collections import Counter, defaultdict
from functools import cache
from itertools import groupby
from typing import NamedTuple

from mlu_patcher import syntax
from mlu_patcher.authoring.carrying_copies import is_copy_of
from mlu_patcher.authoring.copying import copy_function
from mlu_patcher.authoring.import_text import with_imports
from mlu_patcher.authoring.python_text import Editor, flush_left
from mlu_patcher.authoring.upgrading.import_edits import Binding, is_needed_elsewhere, rewrite_imports
from mlu_patcher.authoring.upgrading.merge.merger import Merger
from mlu_patcher.authoring.upgrading.merge.planning import Conflict
from mlu_patcher.authoring.upgrading.merge.statements import Side, Statement
from mlu_patcher.authoring.upgrading.needs import Draft, Needs
from mlu_patcher.authoring.upgrading.neighbours import Neighbours, takes_the_same_calls
from mlu_patcher.authoring.upgrading.outcome import Mend, Unmerged, Upgrade
from mlu_patcher.authoring.upgrading.package import Share
from mlu_patcher.check.code.comparison import Comparison
from mlu_patcher.check.code.copies.originals import Copy
from mlu_patcher.check.code.copies.stale import Stale, copies_of, stale_among
from mlu_patcher.check.code.reading.facts import Import
from mlu_patcher.check.code.reading.plugin import PythonFile
from mlu_patcher.check.drift import Version
from mlu_patcher.check.findings import listed
from mlu_patcher.editing.text import Splice
from mlu_patcher.source.read import code
from mlu_patcher.source.read.symbols import shape_of

_RECOGNISABLE = 0.2
_SUBSTANTIAL = 200  # Pairs of words.
_FOR_CUDA = re.compile(
    r"[\w.]*(?:cuda(?!_?graph)|nvidia|nvtx|nvml|nccl|cublas|cudnn|cutlass|flashinfer|flash_attn|deep_gemm)[\w.]*"
    r"|\bops\.[\w.]+|\w*device_capability\w*",
    re.IGNORECASE,
)
_NEEDS_ITS_CLASS = re.compile(r"\bsuper\(\s*\)|\b__class__\b|\.__\w*[^_\W]_?\b")


class _Merge(NamedTuple):
    draft: Draft
    splices: list[Splice]
    imports: list[Binding]
    moot: list[str]


def merge_copies(share: Share, upgrade: Upgrade) -> None:
    copies = _copies_in(share)
    upgrade.whole_copies.update(
        (copy.file.path, _within(copy)) for copy in copies if not copy.block or copy.block.kind == "class"
    )
    by_file: dict[PythonFile, list[Stale]] = defaultdict(list)
    for stale in stale_among(copies, share.comparison):
        block = stale.copy.block
        if block is None or share.comparison.now.runs(stale.copy.file, block.line, 1 << 30):
            by_file[stale.copy.file].append(stale)
    neighbours = Neighbours(share.comparison)
    of_file = {
        file: list(some) for file, some in groupby(sorted(copies, key=lambda one: one.file.path), lambda one: one.file)
    }
    for file, stales in by_file.items():
        _FileMerge(share.comparison, neighbours, of_file[file], upgrade).run(file, stales)


def _copies_in(share: Share) -> list[Copy]:
    """A replacement is a copy of its own target before it is one of anything else, however short it is."""
    comparison = share.comparison
    assert comparison.then is not None
    found = {(copy.file.path, _within(copy), copy.block and copy.block.line): copy for copy in copies_of(comparison)}
    for replacement in share.own:
        file, original = (
            comparison.plugin.by_path.get(replacement.file),
            comparison.then.follow(replacement.target).symbol,
        )
        if file is None or file not in comparison.plugin.checked or replacement.decorates or original is None:
            continue
        theirs = "\n".join(comparison.then.resolver.lines_of(original))
        for block in file.facts.blocks:
            is_the_replacement = tuple(block.path) == replacement.path and block.kind == original.kind == "function"
            if is_the_replacement and is_copy_of(theirs, "\n".join(file.code_of(block))):
                found[file.path, replacement.path, block.line] = Copy(file, block, replacement.target)
    functions = {
        (path, within) for (path, within, _), copy in found.items() if copy.block and copy.block.kind == "function"
    }
    foreign = {(one.file, one.path) for one in share.foreign} - {(one.file, one.path) for one in share.own}
    return [
        copy
        for (path, within, _), copy in found.items()
        if not any(
            (path, within[:depth]) in functions for depth in range(len(within))
        )  # It is merged with the outer one.
        and not any((path, within[: depth + 1]) in foreign for depth in range(len(within)))
    ]


class _FileMerge:
    def __init__(self, comparison: Comparison, neighbours: Neighbours, copies: list[Copy], upgrade: Upgrade) -> None:
        self._comparison, self._neighbours, self._copies, self._upgrade = comparison, neighbours, copies, upgrade

    def run(self, file: PythonFile, stales: list[Stale]) -> None:
        ours, needs = Side(file.text), Needs(self._comparison, file, self._copies)
        merges: list[_Merge] = []
        # A file's and a class's own additions first, since their functions may need those.
        for stale in sorted(stales, key=lambda one: (bool(one.copy.block), one.copy.block and one.copy.block.kind)):
            try:
                merges.append(self._merge(stale, ours, needs))
            except Conflict as conflict:
                self._leave(stale, str(conflict))
        while refusal := self._neighbours.first_misfit([merge.draft for merge in merges], stales):
            draft, reason = refusal
            self._leave(draft.stale, reason)
            merges = [merge for merge in merges if merge.draft is not draft]
        if splices := [splice for merge in merges for splice in merge.splices]:
            text = ours.source.spliced(splices)
            imports = list(dict.fromkeys(binding for merge in merges for binding in merge.imports))
            self._upgrade.changes.put(file.path, with_imports(self._without_orphans(file, text), imports))
        self._upgrade.mends += [_mend(merge) for merge in merges]

    def _merge(self, stale: Stale, side: Side, needs: Needs) -> _Merge:
        block = stale.copy.block
        ours = side.definition_at(block.first_line) if block else Statement(side, side.source.tree)
        if len(stale.old.symbols) + len(stale.new.symbols) > 2:
            raise Conflict("upstream defines it in several ways")
        if stale.old.symbols[0].kind != stale.new.symbols[0].kind:
            raise Conflict(f"the original is no longer a {stale.old.symbols[0].kind}")
        if reason := self._upgrade.vetoes.get((stale.copy.file.path, _within(stale.copy))):
            raise Conflict(reason)
        if block and sum(other.path == block.path for other in stale.copy.file.facts.blocks) > 1:
            raise Conflict("your code defines it more than once, as a property with a setter does")
        if _is_rewritten(stale):
            raise Conflict("upstream has rewritten it, or its class, beyond recognition")
        base, theirs = (self._original(version, stale, ours) for version in (stale.old, stale.new))
        merger = self._merger(stale, base, ours, theirs)
        if merger.splices and merger.moot:
            raise Conflict(f"part of upstream's change, `{merger.moot[0]}`, is in code that your copy has dropped")
        start, end = side.source.line_span(ours.node) if block else (0, len(side.source.text))
        shifted = [Splice(one.start - start, one.end - start, one.text) for one in merger.splices]
        before = side.source.text[start:end]
        after = _applied(before, shifted)
        draft = Draft(
            stale,
            *map(_without_margin, (before, after)),
            *(_without_margin(one.indent + one.text) for one in (base, theirs)),
        )
        self._require_settled(draft, base, theirs)
        return _Merge(draft, merger.splices, needs.imports_for(draft), merger.moot)

    def _merger(self, stale: Stale, base: Statement, ours: Statement, theirs: Statement) -> Merger:
        merger, block = Merger(base, ours, theirs), stale.copy.block
        if block and block.kind == "function":
            merger.function()
        else:
            inner = [one for one in self._copies if one.block and one.block.path[:-1] == (block.path if block else [])]
            merger.remainder({one.block.path[-1]: one.original.name for one in inner if one.block})
        return merger

    def _require_settled(self, draft: Draft, base: Statement, theirs: Statement) -> None:
        """A second run must not make the change again."""
        side = Side(draft.after)
        again = Statement(side, side.source.tree.body[0] if draft.stale.copy.block else side.source.tree)
        try:
            splices = self._merger(draft.stale, base, again, theirs).splices
        except Conflict:
            return
        if side.source.spliced(splices) != draft.after:
            raise Conflict("upstream's change fits your copy in more than one place")

    def _original(self, version: Version, stale: Stale, ours: Statement) -> Statement:
        """In the form that the copy has: outside its class, or with the module's variables as `upstream.name`."""
        symbol, resolver = version.symbols[0], version.workspace.resolver
        if symbol.kind == "module":
            side = _side_of(resolver.text(symbol.module))
            return Statement(side, side.source.tree)
        assert stale.copy.block is not None
        own = self._comparison.now.symbol_of(stale.copy.file, stale.copy.block)
        is_detached = len(symbol.path) > 1 and not ours.indent
        needs_its_class = any(_NEEDS_ITS_CLASS.search("\n".join(one.lines)) for one in (stale.old, stale.new))
        if symbol.kind == "function" and ((is_detached and needs_its_class) or "upstream." in ours.text):
            keeps_kind = bool(own and shape_of(own.definition).binding)
            copy = copy_function(
                resolver, symbol, symbol.path[-1], stays_in_class=not is_detached, keeps_kind=keeps_kind
            )
            return Side(copy.code).definition_at(1)
        return _side_of(resolver.text(symbol.module)).definition_at(symbol.definition.first_line)

    def _without_orphans(self, file: PythonFile, text: str) -> str:
        """The imports that only the old code used go with it, and so do those of what the file now defines."""
        editor, merged = Editor(text), file.as_drafted({file.path: text})
        unused = _mentioned(syntax.parse(file.text)) - _mentioned(editor.tree)
        going = [one for one in merged.facts.imports if one.alias in unused and not _is_for_its_effect(one)]
        plugin = self._comparison.plugin
        going = [one for one in going if not is_needed_elsewhere(one.alias, file, plugin)]
        defined = [{block.path[0] for block in one.facts.blocks} for one in (file, merged)]
        going += [one for one in merged.facts.imports if one.alias in defined[1] - defined[0] and not one.scope]
        rewrite_imports(editor, merged, {(one.line, one.column): [] for one in going})
        return editor.result()

    def _leave(self, stale: Stale, reason: str) -> None:
        versions = ["\n".join(one.lines) + "\n" for one in (stale.old, stale.new)]
        unmerged = Unmerged(
            stale.copy.file.path, _within(stale.copy), str(stale.old.target), reason, (versions[0], versions[1])
        )
        self._upgrade.unmerged.append(unmerged)


def _is_rewritten(stale: Stale) -> bool:
    """Then the name has gone to other code, which the copy's author did not choose."""
    texts = []
    for version in (stale.old, stale.new):
        resolver, symbol = version.workspace.resolver, version.symbols[0]
        outermost = resolver.resolve(symbol.module, symbol.path[:1]).symbol
        texts.append("\n".join(resolver.lines_of(outermost) if outermost and symbol.path else version.lines))
    old, new = map(code.profile, texts)
    return new.total() >= _SUBSTANTIAL and code.likeness(old, new) < _RECOGNISABLE


@cache
def _side_of(text: str) -> Side:
    return Side(text)


def _applied(text: str, splices: list[Splice]) -> str:
    parts, position = [], 0
    for start, end, new in sorted(splices, key=lambda one: (one.start, one.end)):
        if start < position:
            raise Conflict("two of upstream's changes fall on one place in your copy")
        parts += [text[position:start], new]
        position = end
    return "".join([*parts, text[position:]])


def _without_margin(text: str) -> str:
    try:
        flush = flush_left(text.removesuffix("\n").split("\n")) if text[:1] in " \t" else text
        syntax.parse(flush)
    except syntax.UNPARSABLE as error:
        raise Conflict(f"the merged code would not parse: {getattr(error, 'msg', error)}") from None
    return flush


def _is_for_its_effect(imported: Import) -> bool:
    """`import a.b` may be. A function's own imports are merged with its other statements."""
    return bool(imported.scope) or (imported.binds_root and "." in imported.module)


def _mentioned(tree: ast.Module) -> set[str]:
    """Also the words in strings, which may be annotations."""
    words: set[str] = set()
    for node in ast.walk(tree):
        words.update([node.id] if isinstance(node, ast.Name) else re.findall(r"\w+", syntax.text_of(node) or ""))
    return words


def _within(copy: Copy) -> tuple[str, ...]:
    return tuple(copy.block.path) if copy.block else ()


def _mend(merge: _Merge) -> Mend:
    draft, copy = merge.draft, merge.draft.stale.copy
    before, after = (Counter(_FOR_CUDA.findall(code.without_prose(text))) for text in (draft.before, draft.after))
    detail = "merged" if draft.before != draft.after else "nothing to merge"
    name, for_cuda = str(draft.stale.old.target), listed(after - before)
    is_called_otherwise = bool(copy.block and copy.block.kind == "function") and not takes_the_same_calls(draft)
    return Mend(
        "copy", copy.file.path, name, detail, _within(copy), for_cuda, "".join(merge.moot[:1]), is_called_otherwise
    )
