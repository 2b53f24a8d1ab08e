"""vLLM's own calls that a patch breaks by changing what a function takes."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from mlu_patcher.analysis.callers import UpstreamCall, calls_of, files_calling, has_its_name_alone
from mlu_patcher.analysis.calls import refusals_by
from mlu_patcher.analysis.concerns import Concern, first_found
from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.analysis.release import Release
from mlu_patcher.check import wording
from mlu_patcher.check.findings import Finding
from mlu_patcher.manifest.errors import Related
from mlu_patcher.manifest.names import Target
from mlu_patcher.pycode.signatures import Signature


@dataclass(frozen=True)
class _Calls(Concern):
    """The arguments of one function's calls of another."""

    caller: Target
    callee: Target
    file: str

    def state(self, vllm: Resolver) -> list[object] | None:
        callee = first_found(vllm, (self.callee,))
        calls = callee and [
            one.call for one in calls_of(vllm, callee, [self.file]) if one.caller.path == self.caller.path
        ]
        return None if calls is None else [[len(call.positional), *call.keywords] for call in calls]


def broken_callers(release: Release, callee: Symbol, takes: Signature, replaced: Collection[str]) -> Iterator[Finding]:
    """`release` is patched, and `takes` is what the callee now does. The `replaced` definitions no longer run."""
    for one in calls_of(release.resolver, callee, files_calling(release, callee)):
        is_replaced = any(f"{one.caller}.".startswith(f"{name}.") for name in replaced)
        reasons = [] if is_replaced else list(refusals_by(one.call, takes))
        if reasons and (one.is_certain or has_its_name_alone(release, callee)):
            yield _finding(release, callee, one, "; ".join(reasons))


def _finding(release: Release, callee: Symbol, one: UpstreamCall, why: str) -> Finding:
    caller, file = one.caller, release.resolver.file_of(one.caller.module) or ""
    finding = Finding(
        "call-mismatch",
        f"vLLM's `{wording.short(caller)}` calls `{wording.short(callee)}` in a way that does not fit the patch: {why}",
        "patch that call too, or give the parameter a default",
        name=str(caller),
        related=(Related("called at", release.resolver.location(caller.module, one.call.line)),),
        own_severity="error",
        concerns=(_Calls(wording.target_of(caller), wording.target_of(callee), file),),
    )
    return finding if one.is_certain else finding.as_warning(", if that is what its object is")
