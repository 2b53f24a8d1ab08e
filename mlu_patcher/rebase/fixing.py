"""Applying the rules' fixes to drafts of the project's files, and taking back those that bring a new finding."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

from mlu_patcher.activity import announce
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.import_edits import without_orphans
from mlu_patcher.analysis.patching import as_patched
from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.release import Baselines, Release
from mlu_patcher.analysis.upgrade import Upgrade, Upgrades
from mlu_patcher.check.findings import SEVERITIES, Finding
from mlu_patcher.check.fix import Fix, FixContext, Fixer, FixKey, Stage
from mlu_patcher.check.guarded_code import is_unguarded
from mlu_patcher.check.rule import FindingFixer, all_rules
from mlu_patcher.manifest.errors import short_path
from mlu_patcher.manifest.names import parse_target
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.imports import with_imports
from mlu_patcher.pycode.text import OverlapError, Splice, spliced
from mlu_patcher.rebase.blame import as_reason, blamed, changed_words
from mlu_patcher.rebase.self_check import own_faults
from mlu_patcher.writing.changes import Changes

_MOST_ROUNDS = 10
Findings = Callable[[], Sequence[Finding]]  # Those in the drafts, as they are when it is called.


class FixRunner:
    """Keeps the drafts in `changes`, and what each fixer has done."""

    def __init__(
        self,
        project: Project,
        retired: Sequence[Patch],
        release: Release,
        baselines: Baselines,
        may_change: Callable[[Path], bool],
    ) -> None:
        """`project` has the patches that are carried over, with no version guards. `retired` are the others."""
        self.changes, self._may_change = Changes(), may_change
        self.upgrades = Upgrades(project, as_patched(release, project), project.patches, retired)
        replacement_of = self.upgrades.reach.replacement_of
        self.replacements = {patch: one for patch in [*project.patches, *retired] if (one := replacement_of(patch))}
        opened = {name: baselines.opened(name) for name in self.upgrades.baselines}
        self._baselines = {
            name: as_patched(old, project)
            for name, old in opened.items()
            if old and (name == project.based_on or old.search.tree.identity != release.search.tree.identity)
        }
        self._codes, self._releases = _all_fixers(), baselines
        self._fixes: dict[Fixer, list[Fix]] = {fixer: [] for fixer in self._codes}
        self._contexts: dict[str | None, FixContext] = {}
        self._undrafted = {based_on: self._context(based_on) for based_on in self._baselines}
        self._words: dict[FixKey, set[str]] = defaultdict(set)  # Those that each fix has added or removed.
        self._based_on: dict[FixKey, str | None] = {}
        self._taken_back: dict[FixKey, str] = {}

    @property
    def fixes(self) -> list[Fix]:
        return [fix for fixes in self._fixes.values() for fix in fixes]

    def draft(self) -> None:
        """Makes all fixes anew that need no findings, until they break nothing in the project's own code."""
        while True:
            self.changes.drafts.clear()
            self._contexts, self._fixes = dict(self._undrafted), {fixer: [] for fixer in self._codes}
            for stage in (Stage.COPIES, Stage.SIGNATURES, Stage.NAMES):
                self.run(stage)
            if not (self._take_back_halves() or self.take_back(self.own_faults())):
                return

    def _take_back_halves(self) -> bool:
        """A fixer sees one baseline at a time, and a change may span the code of two."""
        count, left = len(self._taken_back), [fix for fix in self.fixes if fix.is_refused]
        for fix in (fix for fix in self.fixes if fix.splices and len(self._baselines) > 1):
            others = (one for one in left if self._based_on[one.key] != self._based_on[fix.key])
            if other := next(filter(fix.goes_with, others), None):
                reason = f"it would lack the change to `{'.'.join(other.within)}` in {short_path(other.file)}"
                self._taken_back.setdefault(fix.key, reason)
        return len(self._taken_back) > count

    def run(self, stage: Stage, check: Findings = list) -> None:
        announce(stage.value)
        fixers = [fixer for fixer in self._codes if fixer.stage is stage]
        for _ in range(_MOST_ROUNDS):
            before = dict(self.changes.drafts)
            for fixer, fix in list(self._round(fixers, check())):
                self._fixes[fixer].append(fix)
            fixers = [fixer for fixer in fixers if fixer.repeats]
            if self.changes.drafts == before or not fixers:
                break

    def own_faults(self) -> list[Finding]:
        """What the drafts have broken in the project's own code."""
        found: list[Finding] = []
        originals = [parse_target(one.name, may_be_module=True) for one in self.fixes if one.kind == "copy"]
        for based_on, before in self._undrafted.items() if self.changes.drafts else ():
            after = self._context(based_on)
            if own_faults not in after.memory:
                after.memory[own_faults] = own_faults(before.upgrade, after.upgrade, originals)
            found += after.memory[own_faults]
        return found

    def take_back(self, gained: Sequence[Finding]) -> bool:
        """Marks the fixes that have brought these about. Returns whether there are any, and so a need to draft anew."""
        made = [fix for fix in self.fixes if fix.splices and fix.key not in self._taken_back]
        count = len(self._taken_back)
        for finding in gained:
            for fix in blamed(finding, made, self._words):
                self._taken_back.setdefault(fix.key, as_reason(finding, fix))
        return len(self._taken_back) > count

    def explained(self, finding: Finding) -> Finding:
        """A finding that is left, with what its rule's fix has to say about that."""
        for fixer, codes in self._codes.items():
            if finding.code in codes:
                finding = (fixer.explain or _with_refusal)(finding, self._fixes[fixer])
        return finding

    def unseen_by_check(self) -> list[Finding]:
        """The places that the upgrade has broken, or may have, and that `check` passes over."""
        found = self.own_faults()
        for based_on in self._baselines:
            for fixer, fixes in self._fixes.items():
                found += fixer.warnings(self._context(based_on)._replace(earlier=fixes))
        return found

    def _round(self, fixers: list[Fixer], findings: Sequence[Finding]) -> Iterator[tuple[Fixer, Fix]]:
        changed: set[Path] = set()  # The findings in these are at their old places, so they wait for the next round.
        for based_on in self._baselines:
            context = self._context(based_on)._replace(taken_back=self._taken_back)
            by_file: dict[Path, list[tuple[Fixer, Fix]]] = defaultdict(list)
            for fixer in fixers:
                own = _to_fix([one for one in findings if one.code in self._codes[fixer]], context.upgrade, changed)
                for fix in fixer.make(context._replace(findings=own, earlier=self._fixes[fixer])):
                    self._based_on[fix.key] = based_on
                    reason = self._taken_back.get(fix.key) if fix.splices else None
                    by_file[fix.file].append(
                        (fixer, fix.refused(f"it was not fixed, since then {reason}") if reason else fix)
                    )
            for path, fixes in by_file.items():
                file = context.upgrade.project.by_path[path]
                text, fixes = _applied(fixes, file, context.upgrade.project)
                for _, fix in fixes:
                    self._words[fix.key] |= changed_words(fix, file.text)
                if text != file.text:
                    self.changes.put(path, text)
                    self._contexts.clear()
                    changed.add(path)
                yield from fixes

    def _context(self, based_on: str | None) -> FixContext:
        """The code that goes with one baseline, as it is drafted so far."""
        if based_on not in self._contexts:
            whole = self.upgrades.of(based_on, self._baselines[based_on], self.changes.drafts)
            files = [file for file in whole.project.checked if self._may_change(file.path) and not file.facts.problem]
            own = [self.replacements[one] for one in self.upgrades.patches_on(based_on) if one in self.replacements]
            foreign = list(set(self.replacements.values()) - set(own))
            self._contexts[based_on] = FixContext(whole.with_checked(files), whole, own, foreign, self._releases, {})
        return self._contexts[based_on]


