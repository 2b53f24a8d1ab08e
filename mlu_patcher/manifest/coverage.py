"""Patches that are off by accident: left behind on an older release, or as half of a change."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.relations import variant_group
from mlu_patcher.manifest.versions import probes_around

PARTLY_APPLIED_HELP = "make it apply, or turn the whole file off; `ignore: [unported]` lets a patch end with its guard"


class PartlyApplied(NamedTuple):
    """A file that says `all_or_none`, of which only some patches can apply."""

    left_out: list[Patch]
    remaining: list[Patch]

    def describe(self, why_out: Callable[[Patch], object]) -> str:
        first, others = self.left_out[0], len(self.left_out) - 1
        more = f", nor do {others} more" if others else ""
        return f"the manifest says `all_or_none`, but `{first.id}` does not apply ({why_out(first)}){more}"


def alternatives(patches: Iterable[Patch]) -> Iterator[list[Patch]]:
    """Groups of patches that do one job: variants, and those on one target that no release admits together."""
    by_id: dict[Hashable, list[Patch]] = defaultdict(list)
    for patch in patches:
        by_id[variant_group(patch)].append(patch)
    for same_id in by_id.values():
        groups: list[list[Patch]] = []
        for patch in same_id:
            fitting = (group for group in groups if all(_take_turns(patch, other) for other in group))
            if group := next(fitting, None):
                group.append(patch)
            else:
                groups.append([patch])
        yield from groups


def last_ended(group: Sequence[Patch], version: Version) -> Patch | None:
    """Of those whose `vllm` guard ends before this release, the one that lasts longest."""
    ends = {patch: end for patch in group if (end := patch.end_before(version))}
    return max(reversed(ends), key=ends.__getitem__, default=None)


def partly_applied(
    patches: Iterable[Patch], version: Version | None, is_out: Callable[[Patch], bool]
) -> Iterator[PartlyApplied]:
    """For the patches of files that say `all_or_none`. One that is meant to end with its guard is not missed."""
    files: dict[Path, list[Patch]] = defaultdict(list)
    for patch in patches:
        files[patch.manifest].append(patch)
    for members in files.values():
        left_out = []
        for group in (group for group in alternatives(members) if all(map(is_out, group))):
            fitting = [patch for patch in group if version is None or patch.admits(version)]
            ended = last_ended(group, version) if version and not fitting else None
            absent = ended or (fitting or group)[0]
            if "partly-applied" not in absent.ignore and not (ended and "unported" in ended.ignore):
                left_out.append(absent)
        remaining = [patch for patch in members if not is_out(patch)]
        if left_out and remaining:
            yield PartlyApplied(left_out, remaining)


def _take_turns(first: Patch, second: Patch) -> bool:
    if first.is_variant and second.is_variant:
        return True
    if {*first.has} & {*second.lacks} or {*first.lacks} & {*second.has}:
        return True
    probes = probes_around([*first.guard_edges, *second.guard_edges])
    return not any(first.admits(probe) and second.admits(probe) for probe in probes)
