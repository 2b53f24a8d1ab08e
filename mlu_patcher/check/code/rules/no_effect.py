"""A monkey patch on a name that has moved, and that its old module now only imports."""

from collections.abc import Iterator

from mlu_patcher.check.code import wording
from mlu_patcher.check.code.comparison import Comparison
from mlu_patcher.check.code.reading.facts import Use
from mlu_patcher.check.code.reading.plugin import PythonFile
from mlu_patcher.check.code.scene import Scene
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.rule import rule
from mlu_patcher.check.workspace import is_vllm
from mlu_patcher.manifest.names import Target


@rule("no-effect", "error")
def find(comparison: Comparison) -> Iterator[Finding]:
    for file in comparison.plugin.checked:
        yield from filter(None, (_of_assignment(use, file, comparison) for use in file.facts.uses if use.is_write))


def _of_assignment(use: Use, file: PythonFile, comparison: Comparison) -> Finding | None:
    then = comparison.earlier(file, use.line, use.column)
    if then is None or _importer_and_definition(then, file, use):
        return None
    moved = _importer_and_definition(comparison.now, file, use)
    if moved is None or then.lookup(file, use.chain, use.scope).state != "present":
        return None
    importer, definition = moved
    if definition in comparison.assigned:
        return None
    cause = f"`{importer}` is now only an import of `{definition}`"
    return Finding(
        "no-effect",
        f"{cause}, so this assignment does not reach the code that uses it from there",
        f"assign to `{definition}` too, or make this a patch in a manifest",
        suggestions=(str(definition),),
        own_severity="warning",  # Other code may still read it from there.
        location=file.location(use.line, use.column),
        name=str(importer),
        cause=cause,
    )


def _importer_and_definition(scene: Scene, file: PythonFile, use: Use) -> tuple[Target, Target] | None:
    """If the dotted name is one that a module of vLLM's imports from another."""
    owner_chain, _, name = use.chain.rpartition(".")
    owner = scene.lookup(file, owner_chain, use.scope).symbol
    if owner is None or owner.kind != "module" or not is_vllm(owner.module):
        return None
    symbol = scene.resolver.resolve(owner.module, (name,)).symbol
    if symbol is None or symbol.module == owner.module or not is_vllm(symbol.module):
        return None
    return Target(owner.module, (name,)), wording.target_of(symbol)
