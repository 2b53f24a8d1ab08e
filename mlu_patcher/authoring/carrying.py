"""What it takes to carry one patch to another vLLM."""

import ast
from dataclasses import dataclass, replace
from typing import Literal

from mlu_patcher.authoring.changes import Changes
from mlu_patcher.authoring.copying import copy_function
from mlu_patcher.authoring.merging import conflicts, merge
from mlu_patcher.authoring.porting import Imports, Porter, only_what_is_needed
from mlu_patcher.authoring.python_text import indent_of, shift, snake_case
from mlu_patcher.check import drift
from mlu_patcher.check.checker import Checker
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.subject import Subject, with_patches
from mlu_patcher.check.workspace import Baselines, Workspace
from mlu_patcher.manifest.names import Reference, Target, parse_target
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.problems import short_path
from mlu_patcher.source.read import code, syntax
from mlu_patcher.source.read.symbols import Symbol, shape_of

Verdict = Literal["current", "widened", "variant", "obsolete", "manual"]
_SHARED_WITH_A_COPY = 0.4


@dataclass(frozen=True)
class CarryResult:
    patch: Patch
    verdict: Verdict
    detail: str
    diff: str | None = None
    variant: Patch | None = None
    conflict: str = ""  # The lines that did not merge, between git's markers.


class _ForAPerson(Exception):
    def __init__(self, reason: str, conflict: str = "") -> None:
        super().__init__(reason)
        self.conflict = conflict


class _Obsolete(Exception):
    pass


