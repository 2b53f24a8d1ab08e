"""Findings about a patch's edits: whether they match and compile, and whether their new code finds its names."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import product

from mlu_patcher.analysis import code
from mlu_patcher.analysis.moves import likely_moves
from mlu_patcher.analysis.names.symbols import Answer
from mlu_patcher.analysis.patching import Chain, Patching
from mlu_patcher.analysis.release import Release, is_vllm
from mlu_patcher.check.findings import Finding, RepeatedEdit
from mlu_patcher.check.patches import targets
from mlu_patcher.check.patches.defaults import ShadowedDefaults
from mlu_patcher.check.patches.edit_overlap import overlap_of
from mlu_patcher.check.patches.edited_names import Undefined, newly_missing, newly_undefined
from mlu_patcher.edits.outcomes import EditProblem, using_variable
from mlu_patcher.manifest import effects
from mlu_patcher.manifest.names import Target
from mlu_patcher.manifest.patch import Edit, Patch
from mlu_patcher.pycode import USING_PREFIX, syntax

_READ_THE_DIFF = "read the diff; then change the edits, or update `based_on`"


class EditCheck:
    def __init__(self, sources: Patching, replacers: Sequence[Patch], defaults: ShadowedDefaults) -> None:
        self._sources, self._replacers, self._defaults = sources, replacers, defaults
        self._release, self._patched = sources.release, sources.patched
        self._lacking_by_patch = cache(self._find_lacking)

    def findings(self, patch: Patch, baseline: Release | None, *, explain: bool) -> Iterator[Finding]:
        release, target = self._release, patch.target
        answer = release.target(Target(target.module, ()), patch)
        if answer.state == "missing":
            yield targets.gone(target, answer.reason, release, baseline) if explain else _missing(answer.reason)
        elif release.resolver.file_of(target.module) is None:
            yield Finding(
                "unresolved", f"cannot tell whether the edits fit: the source of `{target.module}` is not here"
            )
        else:
            yield from self._of_edits(patch, baseline, explain=explain)

    def refusals(self, patch: Patch) -> Iterator[Finding]:
        if refusal := self._sources.outcome_of(patch).refusal:
            yield self._refusal(patch, refusal, None, explain=True)

    def drift(self, finding: Finding, patch: Patch, baseline: Release, *, still_match: bool) -> Finding:
        """What `upstream-changed` means for edits. They lose none of upstream's changes, but may repeat one."""
        overlap = overlap_of(patch, patch.target, self._release, baseline)
        if overlap.contained:
            what, advice = "now contains this edit", "remove the edit, or let `mlu-patcher rebase` narrow its guard"
        elif overlap.gained_elsewhere:
            what, advice = "now has this edit's new code in another place", _READ_THE_DIFF
        elif overlap.shared_variables:
            what, advice = f"now assigns to `{overlap.shared_variables[0]}`, as the new code does", _READ_THE_DIFF
        elif finding.suggestions or not still_match:
            return replace(finding, help="`mlu-patcher rebase` may be able to carry the edits over")
        else:
            return replace(finding, help="the edits still match", own_severity="note")
        where = [*overlap.contained, *overlap.gained_elsewhere, *patch.edits][0].location
        return replace(
            finding, message=f"{finding.message}, and {what}", help=advice, location=where, details=RepeatedEdit()
        )

    def _of_edits(self, patch: Patch, baseline: Release | None, *, explain: bool) -> Iterator[Finding]:
        """Other edits may depend on guards that `check` does not evaluate, so it is tried with and without them."""
        chains = (self._sources.around(patch, surely=surely) for surely in (True, False))
        trials = {chain: self._sources.result_of(chain).outcomes[patch] for chain in chains}
        refusals = [outcome.refusal for outcome in trials.values() if outcome.refusal]
        chain = next((chain for chain, outcome in trials.items() if not outcome.refusal), None)
        if chain is None:
            yield self._refusal(patch, refusals[0], baseline, explain=explain)
            return
        for refusal in refusals:
            yield _as_finding(refusal, patch).as_warning(", depending on the guards of the other edits of its module")
        yield from (_as_finding(remark, patch) for remark in trials[chain].warnings)
        yield from self._hidden_by_replacements(patch, trials[chain].touched)
        yield from self._of_names(patch, chain, baseline=baseline if explain else None)
        yield from self._defaults.of_edits(patch, trials[chain].defaults)

    def _hidden_by_replacements(self, patch: Patch, touched: Sequence[tuple[str, ...]]) -> Iterator[Finding]:
        for path, other in product(touched, self._replacers):
            if other.target.name in path and self._hides(other, Target(patch.target.module, path), patch):
                problem = effects.hidden_edit(".".join(path), other.full_id)
                yield Finding(problem.code, problem.message, problem.advice)

    def _hides(self, other: Patch, edited: Target, patch: Patch) -> bool:
        """Whether it replaces what is edited, or its class with one that does not inherit that."""
        release = self._patched
        symbol = release.target(other.target, other).symbol
        if symbol is None or symbol.module != edited.module or symbol.path != edited.path[: len(symbol.path)]:
            return False
        if symbol.path == patch.target.path or (other.scope == "module" and other.target.module != edited.module):
            return False  # The first is a conflict.
        member = release.own_code(other.replacement, other) if other.replacement else Answer("missing")
        for name in edited.path[len(symbol.path) :]:
            member = release.resolver.member(member, name)
        return member.state != "unresolved" and str(member.symbol) != str(edited)

    def _refusal(self, patch: Patch, remark: EditProblem, baseline: Release | None, *, explain: bool) -> Finding:
        if remark.code != "target-missing" or not explain:
            return _as_finding(remark, patch)
        symbol = self._release.target(patch.target).symbol
        if symbol is None:
            return targets.gone(patch.target, remark.message, self._release, baseline)
        found = _missing(f"`{patch.target}` cannot be edited: {remark.message}")
        if symbol.kind == "external" or str(symbol) == str(patch.target):
            return found
        return replace(found, help=f"it is defined at `{symbol}`", suggestions=(str(symbol),))

    def _of_names(self, patch: Patch, chain: Chain, *, baseline: Release | None) -> Iterator[Finding]:
        module = patch.target.module
        undefined, lacking = self._lacking_by_patch(chain, 0, len(chain)).get(patch, (set(), []))
        if undefined:  # A later edit may bring the import.
            final = self._sources.text_after(module, self._sources.around(patch))
            undefined = undefined & self._undefined_between(module, self._release.resolver.text(module), final)
        yield from (_undefined_name(one, patch) for one in sorted(undefined))
        for wanted in [*lacking, *self._lacking_in_used_modules(patch, self._sources.text_after(module, chain))]:
            places = tuple(map(str, likely_moves(wanted, baseline, self._patched)))
            advice = f"it may now be `{places[0]}`" if places else ""
            message = f"the new code uses `{wanted}`, which does not exist"
            where = _edit_with(wanted.name.rpartition(".")[2], patch).code_location
            yield Finding("import-missing", message, advice, "edits", places, location=where, name=str(wanted))

    def _find_lacking(self, chain: Chain, first: int, end: int) -> dict[Patch, tuple[set[Undefined], list[Target]]]:
        """The names that each of `chain[first:end]` lacks. A look is a pass over the module, so this goes by halves."""
        module, middle = chain[0].target.module, (first + end) // 2
        before, after = (self._sources.text_after(module, chain[:count]) for count in (first, end))
        undefined = self._undefined_between(module, before, after)
        missing = newly_missing(module, before, after, self._patched)
        if not undefined and not missing:
            return {}
        if middle == first:
            return {chain[first]: (undefined, missing)}
        return self._find_lacking(chain, first, middle) | self._find_lacking(chain, middle, end)

    def _undefined_between(self, module: str, before: str, after: str) -> set[Undefined]:
        found = newly_undefined(before, after, self._release.resolver.package_of(module))
        return {one for one in found if not self._may_be_given(one, module)}

    def _lacking_in_used_modules(self, patch: Patch, edited_text: str) -> Iterator[Target]:
        """What the new code reads from one of vLLM's modules that `using` gives it."""
        release = self._patched
        modules = {
            f"{using_variable(patch)}.{name}": reference.module
            for name, reference in patch.using
            if not reference.path and is_vllm(reference.module) and release.resolver.exists(reference.module)
        }
        if not modules:
            return
        for node in ast.walk(syntax.parse_shared(edited_text)):
            if not (isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load)):
                continue
            if module := modules.get(syntax.dotted(node.value) or ""):
                wanted = Target(module, (node.attr,))
                if release.target(wanted).state == "missing" and not self._patched.is_added(wanted):
                    yield wanted

    def _may_be_given(self, undefined: Undefined, module: str) -> bool:
        """By `using`, by a patch that adds it, or by a star import."""
        if undefined.name.startswith(USING_PREFIX):
            return True
        if undefined.why != "unbound":
            return False
        scope, wanted = self._release.resolver.scope(module), Target(module, (undefined.name,))
        is_starred = bool(scope and scope.stars) and self._release.target(wanted).state != "missing"
        return is_starred or self._patched.is_added(wanted)


