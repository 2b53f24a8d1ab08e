"""Findings about what the rest of vLLM does with a patch's target: how it calls it, and whether it still uses it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from mlu_patcher.analysis.calls import parameters_for_callers
from mlu_patcher.analysis.concerns import Presence
from mlu_patcher.analysis.names.symbols import Symbol, shape_of
from mlu_patcher.analysis.patching import Patching
from mlu_patcher.analysis.release import Baselines, Release
from mlu_patcher.check.broken_callers import broken_callers
from mlu_patcher.check.choosers import changed_choices
from mlu_patcher.check.findings import Finding, PatchResult
from mlu_patcher.manifest.names import Target, parse_target
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.plan import source_mismatch
from mlu_patcher.pycode.signatures import Signature


def callers(patch: Patch, sources: Patching, baseline: Release | None) -> Iterator[Finding]:
    """A patch may say that its signature is meant to differ. Then each call of vLLM's has to fit the new one."""
    if "signature-mismatch" not in patch.ignore or patch.target.package != "vllm":
        return
    release = sources.patched
    replacers = (other for other in sources.considered if other.action.discards_upstream)
    replaced = {str(release.target(other.target, other).symbol) for other in replacers}
    for callee, takes in _changed_signatures(patch, sources):
        for finding in broken_callers(release, callee, takes, replaced):
            # What the author accepted with `ignore` is the calls that the baseline has.
            is_accepted = baseline and all(
                calls.state(baseline.resolver) == calls.state(sources.release.resolver) for calls in finding.concerns
            )
            yield replace(finding, own_severity="note") if is_accepted else finding


def _changed_signatures(patch: Patch, sources: Patching) -> Iterator[tuple[Symbol, Signature]]:
    release, target = sources.patched, patch.target
    if patch.action.edits_source and release.resolver.file_of(target.module):
        for path in sources.outcome_of(patch).touched:
            was, edited = (one.resolver.resolve(target.module, path).symbol for one in (sources.release, release))
            if was and edited and edited.kind == "function" and was.definition.signature != edited.definition.signature:
                yield edited, parameters_for_callers(release.resolver, edited)
    elif patch.replacement and patch.action.discards_upstream and patch.scope == "everywhere":
        theirs, ours = release.target(target, patch).symbol, release.own_code(patch.replacement, patch).symbol
        if theirs and ours and theirs.kind == ours.kind == "function":
            is_a_method = theirs.path[1:] and shape_of(theirs.definition).binding != "staticmethod"
            yield theirs, ours.definition.signature.without_self() if is_a_method else ours.definition.signature


def choices(patch: Patch, release: Release, baseline: Release | None) -> Iterator[Finding]:
    if baseline is None or baseline.search.tree.identity == release.search.tree.identity or not patch.target.path:
        return
    if cls := release.target(Target(patch.target.module, patch.target.path[:1]), patch).symbol:
        yield from changed_choices(cls, baseline, release)


def flipped_guards(
    results: Mapping[Patch, PatchResult], release: Release, baselines: Baselines
) -> Iterator[tuple[Patch, Finding]]:
    """For the patches that `has` or `lacks` let through on their baseline, and now stop with no variant to follow."""
    in_use = {name for patch, result in results.items() if not result.skipped for name in (patch.full_id, patch.target)}
    for patch in results:
        reason = source_mismatch(patch, release.stock)
        baseline = baselines.opened(patch.based_on) if reason and not {patch.full_id, patch.target} & in_use else None
        if baseline and not release.is_before(baseline) and not source_mismatch(patch, baseline.stock):
            gone = [parse_target(str(name), may_be_module=True) for name in patch.has if not release.stock.has(name)]
            come = [parse_target(str(name), may_be_module=True) for name in patch.lacks]
            yield (
                patch,
                Finding(
                    "guard-flipped",
                    f"`{patch.id}` applies to vLLM {baseline.label}, and is now skipped: it {reason}",
                    "add a variant; if it is no longer needed, say `ignore: [guard-flipped]`",
                    own_severity="warning" if gone else "note",  # `lacks` is for a patch that upstream's own fix ends.
                    since=patch.based_on,
                    concerns=(
                        *(Presence((name,)) for name in gone),
                        *(Presence((name,), is_fault=True) for name in come),
                    ),
                ),
            )
