"""The variant that carries a replacement to another vLLM: merged with upstream's changes, and its imports mended."""

import ast
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from mlu_patcher.analysis import code, drift
from mlu_patcher.analysis.copies import is_copy_of_target
from mlu_patcher.analysis.copying import FunctionCopy, copy_function
from mlu_patcher.analysis.names.symbols import Symbol, shape_of
from mlu_patcher.analysis.release import Release, as_written
from mlu_patcher.check.attribution import Attribution
from mlu_patcher.check.findings import PatchResult
from mlu_patcher.check.fixes.merge_checks.name_clashes import NameClashes
from mlu_patcher.check.patches.checker import Checker
from mlu_patcher.manifest.names import Reference, Target
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.problems import short_path
from mlu_patcher.merge.planning import MergeConflict
from mlu_patcher.merge.texts import merge
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import flush_left, global_names, shift, snake_case
from mlu_patcher.pycode.imports import Imports
from mlu_patcher.pycode.text import indent_of
from mlu_patcher.rebase.carrying_together import Group
from mlu_patcher.rebase.heirs import require_same_self
from mlu_patcher.rebase.markers import conflicts
from mlu_patcher.rebase.porting import Porter
from mlu_patcher.rebase.pruning import only_what_is_needed
from mlu_patcher.rebase.result import NeedsAPerson, Obsolete, PatchOutcome
from mlu_patcher.writing.changes import Changes


class Change(NamedTuple):
    """A target as it was and as it is, where they differ."""

    old: drift.TargetSource
    new: drift.TargetSource
    is_heir: bool = False  # `new` is another function, which has taken over the logic.


class NewModule(NamedTuple):
    """What a replacement's new module is made from. With no `function`, only its imports change."""

    ours: Symbol
    baseline: Release
    function: str | None = None  # Merged, and indented as the replacement is.
    base_imports: Imports = ()
    new_imports: Imports = ()


def upstream_change(patch: Patch, target: Target, release: Release, baseline: Release) -> Change | None:
    """`target` is the patch's own, followed if it has moved."""
    old, new = drift.locate(patch.target, baseline, release), drift.locate(target, release, baseline)
    return Change(old, new) if old and new and drift.difference(old, new) else None


