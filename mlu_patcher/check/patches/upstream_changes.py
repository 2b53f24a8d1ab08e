"""`upstream-changed`, and what the `diff` command shows: how a patch's targets differ from its `based_on`."""

from collections.abc import Iterator, Sequence

from mlu_patcher.analysis import code
from mlu_patcher.analysis.drift import difference, locate, logic_went_to
from mlu_patcher.analysis.names.symbols import shape_of
from mlu_patcher.analysis.release import Baselines, Release
from mlu_patcher.check.findings import Finding, UnknownDrift, WrappedDrift
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.names import Target
from mlu_patcher.manifest.patch import Patch


def drift(patch: Patch, target: Target, release: Release, baseline: Release, *, explain: bool) -> Iterator[Finding]:
    """A finding if upstream changed `target`, which is the patch's own or a watched one and is in the workspace."""
    is_own = target is patch.target
    key = "target" if is_own else "watch"
    new, old = locate(target, release, baseline), locate(target, baseline, release)
    if old is None:
        message = f"cannot measure drift: `{target}` is not in vLLM {baseline.label}"
        advice = "set `based_on` to the release that the patch was written for"
        yield Finding("unresolved", message, advice, key, details=UnknownDrift())
    elif new and (diff := difference(old, new)):
        loses_the_change = is_own and patch.action.discards_upstream
        message = f"`{target}` has changed since vLLM {baseline.label}"
        advice = "read the diff; then update `based_on`"
        if loses_the_change and not target.is_module:
            advice += ", or let `mlu-patcher rebase` merge it"
        suggestions: tuple[str, ...] = ()
        if explain and (delegate := logic_went_to(old, new)):
            message += f", and its logic is now in `{delegate}`"
            advice = f"add a variant that patches `{delegate}`, since other code may read it directly"
            suggestions = (str(delegate),)
        was, now = (one.symbols[0] for one in (old, new))
        is_called_alike = was.kind == now.kind == "function" and shape_of(was.definition) == shape_of(now.definition)
        yield Finding(
            "upstream-changed",
            message,
            advice,
            key,
            suggestions=suggestions,
            related=release.place("target", new.symbols[0]),
            diff=diff,
            name="" if is_own else str(target),
            details=WrappedDrift() if is_own and patch.action.decorates and is_called_alike else None,
            own_severity=None if loses_the_change else "warning",
        )


def changes(patches: Sequence[Patch], release: Release, baselines: Baselines) -> Iterator[tuple[str, str | None]]:
    """A remark and a diff for each target and watched target. Of variants, the one that applies here, if any."""
    applying = [patch for patch in patches if release.version and patch.admits(release.version)]
    for patch in applying or patches:
        baseline = baselines.of(patch)
        if not isinstance(baseline, Release):
            raise PatchError(baseline or f"the patch at {patch.location} has no `based_on` to compare with")
        for target in _targets_to_compare(patch):
            yield _change(target, release, baseline)


def _targets_to_compare(patch: Patch) -> list[Target]:
    """What a patch adds is not upstream, so it is left out if there is anything else to show."""
    if patch.action.creates_target and patch.watch:
        return list(patch.watch)
    return [patch.target, *patch.watch]


def _change(target: Target, release: Release, baseline: Release) -> tuple[str, str | None]:
    old, new = locate(target, baseline, release), locate(target, release, baseline)
    on_old, on_new = f"vLLM {baseline.label}", f"vLLM {release.label}"
    if new is None:
        removal = code.unified_diff(old.lines, [], on_old, on_new) if old else None
        return f"`{target}` is not in {on_new}.", removal
    if old is None:
        return f"`{target}` is not in {on_old}.", code.unified_diff([], new.lines, on_old, on_new)
    diff = difference(old, new)
    remark = f"`{target}` {'has changed' if diff else 'is unchanged'} from {on_old} to {on_new}."
    if old.target != new.target:
        remark += f" It moved from `{old.target}` to `{new.target}`."
    if delegate := logic_went_to(old, new):
        remark += f" Its logic is now in `{delegate}`."
    return remark, diff
