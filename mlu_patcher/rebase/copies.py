"""Merging upstream's changes into all the stale copies of each file."""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import chain, groupby
from typing import NamedTuple

from mlu_patcher.analysis import code
from mlu_patcher.analysis.code import words_of
from mlu_patcher.analysis.copies import Copy, Stale, copies_of, is_copy_of_target, stale_among
from mlu_patcher.analysis.copying import copy_function
from mlu_patcher.analysis.drift import TargetSource, new_name_of
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.import_edits import Binding, without_orphans
from mlu_patcher.analysis.names.symbols import shape_of
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check.findings import listed
from mlu_patcher.check.fixes.merge_checks import Merge
from mlu_patcher.check.fixes.merge_checks.callers import Surroundings, takes_the_same_calls
from mlu_patcher.check.fixes.merge_checks.missing_names import NeededNames, added_functions
from mlu_patcher.check.fixes.merge_checks.partial_changes import partial_changes
from mlu_patcher.manifest.names import Target
from mlu_patcher.merge.merger import Merger
from mlu_patcher.merge.planning import MergeConflict
from mlu_patcher.merge.statements import Side, Statement, standing_alone
from mlu_patcher.merge.texts import is_merged_already
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import flush_left
from mlu_patcher.pycode.imports import with_imports
from mlu_patcher.pycode.text import OverlapError, Splice, spliced
from mlu_patcher.rebase.package import Share
from mlu_patcher.rebase.result import Mend, RebaseResult, Unmerged

_RECOGNISABLE = 0.2
_SUBSTANTIAL = 200  # Pairs of words.
_REWRITTEN = "upstream has rewritten it, or its class, beyond recognition"
_FOR_CUDA = re.compile(
    r"[\w.]*(?:cuda(?!_?graph)|nvidia|nvtx|nvml|nccl|cublas|cudnn|cutlass|flashinfer|flash_attn|deep_gemm)[\w.]*"
    r"|\bops\.[\w.]+|\w*device_capability\w*",
    re.IGNORECASE,
)
_NEEDS_ITS_CLASS = re.compile(r"\bsuper\(\s*\)|\b__class__\b|\.__\w*[^_\W]_?\b")
_DEVICE_CALL = re.compile(r"torch\.(?:cuda|accelerator)\.\w+")


class _PlannedMerge(NamedTuple):
    texts: Merge
    splices: list[Splice]
    imports: list[Binding]
    dropped_changes: list[str]


def merge_copies(share: Share, outcome: RebaseResult) -> None:
    copies = _copies_in(share)
    outcome.whole_copies.update(
        (copy.file.path, _within(copy)) for copy in copies if not copy.block or copy.block.kind == "class"
    )
    by_file: dict[PythonFile, list[Stale]] = defaultdict(list)
    for stale in stale_among(copies, share.upgrade):
        block = stale.copy.block
        if block is None or share.upgrade.new.runs(stale.copy.file, block.line, 1 << 30):
            by_file[stale.copy.file].append(stale)
    surroundings = Surroundings(share.upgrade)
    of_file = {
        file: list(some) for file, some in groupby(sorted(copies, key=lambda one: one.file.path), lambda one: one.file)
    }
    for file, stales in by_file.items():
        _FileMerge(share.upgrade, surroundings, of_file[file], outcome).run(file, stales)


def _copies_in(share: Share) -> list[Copy]:
    """A replacement is a copy of its own target before it is one of anything else, however short it is."""
    candidates = [*copies_of(share.upgrade), *_copied_replacements(share)]
    copies = {(copy.file.path, _within(copy), copy.block and copy.block.line): copy for copy in candidates}.values()
    functions = {(copy.file.path, _within(copy)) for copy in copies if copy.block and copy.block.kind == "function"}
    foreign = {(one.file, one.path) for one in share.foreign} - {(one.file, one.path) for one in share.own}

    def is_merged_elsewhere(copy: Copy) -> bool:
        """With the function around it, or from another patch's `based_on`."""
        path = _within(copy)
        from_the_outside_in = [(copy.file.path, path[: depth + 1]) for depth in range(len(path))]
        return bool(functions.intersection(from_the_outside_in[:-1]) or foreign.intersection(from_the_outside_in))

    return [copy for copy in copies if not is_merged_elsewhere(copy)]