class Carrier:
    def __init__(self, subject: Subject, workspace: Workspace, baselines: Baselines, changes: Changes) -> None:
        self.subject, self.workspace, self.baselines, self.changes = subject, workspace, baselines, changes
        self.checker = Checker(subject, workspace, baselines, ignore_guards=True)

    def carry(self, patch: Patch) -> CarryResult:
        assert self.workspace.version is not None
        obstacles, baseline = self._obstacles(patch, self.checker), self.baselines.of(patch)
        unbased = patch.based_on is None and not patch.action.creates_target
        if not obstacles and patch.admits(self.workspace.version):
            return CarryResult(
                patch, "current", "it applies and fits already" + "; with no `based_on`, drift is not checked" * unbased
            )
        if not obstacles and (baseline or patch.action.creates_target or patch.target.package != "vllm"):
            return CarryResult(patch, "widened", "unchanged upstream")
        if not isinstance(baseline, Workspace):
            unknown = "it has no `based_on`, so there is no telling whether upstream changed"
            return CarryResult(patch, "manual", obstacles[0].message if obstacles else unknown)
        diff = next((finding.diff for finding in obstacles if finding.diff), None)
        try:
            target = self._target_now(patch, obstacles, baseline)
            old, new = (
                drift.locate(patch.target, baseline, self.workspace),
                drift.locate(target, self.workspace, baseline),
            )
            changed = None
            if old and new and (difference := drift.difference(old, new)):
                changed, diff = (old, new), difference
            with self.changes.attempt():
                return self._variant(patch, target, baseline, changed)
        except _Obsolete:
            return CarryResult(patch, "obsolete", "upstream now contains this patch's change, so the patch can go")
        except _ForAPerson as reason:
            return CarryResult(patch, "manual", str(reason), diff, conflict=reason.conflict)

    def _obstacles(self, patch: Patch, checker: Checker) -> list[Finding]:
        """Errors, drift of any kind, and any doubt that would hide drift."""
        return [
            finding
            for finding in checker.result_of(patch).findings
            if finding.severity == "error"
            or (finding.severity == "warning" and (finding.code == "upstream-changed" or finding.hides_drift))
            or (finding.code in ("target-missing", "target-exists") and not patch.admits(self.workspace.version))  # type: ignore[arg-type]
        ]

    def _target_now(self, patch: Patch, obstacles: list[Finding], baseline: Workspace) -> Target:
        gone = next((f for f in obstacles if f.code == "target-missing" and f.key == "target"), None)
        if gone is None:
            return patch.target
        if (
            patch.action.creates_target
            and gone.suggestions
            and parse_target(gone.suggestions[0]).path == patch.target.path
        ):
            return parse_target(gone.suggestions[0])
        if not patch.action.creates_target and (found := drift.locate(patch.target, self.workspace, baseline)):
            return found.target
        raise _ForAPerson(gone.message + f"; {gone.help}" * bool(gone.suggestions))

    def _variant(
        self, patch: Patch, target: Target, baseline: Workspace, changed: tuple[drift.Version, drift.Version] | None
    ) -> CarryResult:
        variant = replace(patch, target=target, based_on=self.workspace.release.as_baseline)
        ours = self.workspace.own_code(patch.replacement, patch).symbol if patch.replacement else None
        done = [f"follows the move to `{target}`"] * (target != patch.target)
        if changed:
            text, base_imports, new_imports = self._merged(patch, ours, *changed)
            assert ours is not None
            variant = self._with_module(
                variant, ours, text, Porter(baseline, self.workspace, base_imports, new_imports)
            )
            done.append("merged with upstream's changes")
        elif ours and ours.kind != "module" and any(not gap.doubt for gap in self.checker.uses.gaps(patch)):
            variant = self._with_module(
                variant, ours, self.workspace.resolver.text(ours.module), Porter(baseline, self.workspace, (), ())
            )
            done.append("follows its moved imports")
        checker = Checker(
            with_patches(self.subject, {patch: [variant]}), self.workspace, self.baselines, ignore_guards=True
        )
        for obstacle in self._obstacles(variant, checker):
            raise _ForAPerson(
                "even after merging, " * bool(changed) + obstacle.message + f"; {obstacle.help}" * bool(obstacle.help)
            )
        if not done:
            raise _ForAPerson("check finds a problem that rebase cannot mend")
        return CarryResult(patch, "variant", " and ".join(done), variant=variant)

    def _merged(
        self, patch: Patch, ours: Symbol | None, old: drift.Version, new: drift.Version
    ) -> tuple[str, Imports, Imports]:
        """The replacement's module with upstream's changes in it, and upstream's imports then and now."""
        heir = drift.logic_went_to(old, new)
        moved_on = f"; the old logic is now in `{heir}`" * bool(heir)
        lines = self.workspace.resolver.lines_of(ours) if ours else []
        is_function = all(
            isinstance(code.statement_of(side), syntax.Function) for side in (lines, old.lines, new.lines)
        )
        no_copy = _ForAPerson(f"upstream changed, and the replacement is no copy of it{moved_on}")
        if ours is None or not patch.action.discards_upstream or not is_function or len(old.symbols + new.symbols) > 2:
            raise no_copy
        indent = indent_of(lines[0])
        mine = shift("\n".join(lines) + "\n", indent, "")
        style = {"stays_in_class": len(ours.path) > 1, "keeps_kind": bool(shape_of(ours.definition).binding)}
        base, theirs = (copy_function(v.workspace.resolver, v.symbols[0], ours.path[-1], **style) for v in (old, new))
        if (code.profile(base.code) & code.profile(mine)).total() < _SHARED_WITH_A_COPY * code.profile(
            base.code
        ).total():
            raise no_copy
        is_edited = not _same(mine, base.code)
        merged = merge(base.code, mine, theirs.code)
        if is_edited and _same(merged or mine, theirs.code):
            raise _Obsolete
        if merged is None:
            file = short_path(self.workspace.resolver.location(ours.module, 1).file)
            reason = f"upstream's changes meet those in {file}{moved_on}"
            raise _ForAPerson(reason, conflicts(base.code, mine, theirs.code))
        module_lines = self.workspace.resolver.text(ours.module).split("\n")
        module_lines[ours.definition.first_line - 1 : ours.definition.last_line] = [
            shift(merged, "", indent).removesuffix("\n")
        ]
        return "\n".join(module_lines), base.imports, theirs.imports

    def _with_module(self, variant: Patch, ours: Symbol, text: str, porter: Porter) -> Patch:
        assert variant.replacement is not None
        resolver, reference = self.workspace.resolver, variant.replacement
        file = resolver.location(ours.module, 1).file
        is_elsewhere = ours.module != self.workspace.module_of(reference, variant)
        if file.name == "__init__.py" or "site-packages" in file.parts or (is_elsewhere and ours.module[0] == "<"):
            raise _ForAPerson(f"`{reference}` is not in a module of its own that rebase could copy")
        helpers = [(ours.module, ())] + [(ours.module, (name,)) for name in _other_names(text, ours.path[0])]
        package, dot, _ = (ours.module if is_elsewhere else reference.module).rpartition(".")
        old_module = None if self.checker.uses.gaps_from(helpers) else f".{file.stem}" if dot else file.stem
        ported = porter.port(only_what_is_needed(text, ours.path[0], old_module))
        stem = f"{file.stem.partition('__v')[0]}__v{snake_case(str(self.workspace.version and self.workspace.version.public))}"
        path = self.changes.create(file.parent, stem, ported)
        resolver.forget(f"{ours.module.rpartition('.')[0]}.{path.stem}".lstrip("."))
        return replace(variant, replacement=Reference(f"{package}{dot}{path.stem}", ours.path))


def _same(first: str, second: str) -> bool:
    return code.same_code(first.split("\n"), second.split("\n"))


def _other_names(text: str, name: str) -> list[str]:
    """The module's own definitions that this one mentions."""
    body = syntax.parse(text).body
    mentioned = {
        n.id for node in body if name in syntax.bound_names([node]) for n in ast.walk(node) if isinstance(n, ast.Name)
    }
    return [node.name for node in body if isinstance(node, syntax.Defining) and node.name in mentioned - {name}]
