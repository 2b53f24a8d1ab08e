"""vLLM chooses between the class that you patch and another, and the test or a setting behind it has changed.

The patch may go in and never run, as when a second model runner becomes the default. A manifest's patch gets it too.
"""

from collections.abc import Iterator
from dataclasses import replace

from mlu_patcher.analysis.monkey_patches import monkey_patches
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check.choosers import changed_choices
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.rule import rule


@rule("choice-changed", "warning")
def find(upgrade: Upgrade) -> Iterator[Finding]:
    if upgrade.old is None:
        return
    seen = set()
    for patch in monkey_patches(upgrade, upgrade.new):
        cls = patch.owner if patch.owner.kind == "class" else upgrade.new.follow(patch.target).symbol
        if cls and patch.file in upgrade.project.checked and (patch.holder, str(cls)) not in seen:
            seen.add((patch.holder, str(cls)))
            for finding in changed_choices(cls, upgrade.old.release.upstream, upgrade.new.release.upstream):
                yield replace(finding, location=patch.file.location(patch.line, patch.column))