def _copied_replacements(share: Share) -> Iterator[Copy]:
    project, old = share.upgrade.project, share.upgrade.old
    assert old is not None
    for replacement in share.own:
        file, original = project.by_path.get(replacement.file), old.follow(replacement.target).symbol
        if file is None or file not in project.checked or replacement.decorates or original is None:
            continue
        theirs = "\n".join(old.resolver.lines_of(original))
        for block in file.facts.blocks:
            is_the_replacement = tuple(block.path) == replacement.path and block.kind == original.kind == "function"
            if is_the_replacement and is_copy_of_target(theirs, "\n".join(file.code_of(block))):
                yield Copy(file, block, replacement.target)


class _FileMerge:
    def __init__(self, upgrade: Upgrade, surroundings: Surroundings, copies: list[Copy], outcome: RebaseResult) -> None:
        self._upgrade, self._surroundings, self._copies, self._outcome = upgrade, surroundings, copies, outcome

    def run(self, file: PythonFile, stales: list[Stale]) -> None:
        ours, names = Side(file.text), NeededNames(self._upgrade, file, self._copies)
        merges: list[_PlannedMerge] = []
        # A file's and a class's own additions first, since their functions may need those.
        for stale in sorted(stales, key=lambda one: (bool(one.copy.block), one.copy.block and one.copy.block.kind)):
            try:
                merges.append(self._merge(stale, ours, names))
            except MergeConflict as conflict:
                self._leave(stale, str(conflict))
        while refusal := self._first_misfit([merge.texts for merge in merges], stales):
            texts, reason = refusal
            self._leave(texts.stale, reason)
            merges = [merge for merge in merges if merge.texts is not texts]
        if splices := [splice for merge in merges for splice in merge.splices]:
            text = ours.source.spliced(splices)
            imports = list(dict.fromkeys(binding for merge in merges for binding in merge.imports))
            self._outcome.changes.put(
                file.path, with_imports(without_orphans(text, file, self._upgrade.project), imports)
            )
        self._outcome.mends += [_mend(merge) for merge in merges]

    def _first_misfit(self, made: list[Merge], stales: list[Stale]) -> tuple[Merge, str] | None:
        """Of the merges, one that cannot be made with the others, and why. `stales` are all of the file's."""
        unmerged = [stale for stale in stales if not any(stale is texts.stale for texts in made)]
        for texts in (texts for texts in made if texts.before != texts.after):
            reasons = chain(self._surroundings.problems(texts, made), partial_changes(texts, made, unmerged))
            if reason := next(reasons, None):
                return texts, reason
        return None

    def _merge(self, stale: Stale, side: Side, names: NeededNames) -> _PlannedMerge:
        block = stale.copy.block
        ours = side.definition_at(block.first_line) if block else Statement(side, side.source.tree)
        self._require_mergeable(stale)
        base, theirs = (self._original(version, stale, ours) for version in (stale.old, stale.new))
        try:
            return self._merge_texts(stale, base, ours, theirs, names)
        except MergeConflict:
            if not (block and block.kind == "function"):
                raise
        if _has_the_change(base, ours, theirs, names):
            return self._merge_texts(stale, theirs, ours, theirs, names)
        base, theirs, passed_over = respelled(base, ours, theirs, names.has_source)
        merge = self._merge_texts(stale, base, ours, theirs, names)
        return merge._replace(dropped_changes=[*merge.dropped_changes, *passed_over])

    def _require_mergeable(self, stale: Stale) -> None:
        file, block = stale.copy.file, stale.copy.block
        if len(stale.old.symbols) + len(stale.new.symbols) > 2:
            raise MergeConflict("upstream defines it in several ways")
        is_assigned = block and not isinstance(code.statement_of(stale.new.lines), syntax.Defining)
        if is_assigned or stale.old.symbols[0].kind != stale.new.symbols[0].kind:
            raise MergeConflict(f"the original is no longer a {stale.old.symbols[0].kind}")
        if reason := self._outcome.vetoes.get((stale.copy.file.path, _within(stale.copy))):
            raise MergeConflict(reason)
        same_name = (other for other in file.facts.blocks if block and other.path == block.path)
        if sum(not file.is_setter_or_deleter(other) for other in same_name) > 1:
            raise MergeConflict("your code defines it more than once")
        if not stale.new.is_certain:
            raise MergeConflict(f"the original is gone, and `{stale.new.target}` only looks like it")
        if _is_rewritten(stale):
            raise MergeConflict(_REWRITTEN)

    def _merge_texts(
        self, stale: Stale, base: Statement, ours: Statement, theirs: Statement, names: NeededNames
    ) -> _PlannedMerge:
        merger = self._merger(stale, base, ours, theirs)
        if merger.splices and merger.dropped_changes:
            raise MergeConflict(
                f"part of upstream's change, `{merger.dropped_changes[0]}`, is in code that your copy has dropped"
            )
        start, end = ours.source.line_span(ours.node) if stale.copy.block else (0, len(ours.source.text))
        shifted = [Splice(one.start - start, one.end - start, one.text) for one in merger.splices]
        before = ours.source.text[start:end]
        try:
            after = spliced(before, shifted)
        except OverlapError:
            raise MergeConflict("two of upstream's changes fall on one place in your copy") from None
        texts = Merge(
            stale,
            *map(_without_margin, (before, after)),
            *(_without_margin(one.indent + one.text) for one in (base, theirs)),
        )
        self._require_settled(texts, base, theirs)
        return _PlannedMerge(texts, merger.splices, names.imports_for(texts), merger.dropped_changes)

    def _merger(self, stale: Stale, base: Statement, ours: Statement, theirs: Statement) -> Merger:
        merger, block = Merger(base, ours, theirs), stale.copy.block
        if block and block.kind == "function":
            merger.function()
        else:
            inner = [one for one in self._copies if one.block and one.block.path[:-1] == (block.path if block else [])]
            merger.remainder({one.block.path[-1]: one.original.name for one in inner if one.block})
        return merger

    def _require_settled(self, texts: Merge, base: Statement, theirs: Statement) -> None:
        """A second run must not make the change again."""
        side = Side(texts.after)
        again = Statement(side, side.source.tree.body[0] if texts.stale.copy.block else side.source.tree)
        try:
            splices = self._merger(texts.stale, base, again, theirs).splices
        except MergeConflict:
            return
        if side.source.spliced(splices, drops_inner=True) != texts.after:
            raise MergeConflict("upstream's change fits your copy in more than one place")

    def _original(self, version: TargetSource, stale: Stale, ours: Statement) -> Statement:
        """In the form that the copy has: outside its class, or with the module's variables as `upstream.name`."""
        symbol, resolver = version.symbols[0], version.release.resolver
        if symbol.kind == "module":
            side = _side_of(resolver.text(symbol.module))
            return Statement(side, side.source.tree)
        assert stale.copy.block is not None
        own = self._upgrade.new.symbol_of(stale.copy.file, stale.copy.block)
        is_detached = len(symbol.path) > 1 and not ours.indent
        needs_its_class = any(_NEEDS_ITS_CLASS.search("\n".join(one.lines)) for one in (stale.old, stale.new))
        if symbol.kind == "function" and ((is_detached and needs_its_class) or "upstream." in ours.text):
            keeps_kind = bool(own and shape_of(own.definition).binding)
            copy = copy_function(
                resolver, symbol, symbol.path[-1], stays_in_class=not is_detached, keeps_kind=keeps_kind
            )
            return Side(copy.code).definition_at(1)
        return _side_of(resolver.text(symbol.module)).definition_at(symbol.definition.first_line)

    def _leave(self, stale: Stale, reason: str) -> None:
        (file, block, _), original = stale.copy, stale.old.target
        versions = _closest_text(stale.old, stale.copy), _closest_text(stale.new, stale.copy)
        same_name = sum(one.path == block.path and one.line < block.line for one in file.facts.blocks) if block else 0
        whole = Target(original.module, original.path[:1])
        cause = f"`{whole}` has been rewritten since it was copied" if reason == _REWRITTEN else ""
        unmerged = Unmerged(file.path, _within(stale.copy), str(original), reason, versions, same_name, cause)
        self._outcome.unmerged.append(unmerged)


