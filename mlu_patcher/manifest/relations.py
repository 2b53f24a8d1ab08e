"""How patches refer to one another: `needs`, `overrides`, variants and conflicts."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.problems import ManifestError, Problem, did_you_mean

TargetKey = Callable[[Patch], Hashable]


class Conflict(NamedTuple):
    earlier: Patch
    later: Patch
    as_variants: bool

    @property
    def message(self) -> str:
        if self.as_variants:
            return f"two variants of `{self.later.id}` apply: this one and the one at {self.earlier.location}"
        return f"`{self.later.target}` is already patched by `{self.earlier.full_id}` at {self.earlier.location}"

    @property
    def help(self) -> str:
        if self.as_variants:
            return "give the variants guards that do not overlap"
        return f"add `overrides: {self.earlier.full_id}` to supersede it, or use `action: wrap` to keep both"


class Relations:
    """The ids that patches name, looked up once."""

    def __init__(self, patches: Sequence[Patch]) -> None:
        self.order = {patch: position for position, patch in enumerate(patches)}
        self.by_name: dict[str, list[Patch]] = defaultdict(list)
        for patch in patches:
            self.by_name[patch.id].append(patch)
            self.by_name[patch.full_id].append(patch)
        self._problems: list[Problem] = []
        self.needs = {p: {name: self._needed(p, name) for name in p.needs} for p in patches if p.needs}
        self.overrides = {p: self._overridden(p, p.overrides) for p in patches if p.overrides}
        self.needs_first = self._sort_by_needs()
        if self._problems:
            raise ManifestError(self._problems)

    def unmet_needs(self, is_out: Callable[[Patch], bool]) -> Iterator[tuple[Patch, str]]:
        """The patches that lack a need, needs first, so that the caller can take each out before the next.

        A need is met while any patch with that id is in, or was superseded by the one that needs it.
        """
        for patch in self.needs_first:
            for name, alternatives in self.needs.get(patch, {}).items():
                if not is_out(patch) and all(
                    is_out(o) and o not in self.overrides.get(patch, ()) for o in alternatives
                ):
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
        for patch in patches:
            rivals = {}
            if patch.action.claims_target:
                rivals.update(dict.fromkeys(claims[key(patch)], False))
            if patch.is_variant:
                rivals.update(dict.fromkeys(variants[variant_group(patch)], True))
                variants[variant_group(patch)].append(patch)
            if patch.action.installs:
                claims[key(patch)].append(patch)
            for rival, as_variants in rivals.items():
                if rival not in self.overrides.get(patch, ()):
                    yield Conflict(rival, patch, as_variants)

    def _needed(self, patch: Patch, name: str) -> list[Patch]:
        named = self.by_name.get(name, [])
        return self._pick(patch, "needs", name, [other for other in named if other is not patch] or named)

    def _overridden(self, patch: Patch, name: str) -> list[Patch]:
        named = self.by_name.get(name, [])
        earlier = [other for other in named if self.order[other] < self.order[patch]]
        if named and not earlier:
            self._complain(patch, "overrides", f"`{name}` does not come before this patch, so cannot be overridden")
            return []
        return self._pick(patch, "overrides", name, earlier)

    def _pick(self, patch: Patch, key: str, name: str, named: list[Patch]) -> list[Patch]:
        named = [other for other in named if other.patch_set == patch.patch_set] or named
        if not named:
            self._complain(patch, key, f"no patch has the id `{name}`", did_you_mean(name, self.by_name))
        elif len(choices := sorted({other.full_id for other in named})) > 1:
            self._complain(patch, key, f"the id `{name}` is ambiguous", f"write {' or '.join(choices)}")
        return named

    def _sort_by_needs(self) -> list[Patch]:
        graph = {p: [other for group in needs.values() for other in group] for p, needs in self.needs.items()}
        try:
            return list(TopologicalSorter(graph).static_order())
        except CycleError as error:
            cycle = error.args[1][::-1]
            self._complain(cycle[0], "needs", "`needs` forms a cycle: " + " -> ".join(p.id for p in cycle))
            return []

    def _complain(self, patch: Patch, key: str, message: str, fix: str = "") -> None:
        self._problems.append(Problem(patch.location_of(key), message, fix))


def variant_group(patch: Patch) -> Hashable:
    return patch.patch_set.folder, patch.full_id
