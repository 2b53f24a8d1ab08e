"""Merging upstream's changes into all the stale copies of each file."""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import NamedTuple

from mlu_patcher.analysis import code, drift
from mlu_patcher.analysis.code import word_in_place_of, words_of
from mlu_patcher.analysis.copies import Stale, stale_among
from mlu_patcher.analysis.drift import TargetSource
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.import_edits import Binding
from mlu_patcher.analysis.names.symbols import shape_of
from mlu_patcher.analysis.originals import Copy, copies_of, is_copy_of_target
from mlu_patcher.analysis.standalone_copy import UPSTREAM, copy_function
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check.findings import Finding, listed
from mlu_patcher.check.fix import Fix, FixContext, Fixer, MergedCopy, Stage, UnmergedCopy
from mlu_patcher.check.fixes.merge_checks import Merge
from mlu_patcher.check.fixes.merge_checks.callers import Surroundings, takes_the_same_calls
from mlu_patcher.check.fixes.merge_checks.name_clashes import NameClashes, require_same_self, uses_of_self
from mlu_patcher.check.fixes.merge_checks.needed_names import NeededNames, added_functions
from mlu_patcher.check.fixes.merge_checks.partial_changes import partial_changes
from mlu_patcher.manifest.names import Target
from mlu_patcher.merge.merger import Merger
from mlu_patcher.merge.planning import MergeConflict
from mlu_patcher.merge.statements import Side, Statement, standing_alone
from mlu_patcher.merge.texts import is_merged_already
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.attributes import attribute_uses, is_private
from mlu_patcher.pycode.editor import flush_left
from mlu_patcher.pycode.scopes import global_names, local_variables
from mlu_patcher.pycode.text import OverlapError, Splice, spliced

_RECOGNISABLE = 0.2
_SUBSTANTIAL = 200  # Pairs of words.
_NOTHING_LEFT = "nothing of upstream's change is left to make in it"
_FOR_CUDA = re.compile(
    r"[\w.]*(?:cuda(?!_?graph)|nvidia|nvtx|nvml|nccl|cublas|cudnn|cutlass|flashinfer|flash_attn|deep_gemm)[\w.]*"
    r"|\bops\.[\w.]+|\w*device_capability\w*",
    re.IGNORECASE,
)
_DEVICE_CALL = re.compile(r"torch\.(?:cuda|accelerator)\.\w+")


class _PlannedMerge(NamedTuple):
    texts: Merge
    splices: list[Splice]
    imports: list[Binding]
    dropped_changes: list[str]


class _Rewritten(MergeConflict):
    """It is one cause for all the copies of that class."""


def merge_copies(context: FixContext) -> Iterator[Fix]:
    upgrade, replacements = context.upgrade, list(_copied_replacements(context))
    copies = _to_merge([*copies_of(upgrade), *replacements], context)
    copies_by_file: dict[PythonFile, list[Copy]] = defaultdict(list)
    stales_by_file: dict[PythonFile, list[Stale]] = defaultdict(list)
    for copy in copies:
        copies_by_file[copy.file].append(copy)
    own = {id(copy) for copy in replacements}
    for copy in copies:
        if copy.block is None or upgrade.new.runs(copy.file, copy.block.line, 1 << 30):
            stales_by_file[copy.file] += (
                _against_target(copy, upgrade) if id(copy) in own else stale_among([copy], upgrade)
            )
    surroundings = cache(lambda: Surroundings(upgrade))
    for file, stales in stales_by_file.items():
        if stales:
            yield from _FileMerge(context, surroundings(), copies_by_file[file]).run(file, stales)


def _to_merge(candidates: list[Copy], context: FixContext) -> list[Copy]:
    """Of two originals for one copy, the later counts."""
    copies = {(copy.file.path, _within(copy), copy.block and copy.block.line): copy for copy in candidates}.values()
    functions = {(copy.file.path, _within(copy)) for copy in copies if copy.block and copy.block.kind == "function"}
    foreign = {(one.file, one.path) for one in context.foreign} - {(one.file, one.path) for one in context.own}

    def is_merged_elsewhere(copy: Copy) -> bool:
        """With the function around it, or from another patch's `based_on`."""
        path = _within(copy)
        from_the_outside_in = [(copy.file.path, path[: depth + 1]) for depth in range(len(path))]
        return bool(functions.intersection(from_the_outside_in[:-1]) or foreign.intersection(from_the_outside_in))

    return [copy for copy in copies if not is_merged_elsewhere(copy)]


