"""What it takes to carry one patch to another vLLM."""

import ast
from dataclasses import replace

from mlu_patcher import syntax
from mlu_patcher.authoring import carrying_edits
from mlu_patcher.authoring.changes import Changes
from mlu_patcher.authoring.copying import Copy, copy_function
from mlu_patcher.authoring.heirs import require_same_self
from mlu_patcher.authoring.import_text import Imports, with_absolute_imports
from mlu_patcher.authoring.merging import conflicts, merge
from mlu_patcher.authoring.porting import Porter
from mlu_patcher.authoring.pruning import only_what_is_needed
from mlu_patcher.authoring.python_text import global_names, shift, snake_case
from mlu_patcher.authoring.verdicts import CarryResult, NeedsAPerson, Obsolete
from mlu_patcher.check import drift
from mlu_patcher.check.checker import Checker
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.subject import Subject, with_patches
from mlu_patcher.check.workspace import Baselines, Workspace
from mlu_patcher.editing.text import indent_of
from mlu_patcher.manifest.names import Reference, Target, parse_target
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.problems import short_path
from mlu_patcher.source.read import code
from mlu_patcher.source.read.symbols import Symbol, shape_of

_SHARED_WITH_A_COPY = 0.4  # A replacement that has less of upstream's code than this was written afresh.


