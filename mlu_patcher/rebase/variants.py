"""`rebase` with variants: the in-place upgrade, with its changed code in new modules for the new release."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.reach import Reach
from mlu_patcher.analysis.release import Baselines, Release, as_written, is_vllm
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check.findings import listed, path_around
from mlu_patcher.check.fix import Fix
from mlu_patcher.check.running import missing_names_in
from mlu_patcher.manifest.errors import short_path
from mlu_patcher.manifest.names import Reference
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.versions import require_version
from mlu_patcher.pycode.editor import snake_case
from mlu_patcher.rebase import patches
from mlu_patcher.rebase.manifests import require_baseline, write_manifests
from mlu_patcher.rebase.markers import conflicts_in
from mlu_patcher.rebase.module_copy import ModuleCopy, defined_in
from mlu_patcher.rebase.pipeline import Pipeline
from mlu_patcher.rebase.result import PatchOutcome, RebaseResult
from mlu_patcher.releases.specs import ReleaseSource
from mlu_patcher.writing.changes import Changes

_Outcomes = dict[Patch, PatchOutcome]
_Names = dict[Path, set[str]]  # Top-level names, by their file.


def rebase(project: Project, source: ReleaseSource, baselines: Baselines) -> RebaseResult:
    """Drafts the guards, variants and modules that make the project's patches work on `source` too."""
    require_version(source.version)
    require_baseline(source)
    release = Release(source)
    own_code = {patch: list(_own_code(patch, release)) for patch in patches.to_carry(project.patches, release)}
    files = {one.file for code in own_code.values() for one in code if "site-packages" not in one.file.parts}
    pipeline = Pipeline(project, list(own_code), release, baselines, files.__contains__)
    return _Variants(project, release, baselines, pipeline, pipeline.run(), own_code).result()


class _OwnCode(NamedTuple):
    """A replacement or a `using` that is defined in the project, so that a variant can name a copy of it."""

    reference: Reference
    symbol: Symbol
    file: Path
    module: str  # As a manifest would name the module that defines it.


def _own_code(patch: Patch, release: Release) -> Iterator[_OwnCode]:
    for key, reference in patch.keyed_references:
        symbol = release.own_code(reference, patch).symbol if key != "when" else None
        if symbol and not is_vllm(symbol.module):
            is_elsewhere = symbol.module != release.module_of(reference, patch)
            file = release.resolver.location(symbol.module, 1).file
            yield _OwnCode(reference, symbol, file, symbol.module if is_elsewhere else reference.module)


