"""Patches whose change a release between the baseline and the new one contained, before upstream built on it."""

from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile

from mlu_patcher.activity import announce
from mlu_patcher.analysis import code, drift
from mlu_patcher.analysis.release import Baselines, Release
from mlu_patcher.check.fixes.copies.meanings import NameClashes
from mlu_patcher.check.patches.edit_overlap import overlap_of
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.versions import parse_version
from mlu_patcher.merge.texts import is_merged_already
from mlu_patcher.pycode.scopes import global_names
from mlu_patcher.rebase.result import PatchOutcome

_Contains = Callable[[drift.TargetSource], bool]


def contained_on_the_way(patches: Iterable[Patch], release: Release, baselines: Baselines) -> Iterator[PatchOutcome]:
    """The `obsolete` ones among patches that do not fit the new release."""
    for patch in patches:
        baseline = baselines.opened(patch.based_on)
        if baseline is None or not baseline.is_before(release) or patch.target.package != "vllm":
            continue
        old, new = drift.locate(patch.target, baseline, release), drift.locate(patch.target, release, baseline)
        contains = _test_for(patch, old, new) if old and new else None
        for between in _between(baseline, release, baselines) if contains else ():
            version = drift.locate(patch.target, between, baseline)
            if contains and old and new and version and version.is_certain and contains(version):
                if not _is_taken_out_again(old, version, new):
                    detail = f"vLLM {between.label} contained this patch's change, so the patch can go"
                    yield PatchOutcome(patch, "obsolete", detail)
                break


def _test_for(patch: Patch, old: drift.TargetSource, new: drift.TargetSource) -> _Contains | None:
    """None if it has no change to look for, or the new release has no trace of it. That spares fetching releases."""
    resolver = new.release.resolver
    ours = new.release.own_code(patch.replacement, patch).symbol if patch.replacement else None
    if patch.edits:
        lines = [edit.code for edit in patch.edits]
    elif ours and ours.kind == old.symbols[0].kind == "function" and patch.action.discards_upstream:
        lines = resolver.lines_of(ours)
    else:
        return None
    added = set(code.words_of(lines)) - set(code.words_of(old.lines)) - set(ours.path if ours else ())
    if added and added.isdisjoint(code.words_of(new.lines)):
        return None
    if ours is None or patch.edits:
        return lambda one: len(overlap_of(patch, one.target, one.release, old.release).contained) == len(patch.edits)
    clashes, statement = NameClashes(resolver, ours.module, old, new), code.statement_of(lines)
    if statement is None or not all(map(clashes.means_the_same, global_names(statement))):
        return None
    return lambda one: is_merged_already("\n".join(old.lines), "\n".join(one.lines), "\n".join(lines))


def _is_taken_out_again(old: drift.TargetSource, between: drift.TargetSource, new: drift.TargetSource) -> bool:
    """Whether the new release has back what went when the change came, or has nothing of what came."""
    before, then, now = (code.line_profile(one.lines) for one in (old, between, new))
    went, came = before - then, then - before
    is_back = bool(went) and all(now[pair] >= before[pair] for pair in went)
    return is_back or (bool(came) and all(now[pair] <= before[pair] for pair in came))


def _between(baseline: Release, release: Release, baselines: Baselines) -> Iterator[Release]:
    """Oldest first."""
    try:
        earlier = baselines.releases.before(release.source)
        first = baseline.version
        sources = list(takewhile(lambda one: first and (parse_version(one.version) or first) > first, earlier))
    except PatchError as error:
        baselines.releases.warn(f"the releases on the way are not searched for your patches, because {error}")
        return
    for source in reversed(sources):
        announce(f"Looking for the patches in vLLM {source.label}")
        if between := baselines.opened(source.as_baseline):
            yield between
