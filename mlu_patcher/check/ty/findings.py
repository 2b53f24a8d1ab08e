"""What ty has found, for the rules that ask it."""

from mlu_patcher.analysis.members import declarer_of, vllm_ancestors
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check import wording
from mlu_patcher.check.findings import ByDeclaredType, Finding
from mlu_patcher.check.ty.inference import Inference
from mlu_patcher.check.ty.program import find_ty
from mlu_patcher.manifest.names import parse_target


def with_code(code: str, upgrade: Upgrade) -> list[Finding]:
    found = (finding for finding in upgrade.once(_inferred) if finding.code == code)
    return [_given_subclasses(one, upgrade) if isinstance(one.details, ByDeclaredType) else one for one in found]


def _inferred(upgrade: Upgrade) -> list[Finding]:
    return list(Inference(upgrade, find_ty()).findings())


def _given_subclasses(finding: Finding, upgrade: Upgrade) -> Finding:
    """A plugin often puts an object of its own where vLLM's declarations promise the base."""
    assert finding.location is not None
    member = parse_target(finding.name)
    owner, file = upgrade.class_holding(member), upgrade.project.by_path.get(finding.location.file)
    if owner is None or member.name == "__init__":
        return finding
    calls = [call for call in file.facts.calls if call.line == finding.location.line] if file else []
    if any(call.chain.rpartition(".")[2] == owner.path[-1] for call in calls):  # It is made on the spot.
        return finding
    resolver = upgrade.new.resolver
    for _, _, cls in upgrade.classes:
        is_a_subclass = str(owner) in map(str, vllm_ancestors(resolver, cls))
        declarer = declarer_of(resolver, cls, member.name) if is_a_subclass else None
        if declarer and declarer.module in upgrade.project.files:
            return finding.as_warning(f", unless this is your `{wording.short(cls)}`")
    return finding
