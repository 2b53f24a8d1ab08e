"""What the plugin's own patches and subclasses make of a finding."""

from mlu_patcher.check.code import wording
from mlu_patcher.check.code.comparison import Comparison, StandIn
from mlu_patcher.check.code.members import attributes_in, declarer_of, vllm_ancestors
from mlu_patcher.check.findings import Finding
from mlu_patcher.manifest.names import Target
from mlu_patcher.source.read.symbols import Symbol
from mlu_patcher.syntax import last_name


def is_met_by_patches(finding: Finding, comparison: Comparison) -> bool:
    """Whether they make it untrue, or another rule says it better."""
    if finding.code == "call-mismatch":
        return _calls_a_replacement(finding, comparison)
    if finding.code == "attribute-missing" and finding.severity == "error":
        return _is_supplied(finding, comparison)
    return finding.code == "type-mismatch" and _assigns_a_stand_in(finding, comparison)


def given_subclasses(finding: Finding, comparison: Comparison) -> Finding:
    """A plugin often puts an object of its own where vLLM's declarations promise the base."""
    owner = _owner_of(finding, comparison) if finding.is_by_declared_type else None
    assert finding.location is not None
    file = comparison.plugin.by_path.get(finding.location.file)
    if owner is None or finding.name.endswith(".__init__"):
        return finding
    if file and f"{owner.path[-1]}(" in file.lines[finding.location.line - 1]:  # It is made on the spot.
        return finding
    resolver, name = comparison.now.resolver, last_name(finding.name)
    for _, _, cls in comparison.classes:
        declarer = declarer_of(resolver, cls, name) if str(owner) in map(str, vllm_ancestors(resolver, cls)) else None
        if declarer and declarer.module in comparison.plugin.files:
            return finding.as_warning(f", unless this is your `{wording.short(cls)}`")
    return finding


def _calls_a_replacement(finding: Finding, comparison: Comparison) -> bool:
    now, callee = comparison.now, finding.name.removesuffix(".__init__")
    for stand_in in comparison.stand_ins(now):
        replaced = str(now.follow(stand_in.target).symbol).removesuffix(".__init__")
        if replaced == callee and _decides_what_fits(stand_in, finding, comparison):
            return True
    return False


def _decides_what_fits(stand_in: StandIn, finding: Finding, comparison: Comparison) -> bool:
    """Not one that hands all arguments on. In a function's own file, the name is likely to be the original."""
    assert finding.location is not None
    ours = comparison.now.symbol_of(stand_in.file, stand_in.block)
    if ours and ours.kind == "function" and len(ours.definition.signature.of_kind("*", "**")) == 2:
        return False
    if stand_in.file.path != finding.location.file:
        return True
    return stand_in.owner.kind == "class" and not stand_in.block.holds_any([finding.location.line])


def _is_supplied(finding: Finding, comparison: Comparison) -> bool:
    now, name, owner = comparison.now, last_name(finding.name), _owner_of(finding, comparison)
    if owner is None:
        return False
    family = {str(cls) for cls in now.resolver.classes.source_ancestors(owner)}
    given_to = [
        now.follow(Target(module, path[:-1])).symbol for module, path in now.setting.uses.added if path[-1:] == (name,)
    ]
    given_to += [holder for _, use, holder in comparison.writes(now) if last_name(use.chain) == name]
    if finding.particular is not None:  # Else it is about what a replaced constructor fails to set.
        methods = (one for one in comparison.stand_ins(now) if one.name == "__init__" and str(one.owner) in family)
        given_to += [one.owner for one in methods if name in attributes_in(one.file.code_of(one.block))[0]]
    if family.intersection(map(str, given_to)):
        return True
    # With no baseline, nothing shows that the class ever had it.
    return comparison.then is None and (name in comparison.plugin.stored or now.is_set_from_outside(name))


def _owner_of(finding: Finding, comparison: Comparison) -> Symbol | None:
    """The class of the member that a finding names."""
    module, _, path = finding.name.partition(":")
    owner = comparison.now.follow(Target(module, tuple(path.split(".")[:-1]))).symbol
    return owner if owner and owner.kind == "class" else None


def _assigns_a_stand_in(finding: Finding, comparison: Comparison) -> bool:
    """The rule for overrides compares those."""
    assert finding.location is not None
    place = (finding.location.file, finding.location.line)
    return any((file.path, use.line) == place and use.value for file, use, _ in comparison.writes(comparison.now))
