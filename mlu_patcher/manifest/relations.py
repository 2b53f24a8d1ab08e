"""How patches refer to one another: `needs`, `overrides`, variants and conflicts."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Literal, NamedTuple

from mlu_patcher.manifest.errors import ManifestError, ManifestProblem, did_you_mean_id
from mlu_patcher.manifest.patch import Patch

TargetKey = Callable[[Patch], Hashable]
_MOST_IDS_COMPARED = 10_000


class Conflict(NamedTuple):
    earlier: Patch
    later: Patch
    over: Literal["target", "id", "scope"]

    @property
    def message(self) -> str:
        if self.over == "scope":
            return f"it would spread `{self.earlier.full_id}`, which has `scope: module`"
        if self.over == "id":
            return f"two variants of `{self.later.id}` apply: this one and the one at {self.earlier.location}"
        return f"`{self.later.target}` is already patched by `{self.earlier.full_id}` at {self.earlier.location}"

    @property
    def help(self) -> str:
        if self.over == "scope":
            return "give both patches the same `scope`"
        if self.over == "id":
            return "give the variants guards that do not overlap"
        advice = f"add `overrides: {self.earlier.full_id}` to supersede it"
        if self.later.shapes_module:
            return advice
        return f"{advice}, or use `action: wrap` to keep both"


class Relations:
    """The ids that patches name, looked up once."""

    def __init__(self, patches: Sequence[Patch]) -> None:
        in_order = sorted(patches, key=lambda patch: patch.is_outermost)
        self.order = {patch: position for position, patch in enumerate(in_order)}
        self.by_name: dict[str, list[Patch]] = defaultdict(list)
        for patch in patches:
            self.by_name[patch.id].append(patch)
            self.by_name[patch.full_id].append(patch)
        self._problems: list[ManifestProblem] = []
        self.needs = {p: {name: self._needed(p, name) for name in p.needs} for p in patches if p.needs}
        self.overrides = {p: self._overridden(p, p.overrides) for p in patches if p.overrides}
        self.needs_first = self._sort_by_needs()
        self._needed_by_others = {
            needed for needs in self.needs.values() for alternatives in needs.values() for needed in alternatives
        }
        if self._problems:
            raise ManifestError(self._problems)

    def affects_others(self, patch: Patch) -> bool:
        """Whether another patch can be skipped, or come back, when this one goes out."""
        return patch in self._needed_by_others or patch in self.overrides

    def unmet_needs(self, is_out: Callable[[Patch], bool]) -> Iterator[tuple[Patch, str]]:
        """The patches that lack a need, needs first, so that the caller can take each out before the next.

        A need is met while any patch with that id is in, or was superseded by the one that needs it.
        """
        for patch in self.needs_first:
            for name, alternatives in self.needs.get(patch, {}).items():
                superseded = self.overrides.get(patch, ())
                is_met = any(not is_out(other) or other in superseded for other in alternatives)
                if not is_met and not is_out(patch):
                    yield patch, name

    def presence_problem(self, patch: Patch, *, exists: bool, added: bool) -> str | None:
        """`exists`: upstream has the name. `added`: an earlier patch adds it, so a second add is a conflict."""
        overridden = self.overrides.get(patch, ())
        if patch.action.creates_target:
            yields = added and "target-exists" in patch.ignore and not overridden
            return "target-exists" if exists or yields else None
        takes_over = patch.action.claims_target and any(other.action.creates_target for other in overridden)
        return None if exists or added or takes_over else "target-missing"

    def superseded(self, patches: Iterable[Patch], key: TargetKey) -> dict[Patch, Patch]:
        """Which of these patches another one of them overrides, and by which."""
        present = dict.fromkeys(patches)
        return {
            earlier: later
            for later in present
            for earlier in self.overrides.get(later, ())
            if earlier in present and key(earlier) == key(later)
        }

    def conflicts(self, patches: Iterable[Patch], key: TargetKey) -> Iterator[Conflict]:
        claims: dict[Hashable, list[Patch]] = defaultdict(list)
        variants: dict[Hashable, list[Patch]] = defaultdict(list)
        for patch in sorted(patches, key=self.order.__getitem__):
            beneath = claims[key(patch)]
            found = {conflict.earlier: conflict for conflict in _conflicts_on_target(beneath, patch)}
            if patch.is_variant:
                same_id = variants[variant_group(patch)]
                found.update({other: Conflict(other, patch, "id") for other in same_id})
                same_id.append(patch)
            if patch.action.installs or patch.action.edits_source:
                beneath.append(patch)
            for earlier, conflict in found.items():
                if earlier not in self.overrides.get(patch, ()):
                    yield conflict

    def _needed(self, patch: Patch, name: str) -> list[Patch]:
        named = self.by_name.get(name, [])
        return self._pick(patch, "needs", name, [other for other in named if other is not patch] or named)

    def _overridden(self, patch: Patch, name: str) -> list[Patch]:
        named = self.by_name.get(name, [])
        if named and all(other.is_outermost for other in named):  # It need not give way.
            return []
        earlier = [other for other in named if self.order[other] < self.order[patch]]
        if named and not earlier:
            self._complain(patch, "overrides", f"`{name}` does not come before this patch, so cannot be overridden")
            return []
        return self._pick(patch, "overrides", name, earlier)

    def _pick(self, patch: Patch, key: str, name: str, named: list[Patch]) -> list[Patch]:
        named = [other for other in named if other.patch_set == patch.patch_set] or named
        if not named:
            self._complain(patch, key, f"no patch has the id `{name}`", self._suggestion(name))
        elif len(choices := sorted({other.full_id for other in named})) > 1:
            self._complain(patch, key, f"the id `{name}` is ambiguous", f"write {' or '.join(choices)}")
        return named

    def _suggestion(self, name: str) -> str:
        """Each compares the name with every id, so among very many ids only the first mistakes get one."""
        if len(self._problems) * len(self.by_name) > _MOST_IDS_COMPARED:
            return ""
        return did_you_mean_id(name, self.by_name)

    def _sort_by_needs(self) -> list[Patch]:
        graph = {p: [other for group in needs.values() for other in group] for p, needs in self.needs.items()}
        try:
            return list(TopologicalSorter(graph).static_order())
        except CycleError as error:
            cycle = error.args[1][::-1]
            self._complain(cycle[0], "needs", "`needs` forms a cycle: " + " -> ".join(p.id for p in cycle))
            return []

    def _complain(self, patch: Patch, key: str, message: str, fix: str = "") -> None:
        self._problems.append(ManifestProblem(patch.location_of(key), message, fix))


def _conflicts_on_target(beneath: Sequence[Patch], patch: Patch) -> list[Conflict]:
    if patch.action.claims_target:
        return [Conflict(earlier, patch, "target") for earlier in beneath]
    if patch.action.edits_source:
        return [Conflict(earlier, patch, "target") for earlier in beneath if earlier.action.claims_target]
    if patch.action.decorates and patch.scope == "everywhere" and beneath and beneath[-1].scope == "module":
        return [Conflict(beneath[-1], patch, "scope")]
    return []


def variant_group(patch: Patch) -> Hashable:
    return patch.patch_set.folder, patch.full_id