class _Variants:
    """`moved` has the outcomes as they would be in place, and the pipeline has the drafts that go with them."""

    def __init__(
        self,
        project: Project,
        release: Release,
        baselines: Baselines,
        pipeline: Pipeline,
        moved: _Outcomes,
        own_code: Mapping[Patch, list[_OwnCode]],
    ) -> None:
        self._project, self._release, self._baselines, self._pipeline = project, release, baselines, pipeline
        self._moved, self._own_code, self._drafts = moved, own_code, pipeline.runner.changes.drafts
        self._standing, patched = pipeline.project_with(pipeline.unguarded), pipeline.runner.upgrades.new
        on_disk, drafted = (Reach(one, patched) for one in (self._standing, self._standing.with_drafts(self._drafts)))
        self._files = {file.path: file for form in pipeline.unguarded.values() for file in on_disk.of(form)}
        self._reached = {patch: drafted.of(form) for patch, form in pipeline.unguarded.items()}
        changed = [self._files[path] for path in self._drafts]
        self._on_disk = Upgrade(self._standing.with_files(self._files.values(), changed), None, patched)
        self._unloadable = self._find_unloadable()
        self._module = cache(self._read_module)
        self._stale = {patch: self._stale_names(patch) for patch in moved}
        self._unseen = pipeline.runner.unseen_by_check() if self._drafts else []

    def result(self) -> RebaseResult:
        """One patch that cannot move may hold others back, so this goes on until no more are refused."""
        moved = dict(self._moved)
        while True:
            moved = patches.waiting_for_others(moved, self._project, self._release)
            carried = [patch for patch, outcome in moved.items() if outcome.is_carried]
            copied = self._names_of(carried)
            staying = [one for one in moved if not moved[one].is_carried and self._will_apply(moved[one])]
            reasons = {patch: next(self._obstacles(moved[patch], copied, staying), None) for patch in carried}
            if refused := {patch: PatchOutcome(patch, "manual", reason) for patch, reason in reasons.items() if reason}:
                moved |= refused
                continue
            changes, project = Changes(), self._on_disk.project
            copies = {
                path: changes.create(path.parent, self._new_path(path).stem, self._module(path).text(names, project))
                for path, names in copied.items()
            }
            variants = {patch: self._pointed_at(copies, moved[patch]) for patch in carried}
            off = self._pipeline.left_off(moved)
            # The pipeline has checked them with other code, or beside other patches, than they will now have.
            has_drafts = any(file.path in self._drafts for one in carried for file in self._reached[one])
            is_otherwise = has_drafts or off != self._pipeline.left_off(self._moved)
            rechecked = self._pipeline.recheck(variants, changes.drafts, off) if is_otherwise else {}
            if not (refused := {patch: one for patch, one in rechecked.items() if not one.is_carried}):
                break
            moved |= refused
        outcomes = {patch: self._final(one, copies, copied) for patch, one in (moved | variants).items()}
        outcomes |= patches.turned_off(self._project.patches, self._release, self._baselines)
        written = write_manifests(self._project, outcomes, self._release, self._baselines, changes)
        return RebaseResult(changes, written, list(self._fixes_in(copies, copied)))

    def _find_unloadable(self) -> set[Path]:
        """The changed files whose import fails on the new release, as they are on disk."""
        errors = [one for one in missing_names_in(self._on_disk) if one.severity == "error"]
        places = [(self._files[one.location.file], one.location) for one in errors if one.location]
        return {file.path for file, place in places if file.run_by(place.line, file.column_of(place)) == ()}

    def _read_module(self, path: Path) -> ModuleCopy:
        as_a_whole = (one.file == path and not one.symbol.path for code in self._own_code.values() for one in code)
        is_whole = path in self._drafts and (path in self._unloadable or any(as_a_whole))
        return ModuleCopy(self._files[path], self._files[path].as_drafted(self._drafts), is_whole=is_whole)

    def _stale_names(self, patch: Patch) -> _Names:
        """Those that the patch uses in the modules that it names."""
        found: _Names = defaultdict(set)
        for one in (one for one in self._own_code[patch] if one.file in self._drafts):
            found[one.file] |= self._module(one.file).used_by(one.symbol.path) & self._module(one.file).stale
        return {path: names for path, names in found.items() if names}

    def _names_of(self, carried: list[Patch]) -> _Names:
        found: _Names = defaultdict(set)
        for patch in carried:
            for path, names in self._stale[patch].items():
                found[path] |= names
        return dict(found)

    def _new_path(self, path: Path) -> Path:
        assert self._release.version is not None
        return path.with_stem(f"{path.stem.partition('__v')[0]}__v{snake_case(self._release.version.public)}")

    def _will_apply(self, outcome: PatchOutcome) -> bool:
        return patches.will_apply(outcome.patch, outcome, self._release)

    def _needs_variant(self, outcome: PatchOutcome) -> bool:
        patch, form = outcome.patch, outcome.variant
        keys = ("target", "edits", "watch", "using", "replacement")
        return outcome.is_merged or bool(self._stale[patch]) or any(getattr(form, k) != getattr(patch, k) for k in keys)

    def _obstacles(self, outcome: PatchOutcome, copied: _Names, staying: list[Patch]) -> Iterator[str]:
        """Why a patch that fits in place cannot be carried while the old code stays."""
        patch, is_new = outcome.patch, self._needs_variant(outcome)
        yield from self._uses_of_old_code(patch, is_current=not is_new and patches.applies(patch, self._release))
        if not is_new:
            return
        baseline = self._baselines.opened(patch.based_on)
        base = baseline.version.public if baseline and baseline.version else None
        if patches.applies(patch, self._release) and base in (
            None,
            require_version(self._release.source.version).public,
        ):
            yield "it needs a variant, but has no `based_on` of another release to end its guard at"
        for one in self._own_code[patch]:
            # A set's own module that the replacement only imports from has no name that a manifest could give.
            if one.file in self._stale[patch] and (
                one.file.name == "__init__.py" or one.module != as_written(one.module)
            ):
                yield f"`{one.reference}` is not in a module of its own that rebase could copy"
        merges = [fix for fix in self._pipeline.copies[patch] if fix.splices]
        for other in staying:
            if any(fix.goes_with(one) for fix in merges for one in self._pipeline.copies[other] if one.splices):
                yield f"upstream's change goes with that for `{other.id}`, which stays on its old code"
        for path, names in self._stale[patch].items():
            module = self._module(path)
            if reason := module.obstacle(names, copied[path], self._set_from_outside(module.old)):
                yield f"it needs new code from {short_path(path)}, but {reason}: use `--in-place`, or split that file"
            for other in staying if path not in self._unloadable else ():
                if shared := sorted(filter(None, names & self._stale[other].get(path, set()))):
                    yield f"the patches that use {listed(shared)} have to move together, but `{other.id}` cannot"
            for finding in (one for one in self._unseen if one.location and one.location.file == path):
                assert finding.location is not None
                if names.intersection(path_around(module.new, finding.location.line)[:1]):
                    yield f"after the changes to {short_path(path)}, {finding.message}"

    def _set_from_outside(self, file: PythonFile) -> set[str]:
        """Its names that the project assigns to through the module, as in `mine.MODE = 1`."""
        found = set()
        for other in self._on_disk.project.by_path.values():
            for use in (use for use in other.facts.uses if use.is_write):
                owner, _, name = use.chain.rpartition(".")
                if name in file.words and str(self._on_disk.new.lookup(other, owner, use.scope).symbol) == file.module:
                    found.add(name)
        return found

    def _uses_of_old_code(self, patch: Patch, *, is_current: bool) -> Iterator[str]:
        """A variant changes only what its entry names. Any other way to a changed name leads to the old code."""
        renamed = [one.reference for one in self._own_code[patch]]
        by_manifest = {name for one in patch.references if one not in renamed for name in one.path[:1]}
        for file, paths in self._reached[patch].items():
            earlier = self._files.get(self._new_path(file.path))  # The module that an earlier run has written.
            rewritten = defined_in(earlier) if earlier and earlier.path != file.path and not is_current else set()
            if not rewritten and file.path not in self._drafts:
                continue
            module = self._module(file.path)
            others = [other for other in self._reached[patch] if other is not file]
            used = by_manifest | _names_taken_from(file, others, self._on_disk.new.resolver)
            for name in sorted(used & (module.stale | rewritten) & {path[0] for path in paths}):
                yield f"it would go on using the old `{name}` of {short_path(file.path)}, through another file"
            for one in (one for one in self._own_code[patch] if one.file == file.path):
                if earlier and (names := module.used_by(one.symbol.path) & rewritten):
                    yield f"{short_path(earlier.path)} has a new {listed(sorted(names))}: put its variant there"

    def _pointed_at(self, copies: Mapping[Path, Path], outcome: PatchOutcome) -> PatchOutcome:
        """The outcome, with its variant's code in the new modules."""
        patch, form = outcome.patch, outcome.variant
        assert form is not None
        new = {
            one.reference: Reference(_beside(one.module, copies[one.file]), one.symbol.path)
            for one in self._own_code[patch]
            if one.file in self._stale[patch]
        }
        using = tuple((name, new.get(reference, reference)) for name, reference in form.using)
        replacement = form.replacement and new.get(form.replacement, form.replacement)
        return replace(outcome, variant=replace(form, replacement=replacement, using=using))

    def _final(self, outcome: PatchOutcome, copies: Mapping[Path, Path], copied: _Names) -> PatchOutcome:
        patch = outcome.patch
        if outcome.verdict == "manual":
            return self._with_pointers(outcome, copies, copied)
        if outcome.verdict == "obsolete":
            return outcome
        if self._needs_variant(outcome):
            is_rewritten = self._stale[patch] and self._unloadable.isdisjoint(self._stale[patch])
            other = "moves with the rewritten code that it uses" if is_rewritten else "follows its moved imports"
            return replace(outcome, verdict="variant", detail=outcome.detail or other)
        if not patches.applies(patch, self._release):
            return PatchOutcome(patch, "widened", "its edits still match" if patch.edits else "unchanged upstream")
        is_unchecked = patch.based_on is None and not patch.action.creates_target and not patch.edits
        caveat = "; with no `based_on`, drift is not checked" if is_unchecked else ""
        return PatchOutcome(patch, "current", f"it applies and fits already{caveat}")

    def _with_pointers(self, outcome: PatchOutcome, copies: Mapping[Path, Path], copied: _Names) -> PatchOutcome:
        """A person needs to see the conflict, and to know where the rest of the code has gone."""
        fixes = self._pipeline.copies[outcome.patch]
        conflict = conflicts_in(self._files[fixes[0].file].text, fixes) if fixes else ""
        detail = outcome.detail
        for one in self._own_code[outcome.patch][:1]:
            for name in copied.get(one.file, set()).intersection(one.symbol.path[:1]):
                detail += f"; fix it in `{_beside(one.module, copies[one.file])}`, which has the new `{name}`"
        return replace(outcome, detail=detail, conflict=conflict)

    def _fixes_in(self, copies: Mapping[Path, Path], copied: _Names) -> Iterator[Fix]:
        """Those that the new modules have."""
        for fix in self._pipeline.runner.fixes:
            if fix.file in copies and not fix.is_refused and copied[fix.file].issuperset(fix.within[:1]):
                yield replace(fix, file=copies[fix.file])


def _beside(module: str, file: Path) -> str:
    """The name of a file that lies beside this module."""
    return "".join([*module.rpartition(".")[:2], file.stem])


def _names_taken_from(file: PythonFile, others: list[PythonFile], resolver: Resolver) -> set[str]:
    """Those of its definitions that the others may use: after a dot, or by an import not known to lead elsewhere."""
    defined, taken = defined_in(file), set[str]()
    for other in others:
        chains = [use.chain.split(".") for use in [*other.facts.uses, *other.facts.reads]]
        roots = {chain[0] for chain in chains}
        taken.update(word for chain in chains for word in chain[1:])
        for one in other.facts.imports:
            if one.name == "*":
                taken |= roots
            elif one.name in defined and one.alias in roots:
                answer = resolver.resolve(one.module, one.path)
                if answer.state == "unresolved" or any(symbol.module == file.module for symbol in answer.symbols):
                    taken.add(one.name)
    return taken & defined