def _closest_text(original: TargetSource, copy: Copy) -> str:
    """Of those that upstream has for the name."""
    ours = code.profile("\n".join(copy.file.code_of(copy.block)) if copy.block else "")
    texts = ["\n".join(lines) + "\n" for lines in original.parts]
    return max(texts, key=lambda text: code.likeness(ours, code.profile(text)))


def _has_the_change(base: Statement, ours: Statement, theirs: Statement, names: NeededNames) -> bool:
    """From an earlier run or by hand."""
    old, new = respelled_after_a_merge(base, ours, theirs, names.has_source)
    return is_merged_already(*(one.indent + one.text for one in (old, ours, new)))


def _is_rewritten(stale: Stale) -> bool:
    """Then the name has gone to other code, which the copy's author did not choose."""
    texts = []
    for version in (stale.old, stale.new):
        resolver, symbol = version.release.resolver, version.symbols[0]
        outermost = resolver.resolve(symbol.module, symbol.path[:1]).symbol
        texts.append("\n".join(resolver.lines_of(outermost) if outermost and symbol.path else version.lines))
    old, new = map(code.profile, texts)
    return new.total() >= _SUBSTANTIAL and code.likeness(old, new) < _RECOGNISABLE


@cache
def _side_of(text: str) -> Side:
    return Side(text)


