"""This code may patch vLLM in a way that source does not show, so nothing about that patch is checked.

That is a patch class, a helper or a `setattr` with a computed target, an import hook, or a rewrite of vLLM's files as
text. Check it yourself and accept it, or move it into a manifest. It is reported only with `--based-on`.
"""

from collections.abc import Iterator

from mlu_patcher.analysis.concerns import Code, Concern, Presence, first_found
from mlu_patcher.analysis.hidden_patches import hidden_patches
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.rule import rule
from mlu_patcher.manifest.names import Target


@rule("not-followed", "warning")
def find(upgrade: Upgrade) -> Iterator[Finding]:
    files = [file for file in upgrade.project.checked if upgrade.project.covers(file.path)]
    for patch in hidden_patches(upgrade.new, files):
        yield Finding(
            "not-followed",
            f"{patch.kind}: {patch.detail}",
            location=patch.file.location(patch.line),
            name=patch.name,
            headline=f"{patch.kind}, which is not followed",
            particular=patch.detail,
            concerns=(_concern(upgrade, patch.name),),
            has_causes=False,
        )


def _concern(upgrade: Upgrade, name: str) -> Concern:
    """The code of a function that it names. Of a module or a class, too much would count."""
    module, _, path = name.partition(":")
    names = (Target(module, tuple(filter(None, path.split(".")))),) if is_vllm(module) else ()
    symbol = first_found(upgrade.new.resolver, names)
    return Code(names) if symbol and symbol.kind == "function" else Presence(names)