def _all_fixers() -> dict[Fixer, set[str]]:
    """Each with the codes of the rules that name it, in the order in which they run."""
    codes: dict[Fixer, set[str]] = defaultdict(set)
    for rule in all_rules():
        if callable(rule.fix):
            codes[Fixer(partial(_fix_each, rule.fix))].add(rule.code)
        else:
            for name in rule.fix:
                codes[import_module(f"mlu_patcher.check.fixes.{name}").FIXER].add(rule.code)
    return {fixer: codes[fixer] for stage in Stage for fixer in codes if fixer.stage is stage}


def _fix_each(fix: FindingFixer, context: FixContext) -> Iterator[Fix]:
    return filter(None, (fix(context.upgrade, finding) for finding in context.findings))


def _to_fix(findings: list[Finding], upgrade: Upgrade, left_out: set[Path]) -> list[Finding]:
    """Those in files that may be changed, unless the code is kept for another release or says to ignore them."""
    files = {file.path: file for file in upgrade.project.checked if file.path not in left_out}
    found = []
    for finding in findings:
        file = files.get(finding.location.file) if finding.location else None
        is_ignored = finding.severity == "note" and SEVERITIES[finding.code] != "note"
        if file and not is_ignored and is_unguarded(finding, file, upgrade.new):
            found.append(finding)
    return found


def _applied(fixes: list[tuple[Fixer, Fix]], file: PythonFile, project: Project) -> tuple[str, list[tuple[Fixer, Fix]]]:
    """The file's new text, and the fixes that made it. One that overlaps another waits for the next round."""
    taken: list[tuple[Fixer, Fix]] = []
    groups: list[tuple[Splice, ...]] = []
    text = file.text
    for fixer, fix in fixes:
        if fix.splices and fix.splices not in groups:
            try:
                text = spliced(file.text, [splice for group in [*groups, fix.splices] for splice in group])
            except OverlapError:
                if fixer.repeats:
                    continue
                raise
            groups.append(fix.splices)
        taken.append((fixer, fix))
    if text == file.text:
        return text, taken
    if syntax.compile_error(text):
        reason = "it was not fixed, since the file would not compile"
        return file.text, [(fixer, fix.refused(reason) if fix.splices else fix) for fixer, fix in taken]
    if not any(fix.keeps_imports for _, fix in taken):
        text = without_orphans(text, file, project)
    imports = list(dict.fromkeys(binding for _, fix in taken for binding in fix.imports))
    return with_imports(text, imports) if imports else text, taken


def _with_refusal(finding: Finding, fixes: Sequence[Fix]) -> Finding:
    place = finding.location and (finding.location.file, finding.within)
    refusals = (fix for fix in fixes if fix.is_refused and (fix.place, fix.name) == (place, finding.name))
    return next((replace(finding, help=fix.detail) for fix in refusals), finding)
