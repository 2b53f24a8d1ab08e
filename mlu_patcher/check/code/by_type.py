"""What ty has found, for the rules that ask it."""

from mlu_patcher.check.code import wording
from mlu_patcher.check.code.comparison import Comparison
from mlu_patcher.check.code.members import declarer_of, vllm_ancestors
from mlu_patcher.check.code.typed.inference import Inference
from mlu_patcher.check.code.typed.program import find_ty
from mlu_patcher.check.findings import ByDeclaredType, Finding
from mlu_patcher.manifest.names import parse_target


def with_code(code: str, comparison: Comparison) -> list[Finding]:
    found = (finding for finding in comparison.once(_inferred) if finding.code == code)
    return [_given_subclasses(one, comparison) if isinstance(one.details, ByDeclaredType) else one for one in found]


def _inferred(comparison: Comparison) -> list[Finding]:
    return list(Inference(comparison, find_ty()).findings())


def _given_subclasses(finding: Finding, comparison: Comparison) -> Finding:
    """A plugin often puts an object of its own where vLLM's declarations promise the base."""
    assert finding.location is not None
    member = parse_target(finding.name)
    owner, file = comparison.class_holding(member), comparison.plugin.by_path.get(finding.location.file)
    if owner is None or member.name == "__init__":
        return finding
    calls = [call for call in file.facts.calls if call.line == finding.location.line] if file else []
    if any(call.chain.rpartition(".")[2] == owner.path[-1] for call in calls):  # It is made on the spot.
        return finding
    resolver = comparison.now.resolver
    for _, _, cls in comparison.classes:
        is_a_subclass = str(owner) in map(str, vllm_ancestors(resolver, cls))
        declarer = declarer_of(resolver, cls, member.name) if is_a_subclass else None
        if declarer and declarer.module in comparison.plugin.files:
            return finding.as_warning(f", unless this is your `{wording.short(cls)}`")
    return finding
