"""Applying a project's patches to one release's source: which of them apply, and the modules that they leave."""

from collections import defaultdict
from collections.abc import Collection, Hashable
from functools import cache, partial
from itertools import product
from typing import NamedTuple

from mlu_patcher.analysis.cache import remember
from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.release import EditedModule, Release, Writer
from mlu_patcher.edits.engine import ModuleEditor
from mlu_patcher.edits.outcomes import EditOutcome, EditProblem, cache_key, using_variable
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.plan import Plan, consequent_skips, source_mismatch
from mlu_patcher.manifest.relations import TargetKey
from mlu_patcher.manifest.settings import DISABLED, is_on
from mlu_patcher.pycode import syntax

Chain = tuple[Patch, ...]  # Edits of one module, in the order in which they apply.


class Edited(NamedTuple):
    outcomes: dict[Patch, EditOutcome]
    text: str
    written: list[tuple[list[int], Writer]]


def as_patched(
    release: Release, project: Project, *, ignore_guards: bool = False, preferred: Collection[Patch] = ()
) -> Release:
    """The release as the project's patches leave it."""
    try:
        return Patching(project, release, ignore_guards=ignore_guards, preferred=preferred).patched
    except PatchError:  # Its version is not known, so neither is which patches apply to it.
        return release


class Patching:
    """`release` stays as upstream has it. `patched` is what the other patches, and their replacements, will find."""

    def __init__(
        self,
        project: Project,
        release: Release,
        *,
        ignore_guards: bool = False,
        with_discovered_edits: bool = True,
        preferred: Collection[Patch] = (),
    ) -> None:
        self._preferred = preferred
        self.release, self._project, self._ignore_guards = release, project, ignore_guards
        self._reported = set(project.patches)
        self.plan = plan = Plan(project.all_patches, release.source.version, self._left_out)
        patches = plan.patches if with_discovered_edits else self._reported_and_needed()
        unguarded = self._reported if ignore_guards else set()
        self._in_module: dict[str, list[Patch]] = defaultdict(list)
        self._shaping = [patch for patch in patches if patch.shapes_module]
        for patch in self._shaping:
            if patch.action.edits_source:
                self._in_module[patch.target.module].append(patch)
        self._superseded = surely_superseded(plan, lambda patch: patch.target)
        self._overridden = {old for new in plan.active for old in plan.relations.overrides.get(new, ())}
        in_use = {patch.full_id for patch in plan.active}
        beyond = (patch for patch in plan.wrong_version if patch in unguarded and patch.full_id not in in_use)
        self._beyond_guards = set({patch.full_id: patch for patch in beyond}.values())  # Of variants, the last.
        self._named_in_overrides = {old for olds in plan.relations.overrides.values() for old in olds}
        self._results: dict[Chain, Edited] = {}
        self._chains: dict[Hashable, Chain] = {}
        self._final_chain = cache(self._find_final_chain)  # It stays, though `check` goes on to skip patches.

        plan.skipped.update(self._unmet_needs())
        self._chains.clear()  # They had those patches too.
        self.considered = plan.patches if ignore_guards else plan.active
        self.adders = [patch for patch in self.considered if patch.action.creates_target and not patch.shapes_module]
        standing = list(filter(self._stands, self._shaping))
        self.patched = release.patched(standing, self._final, (patch.target for patch in self.adders))

    def _left_out(self, patch: Patch) -> str | None:
        if patch in self._project.disabled:
            return DISABLED
        can_do_without = self._ignore_guards or patch not in self._reported
        if self.release.version is None and patch.version_guards and can_do_without:
            return "the version is not known"
        return source_mismatch(patch, self.release.stock)

    def _reported_and_needed(self) -> list[Patch]:
        wanted = set(self._reported)
        for patch in self._project.patches:
            wanted.update(*self.plan.relations.needs.get(patch, {}).values())
        return [patch for patch in self.plan.patches if patch in wanted]

    def _unmet_needs(self) -> dict[Patch, str]:
        """The patches that need an edit which does not match, and says to skip it then."""
        relations = self.plan.relations
        out = set(self.plan.skipped)
        for patch in filter(self._stands, self._shaping):
            if patch.edits and patch.may_yield and relations.affects_others(patch):
                refusal = self.outcome_of(patch).refusal
                out.update([patch] if refusal and patch.is_skipped_by(refusal.code) else [])
        return {patch: str(skip) for patch, skip in consequent_skips(relations, out.__contains__, {}).items()}

    def _final(self, module: str) -> EditedModule:
        chain = self._final_chain(module)
        _, text, written = self.result_of(chain) if chain else Edited({}, self.release.resolver.text(module), [])
        edits = [edit for patch in filter(self._stands, self._in_module[module]) for edit in patch.edits]
        return EditedModule(text, edits, written, {using_variable(one): one.using for one in chain if one.using})

    def _find_final_chain(self, module: str) -> Chain:
        """Of patches whose guards exclude each other, the first counts, unless another is preferred."""
        standing = list(filter(self._stands, self._in_module[module]))
        taken: set[Patch] = set()
        kinds: dict[Hashable, Patch] = {}  # One of each that is taken.
        for patch in sorted(standing, key=lambda patch: patch not in self._preferred):
            kind = self._kind(patch)
            if kind in kinds or all(self._goes_with(other, patch) for other in kinds.values()):
                taken.add(patch)
                kinds[kind] = patch
        return tuple(filter(taken.__contains__, standing))

    def alternatives(self) -> set[Patch]:
        """The edits that may apply, and that `patched` lacks since it has others which exclude them."""
        taken = {patch for module in list(self._in_module) for patch in self._final_chain(module)}
        return {patch for patch in self._shaping if patch.action.edits_source and self._stands(patch)} - taken

    def around(self, patch: Patch, *, surely: bool = False) -> Chain:
        """The patch among the edits that may be made with it, or that surely are. Most patches share their chain."""

        def belongs(other: Patch) -> bool:
            return self._goes_with(other, patch) and (not surely or self._is_sure(other, patch))

        key = self._kind(patch), surely
        if key not in self._chains:
            others = self._in_module[patch.target.module]
            self._chains[key] = tuple(other for other in others if other is patch or belongs(other))
        return self._chains[key]

    def _kind(self, patch: Patch) -> Hashable:
        """Patches of one kind go with each other, and with the same others."""
        relations = self.plan.relations
        is_named = len(relations.by_name[patch.full_id]) > 1 or patch in self._named_in_overrides
        if is_named or patch.needs or patch.overrides or not self._stands(patch) or exclude_each_other(patch, patch):
            return patch
        return patch.target.module, patch.guards, patch.action, patch.ignore, patch in self.plan.wrong_version

    def outcome_of(self, patch: Patch) -> EditOutcome:
        return self.result_of(self.around(patch)).outcomes[patch]

    def text_after(self, module: str, chain: Chain) -> str:
        return self.result_of(chain).text if chain else self.release.resolver.text(module)

    def result_of(self, chain: Chain) -> Edited:
        if chain not in self._results:
            self.release.include(chain[-1].target.package, chain[-1])
            text = self.release.resolver.text(chain[-1].target.module)
            # A refusal may name the patches and their lines.
            names = ascii([(patch.full_id, [str(edit.location) for edit in patch.edits]) for patch in chain])
            outcomes, text, spans = remember(("edited", text, cache_key(chain), names), partial(_edited, text, chain))
            by_patch = dict(zip(chain, map(EditOutcome.from_data, outcomes), strict=True))
            written = [
                (span, Writer(chain[position].location, chain[position].edits[index].code_location))
                for span, position, index in spans
            ]
            self._results[chain] = Edited(by_patch, text, written)
        return self._results[chain]

    def _stands(self, patch: Patch) -> bool:
        return patch in self._beyond_guards or (patch not in self.plan.skipped and patch not in self._superseded)

    def _goes_with(self, other: Patch, patch: Patch) -> bool:
        """A patch that is checked beyond its guard is checked with those that have the same guard."""
        overrides = self.plan.relations.overrides
        takes_turns = other.is_variant and other.full_id == patch.full_id
        if takes_turns or other in overrides.get(patch, ()) or patch in overrides.get(other, ()):
            return False
        is_fellow = patch in self.plan.wrong_version and other.version_guards == patch.version_guards
        return (self._stands(other) or is_fellow) and not exclude_each_other(other, patch)

    def _is_sure(self, other: Patch, patch: Patch) -> bool:
        needed = self.plan.relations.needs.get(patch, {}).values()
        is_implied = conditions(other) <= conditions(patch) and other not in self._overridden
        return is_implied or any(other in group for group in needed)


