"""A target that its package has only imported from another."""

from collections.abc import Iterator

from mlu_patcher.check.effects.facts import PatchFacts, as_finding
from mlu_patcher.check.findings import Finding
from mlu_patcher.manifest import effects
from mlu_patcher.manifest.patch import owner_paths


def findings(facts: PatchFacts) -> Iterator[Finding]:
    patch, resolver = facts.patch, facts.workspace.resolver
    if not patch.action.installs:
        return
    passed = [resolver.resolve(patch.target.module, path).symbol for path in owner_paths(patch.target)]
    # A variable that holds data changes in its own module alone.
    may_be_code = facts.target is not None and facts.target.kind in ("function", "class", "external")
    if facts.is_in_module and patch.scope == "everywhere" and patch.replacement and may_be_code:
        passed.append(facts.target)
    module = resolver.module(patch.target.module).symbol  # Another patch's, if that stands in for it.
    own = {patch.target.package, module.module.partition(".")[0] if module else ""}
    for symbol in filter(None, passed):
        package = symbol.module.partition(".")[0]
        if package not in own:
            yield as_finding(effects.borrowed_from(package))
            return
