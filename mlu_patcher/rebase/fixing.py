"""Applying the rules' fixes to drafts of the project's files, and dropping those that bring a new error."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

from mlu_patcher.activity import announce
from mlu_patcher.analysis import calls
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.import_edits import without_orphans
from mlu_patcher.analysis.patching import as_patched
from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.release import Baselines, Release
from mlu_patcher.analysis.upgrade import Upgrade, Upgrades
from mlu_patcher.check.findings import SEVERITIES, Finding, path_around
from mlu_patcher.check.fix import CodePlace, Fix, FixContext, Fixer, Stage
from mlu_patcher.check.guarded_code import is_unguarded
from mlu_patcher.check.rule import FindingFixer, all_rules
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.imports import with_imports
from mlu_patcher.pycode.text import OverlapError, Splice, spliced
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
        self._codes = _all_fixers()
        self._fixes: dict[Fixer, list[Fix]] = {fixer: [] for fixer in self._codes}
        self._contexts: dict[str | None, FixContext] = {}
        self._new_own_errors = self._watch_own_calls()

    @property
    def fixes(self) -> list[Fix]:
        return [fix for fixes in self._fixes.values() for fix in fixes]

    def run(self, stage: Stage, check: Findings | None = None) -> None:
        """Without `check` the fixers get no findings, and only the project's calls of its own code are verified."""
        announce(stage.value)
        fixers = [fixer for fixer in self._codes if fixer.stage is stage]
        errors: dict[CodePlace, Finding] = {}
        for _ in range(_MOST_ROUNDS):
            has_changed = self._round(fixers, check, errors)
            fixers = [fixer for fixer in fixers if fixer.repeats]
            if not (has_changed and fixers):
                break

    def explained(self, finding: Finding) -> Finding:
        """A finding that is left, with what its rule's fix has to say about that."""
        for fixer, codes in self._codes.items():
            if finding.code in codes:
                finding = (fixer.explain or _with_refusal)(finding, self._fixes[fixer])
        return finding

    def unseen_by_check(self) -> list[Finding]:
        """The places that the upgrade has broken, or may have, and that `check` passes over."""
        found = list(self._new_own_errors())
        for based_on in self._baselines:
            for fixer, fixes in self._fixes.items():
                found += fixer.warnings(self._context(based_on)._replace(earlier=fixes))
        return found

    def _round(self, fixers: list[Fixer], check: Findings | None, errors: dict[CodePlace, Finding]) -> bool:
        """Returns whether a draft has changed. It starts again whenever a fix brings a new error, without that one."""
        before, findings = dict(self.changes.drafts), check() if check else []
        verified = [fixer for fixer in fixers if fixer.is_verified]
        new_errors = _watch(check) if check else self._watch_own_calls() if verified else list
        while True:
            made = list(self._attempt(fixers, findings, errors))
            changed = {fix.place for fixer, fix in made if fix.splices and fixer in verified}
            found = {(one.location.file, one.within): one for one in new_errors() if one.location} if changed else {}
            if changed.isdisjoint(found):
                break
            errors.update((place, found[place]) for place in changed.intersection(found))
            self._set_drafts(before)
        for fixer, fix in made:
            self._fixes[fixer].append(fix)
        return self.changes.drafts != before

    def _attempt(
        self, fixers: list[Fixer], findings: Sequence[Finding], errors: dict[CodePlace, Finding]
    ) -> Iterator[tuple[Fixer, Fix]]:
        changed: set[Path] = set()  # The findings in these are at their old places, so they wait for the next round.
        for based_on in self._baselines:
            context = self._context(based_on)
            by_file: dict[Path, list[tuple[Fixer, Fix]]] = defaultdict(list)
            for fixer in fixers:
                own = _to_fix([one for one in findings if one.code in self._codes[fixer]], context.upgrade, changed)
                for fix in fixer.make(context._replace(findings=own, earlier=self._fixes[fixer], errors=errors)):
                    error = errors.get(fix.place) if fix.splices else None
                    reason = f"it was not fixed, since then {error.message}" if error else ""
                    by_file[fix.file].append((fixer, fix.refused(reason) if reason else fix))
            for path, fixes in by_file.items():
                file = context.upgrade.project.by_path[path]
                text, fixes = _applied(fixes, file, context.upgrade.project)
                if text != file.text:
                    self.changes.put(path, text)
                    self._contexts.clear()
                    changed.add(path)
                yield from fixes

    def _set_drafts(self, drafts: dict[Path, str]) -> None:
        self.changes.drafts.clear()
        self.changes.drafts.update(drafts)
        self._contexts.clear()

    def _context(self, based_on: str | None) -> FixContext:
        """The code that goes with one baseline, as it is drafted so far."""
        if based_on not in self._contexts:
            old = self._baselines[based_on]
            whole = self.upgrades.of(based_on, old, self.changes.drafts)
            files = [file for file in whole.project.checked if self._may_change(file.path) and not file.facts.problem]
            upgrade = Upgrade(whole.project.with_files((), files), old, self.upgrades.new, whole.replacements)
            own = [self.replacements[one] for one in self.upgrades.patches_on(based_on) if one in self.replacements]
            self._contexts[based_on] = FixContext(upgrade, own, list(set(self.replacements.values()) - set(own)))
        return self._contexts[based_on]

    def _watch_own_calls(self) -> Findings:
        """Gives the calls of the project's own functions that fit now, and no longer do. `check` passes over those."""

        def mismatches() -> Iterator[calls.OwnCallMismatch]:
            for based_on in self._baselines:
                yield from self._context(based_on).upgrade.once(calls.own_mismatches)

        known = {(file.path, str(callee), reason) for file, _, callee, reasons in mismatches() for reason in reasons}

        def new_mismatches() -> Iterator[Finding]:
            for file, call, callee, reasons in mismatches():
                if why := "; ".join(one for one in reasons if (file.path, str(callee), one) not in known):
                    headline = f"a call no longer fits your own `{'.'.join(callee.path)}`"
                    yield Finding(
                        "call-mismatch",
                        f"{headline}: {why}",
                        location=file.location(call.line, call.column),
                        name=str(callee),
                        headline=headline,
                        particular=why,
                        within=path_around(file, call.line),
                    )

        return lambda: list(new_mismatches())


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
    try:
        syntax.parse_shared(text)
    except syntax.UNPARSABLE:
        reason = "it was not fixed, since the file would no longer parse"
        return file.text, [(fixer, fix.refused(reason) if fix.splices else fix) for fixer, fix in taken]
    if not any(fix.keeps_imports for _, fix in taken):
        text = without_orphans(text, file, project)
    imports = list(dict.fromkeys(binding for _, fix in taken for binding in fix.imports))
    return with_imports(text, imports) if imports else text, taken


def _watch(check: Findings) -> Findings:
    """Gives the errors that the drafts do not have now. Lines shift, so they are known by their function."""

    def key(finding: Finding) -> object:
        return finding.location and finding.location.file, finding.within, finding.code, finding.name

    known = {key(finding) for finding in check() if finding.severity == "error"}
    return lambda: [finding for finding in check() if finding.severity == "error" and key(finding) not in known]


def _with_refusal(finding: Finding, fixes: Sequence[Fix]) -> Finding:
    place = finding.location and (finding.location.file, finding.within)
    refusals = (fix for fix in fixes if fix.is_refused and (fix.place, fix.name) == (place, finding.name))
    return next((replace(finding, help=fix.detail) for fix in refusals), finding)
