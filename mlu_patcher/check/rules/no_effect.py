"""Your monkey patch assigns to a name that has moved, and that its old module now only imports."""

from collections.abc import Iterator

from mlu_patcher.analysis.concerns import Kind
from mlu_patcher.analysis.files.facts import Use
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.project_on_release import ProjectOnRelease
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check import wording
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.rule import rule
from mlu_patcher.manifest.names import Target


# Only a warning, since other code may still read the name from its old module.
@rule("no-effect", "warning", fix=["moved_names"])
def find(upgrade: Upgrade) -> Iterator[Finding]:
    for file in upgrade.project.checked:
        yield from filter(None, (_of_assignment(use, file, upgrade) for use in file.facts.uses if use.is_write))


def _of_assignment(use: Use, file: PythonFile, upgrade: Upgrade) -> Finding | None:
    old = upgrade.old_at(file, use.line, use.column)
    if old is None or _importer_and_definition(old, file, use):
        return None
    moved = _importer_and_definition(upgrade.new, file, use)
    if moved is None or old.lookup(file, use.chain, use.scope).state != "present":
        return None
    importer, definition = moved
    if definition in upgrade.assigned:
        return None
    headline = f"`{importer}` is now only an import of `{definition}`"
    return Finding(
        "no-effect",
        f"{headline}, so this assignment does not reach the code that uses it from there",
        f"assign to `{definition}` too, or make this a patch in a manifest",
        suggestions=(str(definition),),
        location=file.location(use.line, use.column),
        name=str(importer),
        headline=headline,
        concerns=(Kind((importer,), with_place=True),),
    )


def _importer_and_definition(view: ProjectOnRelease, file: PythonFile, use: Use) -> tuple[Target, Target] | None:
    """If the dotted name is one that a module of vLLM's imports from another."""
    owner_chain, _, name = use.chain.rpartition(".")
    owner = view.lookup(file, owner_chain, use.scope).symbol
    if owner is None or owner.kind != "module" or not is_vllm(owner.module):
        return None
    symbol = view.resolver.resolve(owner.module, (name,)).symbol
    if symbol is None or symbol.module == owner.module or not is_vllm(symbol.module):
        return None
    return Target(owner.module, (name,)), wording.target_of(symbol)
