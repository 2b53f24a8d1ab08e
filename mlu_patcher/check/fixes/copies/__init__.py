"""Merging upstream's changes into stale copies: each by itself, and then only the changes that can be made whole."""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain

from mlu_patcher.analysis import code
from mlu_patcher.analysis.copies import Stale, compared_lines
from mlu_patcher.analysis.drift import TargetSource
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.import_edits import Binding
from mlu_patcher.analysis.originals import Copy
from mlu_patcher.analysis.own_code import OwnCode
from mlu_patcher.check.findings import Finding, listed
from mlu_patcher.check.fix import Fix, FixContext, Fixer, MergedCopy, Stage, UnmergedCopy, caution_about
from mlu_patcher.check.fixes.copies.callees import Callees
from mlu_patcher.check.fixes.copies.imports import NeededNames
from mlu_patcher.check.fixes.copies.meanings import NameClashes, require_same_members, require_same_self, uses_of_self
from mlu_patcher.check.fixes.copies.merging import Merge, merge_copy, misplaced, text_of
from mlu_patcher.check.fixes.copies.other_halves import OtherHalves
from mlu_patcher.check.fixes.copies.own_calls import OwnCalls, is_called_otherwise, unused_parameters
from mlu_patcher.check.fixes.copies.own_parts import OwnParts
from mlu_patcher.check.fixes.copies.own_uses import OwnUses
from mlu_patcher.check.fixes.copies.stale_copies import SharedCause, StaleCopies
from mlu_patcher.check.fixes.copies.touches import new_platform_tests, other_devices_in, replaced_words, touched_by
from mlu_patcher.check.fixes.copies.units import UpstreamChange, links_among, roots_of, unit_of
from mlu_patcher.manifest.errors import short_path
from mlu_patcher.merge.planning import MergeConflict
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import flush_left
from mlu_patcher.pycode.scopes import global_names

_MOST_NAMED = 8
_NOTHING_LEFT = "nothing of upstream's change is left to make in it"
_FOR_CUDA = re.compile(
    r"(?<![\w.])[\w.]*"  # Only from the start of a name, or each of its letters would begin another search.
    r"(?:cuda(?!_?graph)|nvidia|nvtx|nvml|nccl|cublas|cudnn|cutlass|flashinfer|flash_attn|deep_gemm)[\w.]*"
    r"|\bops\.[\w.]+|\b\w*device_capability\w*",
    re.IGNORECASE,
)


def merge_copies(context: FixContext) -> Iterator[Fix]:
    """The merges are worked out once, however often some are taken back."""
    if _Merges not in context.memory:
        context.memory[_Merges] = _Merges(context)
    merges: _Merges = context.memory[_Merges]
    return merges.fixes(context)


