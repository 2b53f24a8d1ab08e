"""A target that its package has only imported from another."""

from collections.abc import Iterator

from mlu_patcher.check.effects.setting import Setting, as_finding
from mlu_patcher.check.findings import Finding
from mlu_patcher.manifest import effects
from mlu_patcher.manifest.patch import owner_paths


def findings(setting: Setting) -> Iterator[Finding]:
    patch, resolver = setting.patch, setting.workspace.resolver
    if not patch.action.installs:
        return
    passed = [resolver.resolve(patch.target.module, path).symbol for path in owner_paths(patch.target)]
    # A variable that holds data changes in its own module alone.
    may_be_code = setting.target is not None and setting.target.kind in ("function", "class", "external")
    if setting.is_in_module and patch.scope == "everywhere" and patch.replacement and may_be_code:
        passed.append(setting.target)
    for symbol in filter(None, passed):
        package = symbol.module.partition(".")[0]
        if package != patch.target.package:
            yield as_finding(effects.borrowed_from(package))
            return