def _copied_replacements(context: FixContext) -> Iterator[Copy]:
    """A replacement is a copy of its own target before it is one of anything else, however short it is."""
    project, old = context.upgrade.project, context.upgrade.old
    assert old is not None
    for replacement in context.own:
        file, original = project.by_path.get(replacement.file), old.follow(replacement.target).symbol
        if file is None or file not in project.checked or replacement.decorates or original is None:
            continue
        theirs = "\n".join(old.resolver.lines_of(original))
        for block in file.facts.blocks:
            is_the_replacement = tuple(block.path) == replacement.path and block.kind == original.kind == "function"
            if is_the_replacement and is_copy_of_target(theirs, "\n".join(file.code_of(block))):
                yield Copy(file, block, replacement.target)


def _against_target(copy: Copy, upgrade: Upgrade) -> Iterator[Stale]:
    """For a replacement. Its patch moves only once it is merged, so it counts even if it has the change already."""
    assert copy.block is not None
    if not (earlier := upgrade.old_at(copy.file, copy.block.line)):
        return
    on_old, on_new = earlier.release.upstream, upgrade.new.release.upstream
    old, new = drift.locate(copy.original, on_old, on_new), drift.locate(copy.original, on_new, on_old)
    if old and new and (diff := drift.difference(old, new)):
        name = drift.logic_went_to(old, new) if new.is_certain else None
        delegate = drift.locate(name, on_new, on_old) if name else None
        yield Stale(copy, old, delegate or new, diff, is_delegate=delegate is not None)


class _FileMerge:
    """`copies` are all of the file's, stale or not."""

    def __init__(self, context: FixContext, surroundings: Surroundings, copies: list[Copy]) -> None:
        self._context, self._upgrade, self._surroundings, self._copies = context, context.upgrade, surroundings, copies

    def run(self, file: PythonFile, stales: list[Stale]) -> Iterator[Fix]:
        ours, names = Side(file.text), NeededNames(self._upgrade, file, self._copies)
        merges: list[_PlannedMerge] = []
        # A file's and a class's own additions first, since their functions may need those.
        for stale in sorted(stales, key=lambda one: (bool(one.copy.block), one.copy.block and one.copy.block.kind)):
            try:
                merges.append(self._merge(stale, ours, names))
            except MergeConflict as conflict:
                yield _refusal(stale, conflict)
        while mismatch := self._first_mismatch([merge.texts for merge in merges], stales):
            texts, reason = mismatch
            yield _refusal(texts.stale, MergeConflict(reason))
            merges = [merge for merge in merges if merge.texts is not texts]
        yield from map(self._fix, merges)

    def _fix(self, merge: _PlannedMerge) -> Fix:
        texts, stale, within = merge.texts, merge.texts.stale, _within(merge.texts.stale.copy)
        before, after = (Counter(_FOR_CUDA.findall(code.without_prose(text))) for text in (texts.before, texts.after))
        kind = stale.copy.block and stale.copy.block.kind
        details = MergedCopy(
            {path: one.original for one in self._copies if (path := _within(one)) == within[: len(path)]},
            stale.new.target if stale.is_delegate else None,
            equals_upstream=kind == "function" and self._equals_upstream(texts),
            for_cuda=listed(after - before),
            passed_over="".join(merge.dropped_changes[:1]),
            is_called_otherwise=kind == "function" and not takes_the_same_calls(texts),
            new_methods=listed(added_functions(texts)) if kind == "class" else "",
        )
        is_changed = texts.before != texts.after
        detail, splices = ("merged", tuple(merge.splices)) if is_changed else ("nothing to merge", ())
        name, imports = str(stale.old.target), tuple(merge.imports)
        return Fix("copy", stale.copy.file.path, within, name, detail, splices, imports, details=details)

    def _equals_upstream(self, texts: Merge) -> bool:
        """The same text is not enough, since a name in it may be the plugin's own version of something."""
        stale, original = texts.stale, texts.stale.new.lines
        if code.same_code(texts.before.split("\n"), texts.base.split("\n")):
            return False
        clashes = NameClashes(self._upgrade.new.resolver, stale.copy.file.module, stale.old, stale.new)
        # `theirs` may have been respelled with the copy's own names.
        is_the_same = code.same_code(texts.after.split("\n"), flush_left(original).split("\n"))
        return is_the_same and all(map(clashes.means_the_same, global_names(texts.after)))

    def _first_mismatch(self, made: list[Merge], stales: list[Stale]) -> tuple[Merge, str] | None:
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
        if error := self._context.errors.get((file.path, _within(stale.copy))):
            raise MergeConflict(f"after merging, {error.message}")
        if not self._serves_one_original(stale):
            raise MergeConflict("it replaces two targets, which upstream has changed differently")
        same_name = (other for other in file.facts.blocks if block and other.path == block.path)
        if sum(not file.is_setter_or_deleter(other) for other in same_name) > 1:
            raise MergeConflict("your code defines it more than once")
        if not stale.new.is_certain:
            raise MergeConflict(f"the original is gone, and `{stale.new.target}` only looks like it")
        if not stale.is_delegate and _is_rewritten(stale):
            raise _Rewritten("upstream has rewritten it, or its class, beyond recognition")

    def _serves_one_original(self, stale: Stale) -> bool:
        place = _within(stale.copy), stale.copy.file.path  # The names first, which are quicker to compare.
        targets = {one.target for one in self._context.own if (one.path, one.file) == place}
        versions = [drift.locate(target, stale.new.release, stale.old.release) for target in targets]
        return len(targets) < 2 or all(one and not drift.difference(one, stale.new) for one in versions)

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
        if stale.is_delegate:
            require_same_self(uses_of_self(texts.after, texts.theirs), stale.old, stale.new)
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
        needs_its_class = is_detached and any(_needs_its_class(one.lines) for one in (stale.old, stale.new))
        shares_variables = any(use.owner == UPSTREAM for use in attribute_uses([ours.node]))
        if symbol.kind == "function" and (needs_its_class or shares_variables):
            keeps_kind = bool(own and shape_of(own.definition).binding)
            copy = copy_function(
                resolver, symbol, symbol.path[-1], stays_in_class=not is_detached, keeps_kind=keeps_kind
            )
            return Side(copy.code).definition_at(1)
        return _side_of(resolver.text(symbol.module)).definition_at(symbol.definition.first_line)