class _Merges:
    """For the code that goes with one baseline. A stale copy is known by its position in `_stales`."""

    def __init__(self, context: FixContext) -> None:
        self._upgrade, self._own = context.whole, OwnCode(context.whole)
        self._may_change = {file.path for file in context.upgrade.project.checked}
        self._found = StaleCopies(context)
        self._copies_in: dict[PythonFile, list[Copy]] = defaultdict(list)
        for copy in self._found.copies:
            self._copies_in[copy.file].append(copy)
        self._names = cache(lambda file: NeededNames(self._upgrade, file, self._found.copies))
        self._stales: list[Stale] = []
        self._merges: dict[int, Merge] = {}
        self._conflicts: dict[int, MergeConflict] = {}
        self._merge_each()
        self._parts = OwnParts(self._upgrade, self._own, self._found.copies)
        self._replaced = replaced_words(self._parts) if self._merges else set()
        calls = OwnCalls(self._upgrade, self._own, self._parts, self._stales)
        uses = OwnUses(self._upgrade, self._own, self._parts, self._merges)
        halves = OtherHalves(self._upgrade, self._own, self._parts)
        for index, merge in self._merges.items():
            problems = chain(
                *(one.problems(merge) for one in (calls, halves, uses)),
                other_devices_in(merge, self._replaced),
                new_platform_tests(merge),
            )
            if merge.splices and (reason := next(problems, None)):
                self._conflicts[index] = MergeConflict(reason)
        callees = Callees(self._upgrade, self._found.copies)
        self._changes = [UpstreamChange(stale, self._own, callees) for stale in self._stales]
        self._linked = links_among(self._changes, calls.links, context.baselines)
        self._for_markers = cache(self._imports_for_markers)
        self._fix = cache(self._as_fix)

    def _merge_each(self) -> None:
        # Whole files come first, since their classes and functions may need what they gain.
        stales = sorted(self._found, key=lambda stale: bool(stale.copy.block))
        earlier = {id(stale): since for stale, since in self._found.from_earlier(stales)}
        for stale in (earlier.get(id(stale), stale) for stale in stales):
            try:
                self._merges[len(self._stales)] = self._merge(stale)
            except MergeConflict as conflict:
                if self._found.is_level(stale.copy):  # A person has resolved that.
                    continue
                self._conflicts[len(self._stales)] = conflict
            self._stales.append(stale)

    def _merge(self, stale: Stale) -> Merge:
        if stale.copy.file.path not in self._may_change:
            raise MergeConflict("its file stays as it is")
        self._found.require_mergeable(stale)
        inner = (one for one in self._copies_in[stale.copy.file] if one.block and one.path[:-1] == stale.copy.path)
        merge = merge_copy(stale, self._upgrade, {one.path[-1]: one.original.name for one in inner})
        if stale.is_delegate:
            require_same_self(uses_of_self(merge.after, text_of(merge.theirs)), stale.old, stale.new)
        merge.imports = self._names(stale.copy.file).imports_for(merge)
        require_same_members(merge, self._upgrade, self._own)
        return merge

    def fixes(self, context: FixContext) -> Iterator[Fix]:
        conflicts = dict(self._conflicts)
        for index in self._merges.keys() - conflicts.keys():
            if reason := context.taken_back.get(self._fix(index).key):
                conflicts[index] = MergeConflict(f"after merging, {reason}")
        while True:
            roots = roots_of(conflicts, self._linked)
            made = [index for index, merge in self._merges.items() if index not in roots or not merge.splices]
            # An addition at the end of an inner definition goes before one that follows the definition.
            made = sorted(set(made) - conflicts.keys(), key=lambda one: (-len(self._stales[one].copy.path), one))
            if not (wrong := list(self._misplaced(made))):
                break
            conflicts |= dict.fromkeys(wrong, MergeConflict("beside the other merges it would land in another place"))
        yield from map(self._fix, made)
        for index in sorted(set(range(len(self._stales))).difference(made)):
            if self._stales[index].copy.file.path in self._may_change:
                yield self._left(index, roots.get(index, index), conflicts)

    def _left(self, index: int, root: int, conflicts: Mapping[int, MergeConflict]) -> Fix:
        """`root` is the nearest copy in its unit that needs a person, which may be itself."""
        stale = self._stales[index]
        (file, block, *_), original = stale.copy, stale.old.target
        reason = conflicts[index] if root == index else _held_back(stale, self._stales[root])
        others = (self._stales[one].copy for one in unit_of(index, self._linked) if one in conflicts and one != root)
        details = UnmergedCopy(
            (_closest_text(stale.old, stale.copy), _closest_text(stale.new, stale.copy)),
            sum(one.path == block.path and one.line < block.line for one in file.facts.blocks) if block else 0,
            headline=reason.headline if isinstance(reason, SharedCause) else "",
            root=None if root == index else (self._stales[root].copy.file.path, self._stales[root].copy.path),
            also_waits_for=listed((".".join(one.path[-2:]) or one.file.path.name for one in others), _MOST_NAMED),
            imports=self._for_markers(index),
        )
        fix = Fix("copy", file.path, stale.copy.path, str(original), str(reason), is_refused=True, details=details)
        return replace(fix, change=self._changes[index])

    def _imports_for_markers(self, index: int) -> tuple[Binding, ...]:
        stale = self._stales[index]
        return tuple(self._names(stale.copy.file).imports_for_markers(stale))

    def _misplaced(self, made: list[int]) -> Iterator[int]:
        by_file: dict[PythonFile, dict[Merge, int]] = defaultdict(dict)
        for index in (index for index in made if self._merges[index].splices):
            by_file[self._stales[index].copy.file][self._merges[index]] = index
        for merges in by_file.values():
            yield from (merges[one] for one in misplaced(list(merges)))

    def _as_fix(self, index: int) -> Fix:
        merge = self._merges[index]
        stale, within = merge.stale, merge.stale.copy.path
        before, after = (Counter(_FOR_CUDA.findall(code.without_prose(text))) for text in (merge.before, merge.after))
        kind = stale.copy.block and stale.copy.block.kind
        copies = self._copies_in[stale.copy.file]
        details = MergedCopy(
            {one.path: one.original for one in copies if one.path == within[: len(one.path)]},
            stale.new.target if stale.is_delegate else None,
            equals_upstream=kind == "function" and self._equals_upstream(merge),
            for_cuda=listed(after - before),
            passed_over="".join(merge.dropped_changes[:1]),
            is_called_otherwise=kind == "function" and is_called_otherwise(merge),
            new_methods=listed(sorted(_methods(merge.merged.node) - _methods(merge.ours.node))) * (kind == "class"),
            touches=listed(touched_by(merge, self._replaced, self._parts)),
            upstream_diff=_upstreams_change(stale),
            diff=code.unified_diff(merge.before.split("\n"), merge.after.split("\n"), "yours", "merged"),
        )
        detail = "merged" if merge.splices else "nothing to merge"
        name, splices, imports = str(stale.old.target), tuple(merge.splices), tuple(merge.imports)
        caution = caution_about(unused_parameters(merge)) if kind == "function" else ""
        fix = Fix("copy", stale.copy.file.path, within, name, detail, splices, imports, details=details)
        return replace(fix, caution=caution, change=self._changes[index])

    def _equals_upstream(self, merge: Merge) -> bool:
        """The same text is not enough, since a name in it may be the plugin's own version of something."""
        stale, original = merge.stale, merge.stale.new.lines
        if code.same_code(merge.before.split("\n"), text_of(merge.base).split("\n")):
            return False
        clashes = NameClashes(self._upgrade.new.resolver, stale.copy.file.module, stale.old, stale.new)
        # `theirs` may have been respelled with the copy's own names.
        is_the_same = code.same_code(merge.after.split("\n"), flush_left(original).split("\n"))
        return is_the_same and all(map(clashes.means_the_same, global_names(merge.after)))


