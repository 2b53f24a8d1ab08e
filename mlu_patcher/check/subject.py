"""The patches that a command is about, and the discovered ones that they would run with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.discovery import discover, set_at, without_repeats
from mlu_patcher.manifest.patch import Patch, PatchSet
from mlu_patcher.manifest.problems import did_you_mean
from mlu_patcher.manifest.reader import read_sets
from mlu_patcher.manifest.relations import Relations
from mlu_patcher.manifest.settings import read_settings


@dataclass(frozen=True)
class Subject:
    patches: list[Patch]
    with_neighbours: list[Patch]  # In the runtime's order.
    undiscovered: list[PatchSet]
    disabled: frozenset[Patch]  # Neighbours that MLU_PATCHER_DISABLE turns off.

    def named(self, name: str) -> list[Patch]:
        """By id, or else by target."""
        found = [patch for patch in self.patches if name in (patch.id, patch.full_id)]
        if found := found or [patch for patch in self.patches if str(patch.target) == name]:
            return found
        advice = did_you_mean(name, [patch.id for patch in self.patches]) or "`mlu-patcher list` shows them"
        raise PatchError(f"no patch has the id `{name}`; {advice}")


def load_subject(
    paths: Sequence[Path], warn: Callable[[str], None] = lambda _: None, *, default: bool = True
) -> Subject:
    """With no paths, the `default` is `./patches` where that exists, else the discovered sets."""
    settings = read_settings()
    named = without_repeats(map(set_at, paths or [path for path in [Path("patches")] if default and path.is_dir()]))
    is_about_discovered = default and not named
    discovered = discover(settings.disabled) if is_about_discovered else _discovered(settings.disabled, warn)
    wanted = {path for patch_set in (discovered if is_about_discovered else named) for path in patch_set.manifests}
    undiscovered = without_repeats([*discovered, *named])[len(discovered) :]
    sets = [*discovered, *undiscovered]
    patches = read_sets(sets, wanted.__contains__)
    by_manifest: dict[Path, list[Patch]] = {}
    for patch in [*patches, *_neighbours(sets, wanted, warn)]:
        by_manifest.setdefault(patch.manifest, []).append(patch)
    ordered = [patch for patch_set in sets for path in patch_set.manifests for patch in by_manifest.get(path, ())]
    Relations(ordered)
    off = (p for p in ordered if p.manifest not in wanted and (settings.all_off or settings.disabled & p.names))
    return Subject(patches, ordered, undiscovered, frozenset(off))


def with_patches(subject: Subject, exchanged: dict[Patch, list[Patch]]) -> Subject:
    """The subject as it would be with some patches exchanged for others."""

    def exchange(patches: list[Patch]) -> list[Patch]:
        return [new for patch in patches for new in exchanged.get(patch, [patch])]

    return replace(subject, patches=exchange(subject.patches), with_neighbours=exchange(subject.with_neighbours))


def _discovered(disabled: frozenset[str], warn: Callable[[str], None]) -> list[PatchSet]:
    try:
        return discover(disabled)
    except PatchError as error:
        warn(f"the discovered sets are left out, because {error}")
        return []


def _neighbours(sets: list[PatchSet], wanted: set[Path], warn: Callable[[str], None]) -> list[Patch]:
    patches = []
    for patch_set in sets:
        try:
            patches += read_sets([patch_set], lambda path: path not in wanted)
        except PatchError as error:
            warn(f"the discovered set `{patch_set.name}` is left out, because it has an {error}")
    return patches