def _without_margin(text: str) -> str:
    try:
        flush = flush_left(text.removesuffix("\n").split("\n")) if text[:1] in " \t" else text
        syntax.parse(flush)
    except syntax.UNPARSABLE as error:
        raise MergeConflict(f"the merged code would not parse: {getattr(error, 'msg', error)}") from None
    return flush


def _within(copy: Copy) -> tuple[str, ...]:
    return tuple(copy.block.path) if copy.block else ()


def _mend(merge: _PlannedMerge) -> Mend:
    texts, copy = merge.texts, merge.texts.stale.copy
    before, after = (Counter(_FOR_CUDA.findall(code.without_prose(text))) for text in (texts.before, texts.after))
    detail = "merged" if texts.before != texts.after else "nothing to merge"
    name, for_cuda = str(texts.stale.old.target), listed(after - before)
    is_called_otherwise = bool(copy.block and copy.block.kind == "function") and not takes_the_same_calls(texts)
    is_a_class = copy.block is not None and copy.block.kind == "class"
    return Mend(
        "copy",
        copy.file.path,
        name,
        detail,
        _within(copy),
        for_cuda,
        passed_over="".join(merge.dropped_changes[:1]),
        is_called_otherwise=is_called_otherwise,
        new_methods=listed(added_functions(texts)) if is_a_class else "",
    )


class Respelled(NamedTuple):
    base: Statement
    theirs: Statement
    passed_over: list[str]  # Upstream's new names for what the copy does in its own way.


def respelled(base: Statement, ours: Statement, theirs: Statement, can_be_checked: Callable[[str], bool]) -> Respelled:
    """`can_be_checked` tells whether a call of one of the file's names would be reported if it did not fit."""
    variables, parameters = _variables(base), _parameters(base)
    # A parameter must follow upstream's new name, since calls may use it.
    renamed = {old: new for old, new in _renames(base, theirs).items() if old in variables - parameters}
    # A copy that has both names is not done with the rename.
    theirs = _renamed(theirs, {new: old for old, new in renamed.items() if not {old, new}.issubset(ours.words)})
    own = {old: new for old, new in _own_names(base, ours, can_be_checked).items() if new not in theirs.words}
    theirs, passed_over = _with_old_device_calls(base, ours, theirs)
    return Respelled(_renamed(base, own), _renamed(theirs, own), passed_over)


