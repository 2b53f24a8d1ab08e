"""What in vLLM each kind of finding about a patch rests on."""

from dataclasses import dataclass, field

from mlu_patcher.analysis.calls import CallFit
from mlu_patcher.analysis.concerns import Code, Concern, Kind, Presence
from mlu_patcher.analysis.drift import locate
from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.analysis.names.symbols import shape_of
from mlu_patcher.analysis.overrides import OverrideFit
from mlu_patcher.analysis.patching import Chain, Patching
from mlu_patcher.analysis.release import Release
from mlu_patcher.check.findings import Finding
from mlu_patcher.edits.engine import ModuleEditor
from mlu_patcher.edits.outcomes import cache_key
from mlu_patcher.manifest.names import Target, parse_target
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.pycode import syntax


@dataclass(frozen=True)
class _EditsMatch(Concern):
    """Whether the last patch of a chain goes in."""

    key: str  # Stands for the chain in the cache.
    chain: Chain = field(repr=False)

    def state(self, vllm: Resolver) -> list[object] | None:
        text = vllm.text(self.chain[-1].target.module)
        try:
            refusal = ModuleEditor(text).apply_all(self.chain)[-1].refusal if text else None
        except syntax.UNPARSABLE:
            return None
        return [refusal.code, refusal.edit] if refusal else []

    def is_broken_by(self, before: list[object], after: list[object]) -> bool:
        return bool(after) and before != after


def concerns_of(finding: Finding, patch: Patch, sources: Patching, baseline: Release | None) -> tuple[Concern, ...]:
    """Empty for what is not vLLM's doing, such as a conflict between two patches."""
    target = parse_target(finding.name, may_be_module=True) if finding.name else patch.target
    if target.package != "vllm":
        return ()
    earlier = locate(target, baseline, sources.release) if baseline and finding.code == "upstream-changed" else None
    names = tuple(dict.fromkeys([target, earlier.target if earlier else target]))
    match finding.code:
        case "target-missing" | "import-missing":
            return Presence(names), Presence((Target(target.module, target.path[:1]),))
        case "target-exists":
            return (Presence(names, is_fault=True),)
        case "overridden":
            return tuple(_Overriding(parse_target(method)) for method in finding.suggestions)
        case "upstream-changed":
            return (Code(names),)
        case "re-exported":
            return (Kind(names, with_place=True),)
        case "edit-missing":
            chain = sources.around(patch)
            chain = chain[: chain.index(patch) + 1]
            return (_EditsMatch(cache_key(chain), chain),)
        case "signature-mismatch" | "kind-mismatch" if patch.replacement:
            ours = sources.patched.own_code(patch.replacement, patch).symbol
            if ours and ours.kind == "function" and not patch.action.receives_original:
                return OverrideFit(names, shape_of(ours.definition)), Kind(names)
            return _Parameters(names, (), ()), Kind(names)
    return ()


@dataclass(frozen=True)
class _Parameters(CallFit):
    def is_broken_by(self, before: object, after: object) -> bool:
        return before != after


@dataclass(frozen=True)
class _Overriding(Concern):
    """Whether a subclass defines the method itself."""

    method: Target

    def state(self, vllm: Resolver) -> bool:
        answer = vllm.resolve(self.method.module, self.method.path)
        return answer.state == "present" and not answer.inherited

    def is_broken_by(self, before: bool, after: bool) -> bool:
        return after and not before