class CopyCarrier:
    """Drafts a module for each variant that needs new code."""

    def __init__(self, checker: Checker, changes: Changes) -> None:
        self.checker, self.release, self.changes = checker, checker.release, changes
        self.rewrites: dict[Patch, NewModule] = {}
        self._files: dict[Patch, Path] = {}
        self._users: Counter[Path] = Counter()  # Variants with the same code share a file.

    def variant(
        self, patch: Patch, target: Target, baseline: Release, change: Change | None, *, lacks_names: bool
    ) -> PatchOutcome | None:
        """None if there is nothing to follow or to merge."""
        ours = self.release.own_code(patch.replacement, patch).symbol if patch.replacement else None
        if change:
            self._require_no_backport(patch, change.old)
            change = self._followed_into_heir(patch, change)
        done = []
        if change and change.is_heir:
            target = change.new.target
            done.append(f"follows its code into `{target}`")
        elif target != patch.target:
            done.append(f"follows the move to `{target}`")
        variant = replace(patch, target=target, based_on=self.release.source.as_baseline)
        rewrite = None
        if change:
            rewrite = self._merged(patch, ours, change, baseline)
            done.append("merged with upstream's changes")
        elif ours and ours.kind != "module" and lacks_names:
            rewrite = NewModule(ours, baseline)
            done.append("follows its moved imports")
        if rewrite:
            _require_copyable(rewrite.ours, variant, self.release)
            file = self._draft_module([rewrite], {rewrite.ours.path[0]})
            variant = self._pointed_at(file, variant, rewrite.ours)
            self.rewrites[patch] = rewrite
            self._use(file, patch)
        return PatchOutcome(patch, "variant", " and ".join(done), variant=variant) if done else None

    def withdraw(self, patch: Patch) -> None:
        self.rewrites.pop(patch, None)
        self.discard_modules_of([patch])

    def discard_modules_of(self, patches: list[Patch]) -> None:
        for file in [self._files.pop(patch) for patch in patches if patch in self._files]:
            self._users[file] -= 1
            if not self._users[file]:
                self.changes.discard(file)

    def _use(self, file: Path, patch: Patch) -> None:
        self._files[patch] = file
        self._users[file] += 1

    def together(self, group: Group, outcomes: dict[Patch, PatchOutcome]) -> dict[Patch, PatchOutcome]:
        """Variants that share one module with all of their merges."""
        symbols = {}
        for patch in group.patches:
            assert patch.replacement is not None
            ours = self.release.own_code(patch.replacement, patch).symbol
            assert ours is not None
            _require_copyable(ours, patch, self.release)
            symbols[patch] = ours
        file = self._draft_module([self.rewrites[patch] for patch in symbols if patch in self.rewrites], group.names)
        results = {}
        for patch, ours in symbols.items():
            outcome = outcomes[patch]
            variant = replace(outcome.variant or patch, based_on=self.release.source.as_baseline)
            variant = self._pointed_at(file, replace(variant, replacement=patch.replacement), ours)
            detail = outcome.detail if outcome.variant else "moves with the rewritten code that it uses"
            results[patch] = PatchOutcome(patch, "variant", detail, variant=variant)
            self._use(file, patch)
        return results

    def _followed_into_heir(self, patch: Patch, change: Change) -> Change:
        name = drift.logic_went_to(change.old, change.new) if patch.action.discards_upstream else None
        heir = name and drift.locate(name, self.release, change.old.release)
        return Change(change.old, heir, is_heir=True) if heir else change

    def _require_no_backport(self, patch: Patch, old: drift.TargetSource) -> None:
        """A copy from a later release brings that one's changes, which a merge with an earlier one would undo."""
        based_on, version = old.release.version, self.release.version
        if not (patch.action.discards_upstream and patch.replacement and based_on and version):
            return
        ours = self.release.own_code(patch.replacement, patch).symbol
        if ours is None or not _are_single_functions(self.release.resolver.lines_of(ours), old, old):
            return
        is_unedited = _same(flush_left(self.release.resolver.lines_of(ours)), _copy_in_style_of(ours, old).code)
        if patch.admits(based_on) and not (is_unedited and version < based_on):
            return
        if version < based_on:
            raise NeedsAPerson(f"it brings vLLM {based_on}'s code to an earlier release, and a merge would undo that")
        if is_unedited and max(patch.guard_edges) <= based_on and not patch.admits(version):
            raise Obsolete
        if is_unedited:
            raise NeedsAPerson(f"it keeps vLLM {based_on}'s code in later releases, and a merge would undo that")

    def _merged(self, patch: Patch, ours: Symbol | None, change: Change, baseline: Release) -> NewModule:
        """The replacement with upstream's changes in it, and upstream's imports then and now."""
        resolver = self.release.resolver
        old, new, is_heir = change
        heir = new.target if is_heir else drift.logic_went_to(old, new)
        moved_on = f"; the old logic is now in `{heir}`" if heir else ""
        no_copy = NeedsAPerson(f"upstream changed, and the replacement is no copy of it{moved_on}")
        if ours is None or not patch.action.discards_upstream:
            raise no_copy
        lines = resolver.lines_of(ours)
        if not _are_single_functions(lines, old, new):
            raise no_copy
        indent = indent_of(lines[0])
        mine = flush_left(lines)
        base, theirs = _copy_in_style_of(ours, old), _copy_in_style_of(ours, new)
        if not is_copy_of_target(base.code, mine):
            raise no_copy
        is_edited = not _same(mine, base.code)
        if is_edited and _same(mine, theirs.code):
            raise Obsolete
        try:
            merged = merge(base.code, mine, theirs.code)
            namesakes = NameClashes(resolver, ours.module, old, new)
            namesakes.require_same_order(mine, merged)
            for name in sorted(global_names(merged) - global_names(mine)):
                namesakes.require_same_meaning(name)
        except MergeConflict as conflict:
            file = short_path(resolver.location(ours.module, 1).file)
            reason = f"upstream's changes meet those in {file}: {conflict}{moved_on}"
            raise NeedsAPerson(reason, conflicts(base.code, mine, theirs.code)) from None
        if is_edited and _same(merged, theirs.code):
            raise Obsolete
        if is_heir:
            require_same_self("\n".join(set(merged.split("\n")) - set(theirs.code.split("\n"))), old, new)
        return NewModule(ours, baseline, shift(merged, "", indent).removesuffix("\n"), base.imports, theirs.imports)

    def _draft_module(self, rewrites: list[NewModule], names: set[str]) -> Path:
        """A module beside the old one, with these of its top-level names."""
        resolver, module = self.release.resolver, rewrites[0].ours.module
        file = resolver.location(module, 1).file
        if file.name == "__init__.py" or "site-packages" in file.parts:
            raise _not_copyable(rewrites[0].ours)
        text = _with_merges(resolver.text(module), rewrites)
        old_module = None
        if self._helpers_still_work(module, text, names):
            old_module = f".{file.stem}" if "." in module else file.stem
        first, *others = sorted(names)
        base_imports = [pair for rewrite in rewrites for pair in rewrite.base_imports]
        new_imports = list(dict.fromkeys(pair for rewrite in rewrites for pair in rewrite.new_imports))
        porter = Porter(rewrites[0].baseline, self.release, base_imports, new_imports)
        ported = porter.port(only_what_is_needed(text, first, old_module, others))
        assert self.release.version is not None
        stem = f"{file.stem.partition('__v')[0]}__v{snake_case(self.release.version.public)}"
        path = self.changes.create(file.parent, stem, ported)
        resolver.forget(f"{module.rpartition('.')[0]}.{path.stem}".lstrip("."))
        return path

    def _pointed_at(self, file: Path, variant: Patch, ours: Symbol) -> Patch:
        """The variant with its replacement in a new file, which lies beside the one that defines `ours`."""
        assert variant.replacement is not None
        is_elsewhere = ours.module != self.release.module_of(variant.replacement, variant)
        package, dot, _ = (ours.module if is_elsewhere else variant.replacement.module).rpartition(".")
        return replace(variant, replacement=Reference(f"{package}{dot}{file.stem}", ours.path))

    def _helpers_still_work(self, module: str, text: str, names: set[str]) -> bool:
        """Whether the old module, and the helpers that these names take from it, run on the new release."""
        checker, model = self.checker, self.checker.project.patches[0]
        users = [Reference(module, (name,)) for name in ["__name__", *_other_names(text, names)]]
        results = [PatchResult(replace(model, replacement=user, using=(), ignore=frozenset())) for user in users]
        Attribution(checker.project, results, checker.patched, lambda _: None).add_missing_names()
        return not any(result.findings for result in results)