def _edited(text: str, chain: Chain) -> object:
    try:
        editor = ModuleEditor(text)
    except syntax.UNPARSABLE as error:
        reason = f"cannot tell whether the edits fit `{chain[0].target.module}`: {syntax.why_unparsable(error)}"
        return [EditOutcome(EditProblem("unresolved", reason)).as_data()] * len(chain), text, []
    outcomes = [outcome.as_data() for outcome in editor.apply_all(chain)]
    positions = {patch: position for position, patch in enumerate(chain)}
    return outcomes, editor.source.text, [(span, positions[patch], index) for span, patch, index in editor.written()]


def surely_superseded(plan: Plan, key: TargetKey) -> dict[Patch, Patch]:
    superseded = plan.relations.superseded(plan.active, key)
    return {old: new for old, new in superseded.items() if conditions(new) <= conditions(old)}


def conditions(patch: Patch) -> set[object]:
    """The guards that `check` does not evaluate."""
    guarded = [item for guards in patch.guards for item in (*guards.requires, *guards.env, guards.when) if item]
    return {*guarded, *patch.needs}


def exclude_each_other(first: Patch, second: Patch) -> bool:
    needs_target = not first.action.creates_target and first.is_skipped_by("target-missing")
    if needs_target and second.action.creates_target and second.is_skipped_by("target-exists"):
        return True
    ours = [item for guards in first.guards for item in guards.env]
    theirs = [item for guards in second.guards for item in guards.env]
    return any(name == other and _contradict(a, b) for (name, a), (other, b) in product(ours, theirs))


def _contradict(first: bool | str, second: bool | str) -> bool:
    if isinstance(first, str) and isinstance(second, str):
        return first != second
    switches = [value if isinstance(value, bool) else is_on(value) for value in (first, second)]
    return switches[0] != switches[1]