def _needs_its_class(lines: list[str]) -> bool:
    """Whether a method has code that `copy_function` writes otherwise outside its class."""
    statements = code.statements_of(lines)
    if any("__class__" in global_names(statement) for statement in statements):
        return True
    return any(use.owner == "super()" or is_private(use.name) for use in attribute_uses(statements))


def _refusal(stale: Stale, conflict: MergeConflict) -> Fix:
    (file, block, *_), original = stale.copy, stale.old.target
    versions = _closest_text(stale.old, stale.copy), _closest_text(stale.new, stale.copy)
    same_name = sum(one.path == block.path and one.line < block.line for one in file.facts.blocks) if block else 0
    whole = Target(original.module, original.path[:1])
    headline = f"`{whole}` has been rewritten since it was copied" if isinstance(conflict, _Rewritten) else ""
    details = UnmergedCopy(versions, same_name, headline)
    return Fix("copy", file.path, _within(stale.copy), str(original), str(conflict), is_refused=True, details=details)


def explain(finding: Finding, fixes: Sequence[Fix]) -> Finding:
    """A copy that was merged can still differ from upstream's new code, and `check` may then call it stale."""
    about_it = [fix for fix in fixes if _is_about(finding, fix)]
    for fix in about_it:
        if isinstance(fix.details, UnmergedCopy):
            return replace(
                finding, help=fix.detail, particular=fix.detail, headline=fix.details.headline or finding.headline
            )
    for fix in about_it:
        if isinstance(fix.details, MergedCopy) and not fix.is_refused:
            why = "it has upstream's changes, beside your own" if fix.splices else _NOTHING_LEFT
            return replace(finding, help=fix.details.what_it_lacks or why, own_severity="note")
    return finding


def _is_about(finding: Finding, fix: Fix) -> bool:
    """A finding inside a function has the path of the outermost one."""
    if finding.location is None or finding.location.file != fix.file:
        return False
    is_inside = fix.within[: len(finding.within)] == finding.within and fix.name == finding.name
    return fix.within == finding.within or is_inside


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


class Respelled(NamedTuple):
    base: Statement
    theirs: Statement
    passed_over: list[str]  # Upstream's new names for what the copy does in its own way.


def respelled(base: Statement, ours: Statement, theirs: Statement, can_be_checked: Callable[[str], bool]) -> Respelled:
    """`can_be_checked` tells whether a call of one of the file's names would be reported if it did not fit."""
    variables = local_variables(base.node)
    assigned = variables.assignments.keys() - variables.parameters
    # A parameter must follow upstream's new name, since calls may use it.
    renamed = {old: new for old, new in _renames(base, theirs).items() if old in assigned}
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
    local = local_variables(original.node).assignments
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
    return {name: new for name in candidates if (new := word_in_place_of(name, *lines))}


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


FIXER = Fixer(merge_copies, Stage.COPIES, repeats=False, explain=explain)