def _require_copyable(ours: Symbol, patch: Patch, release: Release) -> None:
    """A set's own module that the replacement only imports from has no name that a manifest could give."""
    assert patch.replacement is not None
    if ours.module != release.module_of(patch.replacement, patch) and ours.module[0] == "<":
        raise _not_copyable(patch.replacement)


def _not_copyable(replacement: Reference | Symbol) -> NeedsAPerson:
    return NeedsAPerson(f"`{as_written(str(replacement))}` is not in a module of its own that rebase could copy")


def _with_merges(text: str, rewrites: list[NewModule]) -> str:
    merged: dict[tuple[int, int], str] = {}
    for ours, _, function, *_ in rewrites:
        span = ours.definition.first_line - 1, ours.definition.last_line
        if function is not None and merged.setdefault(span, function) != function:
            raise NeedsAPerson(f"`{'.'.join(ours.path)}` replaces two targets, which upstream changed differently")
    lines = text.split("\n")
    for start, end in sorted(merged, reverse=True):  # From the last, so that the others stay where they are.
        lines[start:end] = [merged[start, end]]
    return "\n".join(lines)


def _are_single_functions(our_lines: list[str], old: drift.TargetSource, new: drift.TargetSource) -> bool:
    """A three-way merge needs one function on each side."""
    if len(old.symbols) + len(new.symbols) > 2:
        return False
    return all(isinstance(code.statement_of(side), syntax.Function) for side in (our_lines, old.lines, new.lines))


def _copy_in_style_of(ours: Symbol, upstream: drift.TargetSource) -> FunctionCopy:
    """Upstream's function named and placed as the replacement is, so that only real edits differ."""
    return copy_function(
        upstream.release.resolver,
        upstream.symbols[0],
        ours.path[-1],
        stays_in_class=len(ours.path) > 1,
        keeps_kind=bool(shape_of(ours.definition).binding),
    )


def _same(first: str, second: str) -> bool:
    return code.same_code(first.split("\n"), second.split("\n"))


def _other_names(text: str, names: set[str]) -> list[str]:
    """The module's own definitions that these mention."""
    body = syntax.parse(text).body
    mentioned: set[str] = set()
    for statement in body:
        if names.intersection(syntax.bound_names([statement])):
            mentioned.update(node.id for node in ast.walk(statement) if isinstance(node, ast.Name))
    return [node.name for node in body if isinstance(node, syntax.Defining) and node.name in mentioned - names]