def _missing(message: str) -> Finding:
    return Finding("target-missing", message)


def _as_finding(remark: EditProblem, patch: Patch) -> Finding:
    finding = Finding(remark.code, remark.message, remark.advice)
    if remark.edit is None:
        return finding
    find, diff = patch.edits[remark.edit].find or "", None
    if remark.nearest and "\n" in find + remark.nearest:
        diff = code.unified_diff(find.split("\n"), remark.nearest.split("\n"), "find", "the nearest code")
    return replace(finding, key="edits", location=remark.location_in(patch), diff=diff)


def _undefined_name(undefined: Undefined, patch: Patch) -> Finding:
    name, edit = undefined.name, _edit_with(undefined.name, patch)
    reader = "the module" if undefined.where == "<module>" else f"`{undefined.where}`"
    if undefined.why == "not yet bound":
        message, advice = (
            f"once edited, {reader} reads `{name}` before it is assigned",
            "move the new code further down",
        )
    else:
        message = f"once edited, {reader} reads `{name}`, which is not defined there"
        advice = f"import it in the new code, or add `using: {{{name}: module:{name}}}`"
    if edit.code == name:
        advice = f"if it is a text, write '\"{name}\"'; otherwise {advice}"
    return Finding("import-missing", message, advice, "edits", location=edit.code_location)


def _edit_with(name: str, patch: Patch) -> Edit:
    """The first edit that brings the name in, or else that takes it out."""
    word = re.compile(rf"\b{re.escape(name)}\b")
    bringing = [edit for edit in patch.edits if word.search(edit.code)]
    taking = [edit for edit in patch.edits if word.search(edit.find or "")]
    return [*bringing, *taking, *patch.edits][0]