def respelled_after_a_merge(
    base: Statement, ours: Statement, theirs: Statement, can_be_checked: Callable[[str], bool]
) -> tuple[Statement, Statement]:
    """For a copy that may have the new version's shape. Only names that upstream has not changed are the copy's."""
    own = _own_names(theirs, ours, can_be_checked)
    own = {old: new for old, new in own.items() if old in base.words and new not in base.words}
    return _renamed(base, own), _renamed(theirs, own)


def _own_names(original: Statement, ours: Statement, can_be_checked: Callable[[str], bool]) -> dict[str, str]:
    local = _variables(original) | _parameters(original)
    return {old: new for old, new in _renames(original, ours).items() if old in local or can_be_checked(new)}


def _with_old_device_calls(base: Statement, ours: Statement, theirs: Statement) -> tuple[Statement, list[str]]:
    """vLLM is trading `torch.cuda` for `torch.accelerator`. A copy that calls its own device there needs neither."""
    old_calls, new_calls = _device_calls(base), _device_calls(theirs)
    if len(old_calls) != len(new_calls):
        return theirs, []
    in_the_copy = {name for name, _ in _device_calls(ours)}
    splices, passed_over = [], []
    for (old_name, old), (new_name, new) in zip(old_calls, new_calls, strict=True):
        is_traded = old_name.startswith("torch.cuda.") and new_name.startswith("torch.accelerator.")
        if is_traded and not in_the_copy & {old_name, new_name}:
            splices.append(Splice(*theirs.source.span(new), base.source.source(old)))
            passed_over.append(new_name)
    return _spliced(theirs, splices), passed_over


def _device_calls(function: Statement) -> list[tuple[str, ast.expr]]:
    """As they follow one another, with their names. A string that names one counts too, as in `mock.patch`."""
    found: list[tuple[str, ast.expr]] = []
    for node in ast.walk(function.node):
        if isinstance(node, ast.Call | ast.Constant):
            name = function.source.source(node.func) if isinstance(node, ast.Call) else str(node.value)
            found += [(name, node)] if _DEVICE_CALL.fullmatch(name) else []
    return sorted(found, key=lambda one: function.source.span(one[1]))


def _renames(before: Statement, after: Statement) -> dict[str, str]:
    """Plain names that have given way to another in all of their places. Never an attribute or a keyword."""
    lines = [one.text.split("\n") for one in (before, after)]
    words = words_of(lines[0])
    names = [name for name, _ in _names(before)]
    candidates = (name for name in sorted(set(names) - set(after.words)) if names.count(name) == words.count(name))
    return {name: new for name in candidates if (new := new_name_of(name, *lines))}


def _renamed(function: Statement, names: Mapping[str, str]) -> Statement:
    uses = [(name, start) for name, start in _names(function) if name in names]
    if not all(function.source.text.startswith(*use) for use in uses):  # In an f-string, before Python 3.12.
        return function
    return _spliced(function, [Splice(start, start + len(name), names[name]) for name, start in uses])


def _spliced(function: Statement, splices: list[Splice]) -> Statement:
    if not splices:
        return function
    source = function.source
    text, after_it = source.spliced(splices), len(source.text) - function.end
    return standing_alone(text[source.start_of_line(function.start) : len(text) - after_it])


def _names(function: Statement) -> list[tuple[str, int]]:
    """Each use of a name, and each parameter, with where it starts."""
    nodes = (node for node in ast.walk(function.node) if isinstance(node, ast.Name | ast.arg))
    return [(node.id if isinstance(node, ast.Name) else node.arg, function.source.span(node)[0]) for node in nodes]


def _parameters(function: Statement) -> set[str]:
    return {node.arg for node in ast.walk(function.node) if isinstance(node, ast.arg)}


def _variables(function: Statement) -> set[str]:
    shared = [node for node in ast.walk(function.node) if isinstance(node, ast.Global | ast.Nonlocal)]
    names = (node for node in ast.walk(function.node) if isinstance(node, ast.Name))
    stored = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    return stored.difference(*(node.names for node in shared))