def _upstreams_change(stale: Stale) -> str:
    """Without a module's docstring, which may be pages long."""
    if stale.copy.block:
        return stale.diff
    versions = compared_lines(stale.copy, stale.old, stale.new)
    before, after = (
        [line for line in code.without_prose("\n".join(lines)).split("\n") if line.strip()] for lines in versions
    )
    return code.unified_diff(before, after, stale.old.label, stale.new.label)


def _methods(cls: ast.AST) -> set[str]:
    return {node.name for node in syntax.statements_in(cls) if isinstance(node, syntax.Function)}


def _held_back(stale: Stale, root: Stale) -> str:
    name = f"`{'.'.join(root.copy.path[-2:])}`" if root.copy.path else "the file's top level"
    where = "" if root.copy.file is stale.copy.file else f" in {short_path(root.copy.file.path)}"
    return f"upstream's change goes with that to {name}{where}, which is not merged"


def explain(finding: Finding, fixes: Sequence[Fix]) -> Finding:
    """A copy that was merged can still differ from upstream's new code, and `check` may then call it stale."""
    about_it = [fix for fix in fixes if _is_about(finding, fix)]
    for fix in about_it:
        if isinstance(fix.details, UnmergedCopy):
            headline = fix.details.headline or finding.headline
            return replace(finding, help=fix.detail, particular=fix.detail, headline=headline, details=fix.details)
    for fix in about_it:
        if isinstance(fix.details, MergedCopy) and not fix.is_refused:
            why = "it has upstream's changes, beside your own" if fix.splices else _NOTHING_LEFT
            return replace(finding, help=fix.details.what_it_lacks or why, own_severity="note")
    return finding


def _is_about(finding: Finding, fix: Fix) -> bool:
    """A finding has the path of the outermost function at its line, even one about the whole file."""
    if finding.location is None or finding.location.file != fix.file:
        return False
    is_nested = all(one == other for one, other in zip(fix.within, finding.within, strict=False))
    return fix.within == finding.within or (is_nested and fix.name == finding.name)


def _closest_text(original: TargetSource, copy: Copy) -> str:
    """Of those that upstream has for the name."""
    ours = code.profile("\n".join(copy.file.code_of(copy.block)) if copy.block else "")
    texts = ["\n".join(lines) + "\n" for lines in original.parts]
    return max(texts, key=lambda text: code.likeness(ours, code.profile(text)))


FIXER = Fixer(merge_copies, Stage.COPIES, repeats=False, explain=explain)