class Carrier:
    """Carries patches to the workspace's vLLM. The modules that variants need are drafted in `changes`."""

    def __init__(self, subject: Subject, workspace: Workspace, baselines: Baselines, changes: Changes) -> None:
        self.subject, self.workspace, self.baselines, self.changes = subject, workspace, baselines, changes
        self.checker = Checker(subject, workspace, baselines, ignore_guards=True)

    def carry(self, patch: Patch) -> CarryResult:
        obstacles = self._obstacles(patch, self.checker)
        baseline = self.baselines.of(patch)
        if not obstacles:
            if self._applies(patch):
                return CarryResult(patch, "current", _why_current(patch))
            if patch.edits and (baseline or not carrying_edits.may_be_there_already(patch, self.workspace)):
                return CarryResult(patch, "widened", "its edits still match")
            if baseline or patch.action.creates_target or patch.target.package != "vllm":
                return CarryResult(patch, "widened", "unchanged upstream")
        if isinstance(baseline, Workspace):
            return self._overcome(patch, obstacles, baseline)
        if obstacles:
            return CarryResult(patch, "manual", obstacles[0].message)
        return CarryResult(patch, "manual", "it has no `based_on`, so there is no telling whether upstream changed")

    def _overcome(self, patch: Patch, obstacles: list[Finding], baseline: Workspace) -> CarryResult:
        """Try to make a variant that has none of the obstacles."""
        diff = next((finding.diff for finding in obstacles if finding.diff), None)
        try:
            if patch.target.is_module and patch.action.creates_target:
                return self._of_added_module(patch, obstacles)
            target = self._target_now(patch, obstacles, baseline)
            if patch.edits:
                return self._variant_of_edits(patch, target, obstacles, baseline)
            old = drift.locate(patch.target, baseline, self.workspace)
            new = drift.locate(target, self.workspace, baseline)
            changed = None
            if old and new and (difference := drift.difference(old, new)):
                changed, diff = (old, new), difference
                self._require_no_backport(patch, old)
            with self.changes.attempt():
                if changed and (heir := self._heir_of_copy(patch, *changed)):
                    return self._variant(patch, heir.target, baseline, (changed[0], heir), is_heir=True)
                return self._variant(patch, target, baseline, changed)
        except Obsolete:
            return CarryResult(patch, "obsolete", "upstream now contains this patch's change, so the patch can go")
        except NeedsAPerson as reason:
            return CarryResult(patch, "manual", str(reason), diff, conflict=reason.conflict)

    def _variant_of_edits(
        self, patch: Patch, target: Target, obstacles: list[Finding], baseline: Workspace
    ) -> CarryResult:
        for variant, done in carrying_edits.variants_of(patch, target, self.workspace, baseline):
            if not self._obstacles_in_place_of(patch, variant):
                return CarryResult(patch, "variant", done, variant=variant)
        raise NeedsAPerson("; ".join(filter(None, [obstacles[0].message, obstacles[0].help])))

    def _of_added_module(self, patch: Patch, obstacles: list[Finding]) -> CarryResult:
        assert patch.replacement is not None
        resolver, name = self.workspace.resolver, patch.target.module
        own = resolver.text(self.workspace.module_of(patch.replacement, patch))
        if resolver.file_of(name) and _same(own, with_absolute_imports(resolver.text(name), resolver.package_of(name))):
            raise Obsolete
        raise NeedsAPerson("; ".join(filter(None, [obstacles[0].message, obstacles[0].help])))

    def _heir_of_copy(self, patch: Patch, old: drift.Version, new: drift.Version) -> drift.Version | None:
        """The function that has taken over the logic which the patch has copied."""
        heir = drift.logic_went_to(old, new) if patch.action.discards_upstream else None
        return drift.locate(heir, self.workspace, old.workspace) if heir else None

    def _require_no_backport(self, patch: Patch, old: drift.Version) -> None:
        """A copy from a later release brings that one's changes, which a merge with an earlier one would undo."""
        based_on, version = old.workspace.version, self.workspace.version
        if not (patch.action.discards_upstream and patch.replacement and based_on and version):
            return
        ours = self.workspace.own_code(patch.replacement, patch).symbol
        if ours is None or not _are_single_functions(self.workspace.resolver.lines_of(ours), old, old):
            return
        is_unedited = _same(_flush_left(self.workspace.resolver.lines_of(ours)), _copy_in_style_of(ours, old).code)
        is_for_earlier_releases = not patch.admits(based_on)
        if version < based_on and (is_unedited or is_for_earlier_releases):
            raise NeedsAPerson(f"it brings vLLM {based_on}'s code to an earlier release, and a merge would undo that")
        if is_unedited and is_for_earlier_releases:
            raise Obsolete

    def _applies(self, patch: Patch) -> bool:
        assert self.workspace.version is not None
        return patch.admits(self.workspace.version)

    def _obstacles(self, patch: Patch, checker: Checker) -> list[Finding]:
        return [finding for finding in checker.result_of(patch).findings if self._is_obstacle(finding, patch)]

    def _is_obstacle(self, finding: Finding, patch: Patch) -> bool:
        """Errors, drift of any kind, and any doubt that would hide drift."""
        if finding.severity == "error":
            return True
        if finding.severity == "warning" and (finding.code == "upstream-changed" or finding.hides_drift):
            return True
        # A patch may ignore these, but a guard is not widened to a release on which it would do nothing.
        return finding.code in ("target-missing", "target-exists") and not self._applies(patch)

    def _target_now(self, patch: Patch, obstacles: list[Finding], baseline: Workspace) -> Target:
        """The patch's target, followed if it has moved."""
        missing = [finding for finding in obstacles if finding.code == "target-missing" and finding.key == "target"]
        if not missing:
            return patch.target
        gone = missing[0]
        if patch.action.creates_target:
            if gone.suggestions and (suggested := parse_target(gone.suggestions[0])).path == patch.target.path:
                return suggested
        elif found := drift.locate(patch.target, self.workspace, baseline):
            return found.target
        raise NeedsAPerson(f"{gone.message}; {gone.help}" if gone.suggestions else gone.message)

    def _variant(
        self,
        patch: Patch,
        target: Target,
        baseline: Workspace,
        changed: tuple[drift.Version, drift.Version] | None,
        *,
        is_heir: bool = False,
    ) -> CarryResult:
        """`changed` holds the target as it was and as it is, if they differ."""
        variant = replace(patch, target=target, based_on=self.workspace.release.as_baseline)
        ours = self.workspace.own_code(patch.replacement, patch).symbol if patch.replacement else None
        done = []
        if target != patch.target:
            done.append(f"follows its code into `{target}`" if is_heir else f"follows the move to `{target}`")
        if changed:
            text, base_imports, new_imports = self._merged(patch, ours, *changed, is_heir=is_heir)
            assert ours is not None
            porter = Porter(baseline, self.workspace, base_imports, new_imports)
            variant = self._with_module(variant, ours, text, porter)
            done.append("merged with upstream's changes")
        elif ours and ours.kind != "module" and any(not gap.doubt for gap in self.checker.uses.gaps(patch)):
            text = self.workspace.resolver.text(ours.module)
            variant = self._with_module(variant, ours, text, Porter(baseline, self.workspace, (), ()))
            done.append("follows its moved imports")
        self._require_fit(patch, variant, was_merged=bool(changed))
        if not done:
            raise NeedsAPerson("check finds a problem that rebase cannot mend")
        return CarryResult(patch, "variant", " and ".join(done), variant=variant)

    def _obstacles_in_place_of(self, patch: Patch, variant: Patch) -> list[Finding]:
        subject = with_patches(self.subject, {patch: [variant]})
        return self._obstacles(variant, Checker(subject, self.workspace, self.baselines, ignore_guards=True))

    def _require_fit(self, patch: Patch, variant: Patch, *, was_merged: bool) -> None:
        """Check the variant in the patch's place, so that nothing is written that `check` would refuse."""
        obstacles = self._obstacles_in_place_of(patch, variant)
        if not obstacles:
            return
        reason = obstacles[0].message
        if was_merged:
            reason = f"even after merging, {reason}"
        if obstacles[0].help:
            reason += f"; {obstacles[0].help}"
        raise NeedsAPerson(reason)

    def _merged(
        self, patch: Patch, ours: Symbol | None, old: drift.Version, new: drift.Version, *, is_heir: bool
    ) -> tuple[str, Imports, Imports]:
        """The replacement's module with upstream's changes in it, and upstream's imports then and now."""
        resolver = self.workspace.resolver
        heir = new.target if is_heir else drift.logic_went_to(old, new)
        moved_on = f"; the old logic is now in `{heir}`" if heir else ""
        no_copy = NeedsAPerson(f"upstream changed, and the replacement is no copy of it{moved_on}")
        if ours is None or not patch.action.discards_upstream:
            raise no_copy
        lines = resolver.lines_of(ours)
        if not _are_single_functions(lines, old, new):
            raise no_copy
        indent = indent_of(lines[0])
        mine = _flush_left(lines)
        base, theirs = _copy_in_style_of(ours, old), _copy_in_style_of(ours, new)
        if not _is_copy_of(base.code, mine):
            raise no_copy
        merged = merge(base.code, mine, theirs.code)
        is_edited = not _same(mine, base.code)
        if is_edited and _same(merged or mine, theirs.code):
            raise Obsolete
        if merged is None:
            file = short_path(resolver.location(ours.module, 1).file)
            reason = f"upstream's changes meet those in {file}{moved_on}"
            raise NeedsAPerson(reason, conflicts(base.code, mine, theirs.code))
        if is_heir:
            require_same_self("\n".join(set(merged.split("\n")) - set(theirs.code.split("\n"))), old, new)
            if lost := sorted(global_names(merged) - global_names(mine) - global_names(theirs.code)):
                raise NeedsAPerson(f"the old logic is now in `{heir}`, which has no `{lost[0]}`")
        module_lines = resolver.text(ours.module).split("\n")
        function = shift(merged, "", indent).removesuffix("\n")
        module_lines[ours.definition.first_line - 1 : ours.definition.last_line] = [function]
        return "\n".join(module_lines), base.imports, theirs.imports

    def _with_module(self, variant: Patch, ours: Symbol, text: str, porter: Porter) -> Patch:
        """Draft a module for the variant beside the old one, and point the variant at it."""
        assert variant.replacement is not None
        resolver, reference = self.workspace.resolver, variant.replacement
        file = resolver.location(ours.module, 1).file
        is_elsewhere = ours.module != self.workspace.module_of(reference, variant)
        if file.name == "__init__.py" or "site-packages" in file.parts or (is_elsewhere and ours.module[0] == "<"):
            raise NeedsAPerson(f"`{reference}` is not in a module of its own that rebase could copy")
        package, dot, _ = (ours.module if is_elsewhere else reference.module).rpartition(".")
        old_module = None
        if self._helpers_still_work(ours, text):
            old_module = f".{file.stem}" if dot else file.stem
        ported = porter.port(only_what_is_needed(text, ours.path[0], old_module))
        assert self.workspace.version is not None
        stem = f"{file.stem.partition('__v')[0]}__v{snake_case(self.workspace.version.public)}"
        path = self.changes.create(file.parent, stem, ported)
        resolver.forget(f"{ours.module.rpartition('.')[0]}.{path.stem}".lstrip("."))
        return replace(variant, replacement=Reference(f"{package}{dot}{path.stem}", ours.path))

    def _helpers_still_work(self, ours: Symbol, text: str) -> bool:
        """Whether the old module, and the helpers that the replacement takes from it, run on the new release."""
        helpers = [(ours.module, (name,)) for name in _other_names(text, ours.path[0])]
        return not self.checker.uses.gaps_from([(ours.module, ()), *helpers])


def _why_current(patch: Patch) -> str:
    reason = "it applies and fits already"
    if patch.based_on is None and not patch.action.creates_target and not patch.edits:
        reason += "; with no `based_on`, drift is not checked"
    return reason


def _are_single_functions(our_lines: list[str], old: drift.Version, new: drift.Version) -> bool:
    """A three-way merge needs one function on each side."""
    if len(old.symbols) + len(new.symbols) > 2:
        return False
    return all(isinstance(code.statement_of(side), syntax.Function) for side in (our_lines, old.lines, new.lines))


def _copy_in_style_of(ours: Symbol, upstream: drift.Version) -> Copy:
    """Upstream's function named and placed as the replacement is, so that only real edits differ."""
    return copy_function(
        upstream.workspace.resolver,
        upstream.symbols[0],
        ours.path[-1],
        stays_in_class=len(ours.path) > 1,
        keeps_kind=bool(shape_of(ours.definition).binding),
    )


def _is_copy_of(original: str, replacement: str) -> bool:
    profile = code.profile(original)
    shared = profile & code.profile(replacement)
    return shared.total() >= _SHARED_WITH_A_COPY * profile.total()


def _flush_left(lines: list[str]) -> str:
    return shift("\n".join(lines) + "\n", indent_of(lines[0]), "")


def _same(first: str, second: str) -> bool:
    return code.same_code(first.split("\n"), second.split("\n"))


def _other_names(text: str, name: str) -> list[str]:
    """The module's own definitions that this one mentions."""
    body = syntax.parse(text).body
    mentioned: set[str] = set()
    for statement in body:
        if name in syntax.bound_names([statement]):
            mentioned.update(node.id for node in ast.walk(statement) if isinstance(node, ast.Name))
    mentioned.discard(name)
    return [node.name for node in body if isinstance(node, syntax.Defining) and node.name in mentioned]
