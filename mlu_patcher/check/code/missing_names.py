"""The names that code imports from vLLM, reads after a dot or assigns to, and that the new release lacks.

Several rules share this, and it is all that a quick check of a patch's code runs.
"""

from collections.abc import Iterable
from dataclasses import replace

from mlu_patcher.check.code import wording
from mlu_patcher.check.code.comparison import Comparison
from mlu_patcher.check.code.reading.facts import Import, Use
from mlu_patcher.check.code.reading.plugin import PythonFile
from mlu_patcher.check.code.scene import Hop
from mlu_patcher.check.findings import Finding, MissingName
from mlu_patcher.check.workspace import is_vllm
from mlu_patcher.manifest.names import Target
from mlu_patcher.manifest.problems import Location
from mlu_patcher.source.read.symbols import Answer


def findings(comparison: Comparison) -> list[Finding]:
    found = []
    for file in comparison.plugin.checked:
        found += among([*file.facts.imports, *file.facts.uses], file, comparison)
    return found


def with_code(code: str, comparison: Comparison) -> list[Finding]:
    return [finding for finding in comparison.once(findings) if finding.code == code]


def among(facts: Iterable[Import | Use], file: PythonFile, comparison: Comparison) -> list[Finding]:
    found = (
        _of_import(fact, file, comparison) if isinstance(fact, Import) else _of_use(fact, file, comparison)
        for fact in facts
    )
    return list(filter(None, found))


def _of_import(imported: Import, file: PythonFile, comparison: Comparison) -> Finding | None:
    if not is_vllm(imported.module):
        return None
    wanted, resolver = Target(imported.module, imported.path), comparison.now.resolver
    answer, scope = resolver.resolve(wanted.module, wanted.path), resolver.scope(wanted.module)
    if scope and scope.is_unread:
        message = f"the uses of `{wanted.module}` are not checked, because {scope.unknown}"
        where, details = file.location(imported.line, imported.column), MissingName(wanted, is_new=True)
        return Finding("unresolved", message, location=where, name=wanted.module, own_severity="error", details=details)
    if answer.symbols or _is_supplied(wanted, file, imported.line, comparison):
        return None
    where = file.location(imported.line, imported.column)
    if answer.state != "missing":
        return _undecided(wanted, answer, where)
    then = comparison.earlier(file, imported.line, imported.column)
    is_written_for_now = then and resolver.exists(wanted.module) and not then.resolver.exists(wanted.module)
    was_missing = (
        then and not is_written_for_now and then.resolver.resolve(wanted.module, wanted.path).state == "missing"
    )
    return replace(wording.import_missing(comparison, wanted, where), details=MissingName(wanted, not was_missing))


def _of_use(use: Use, file: PythonFile, comparison: Comparison) -> Finding | None:
    hops = list(comparison.now.hops(file, use.chain, use.scope))
    failed = next((position for position, hop in enumerate(hops) if hop.answer.state != "present"), None)
    if failed is None or not is_vllm(hops[failed].owner.module):
        return None
    hop, is_last, where = hops[failed], failed + 1 == use.chain.count("."), file.location(use.line, use.column)
    is_new = _is_newly_missing(hop, failed, use, file, comparison, needs_proof=use.is_write and is_last)
    if use.is_write and is_last:
        return _idle_assignment(hop.wanted, where, comparison) if is_new else None
    if _is_an_imported_module(hop, file, comparison) or _is_supplied(hop.wanted, file, use.line, comparison):
        return None
    is_certain_to_run = not (use.has_default and is_last) and hop.owner.kind != "function"
    if not is_new and hop.answer.state != "missing":
        is_undecided = is_certain_to_run and hop.owner.kind == "module" and not hop.answer.symbols
        return _undecided(hop.wanted, hop.answer, where) if is_undecided else None
    gone = wording.attribute_missing(comparison, hop.wanted, where)
    if is_certain_to_run:
        return replace(gone, details=MissingName(hop.wanted, is_new))
    if not is_new:
        return None
    return _hidden_by_default(gone, file, comparison) if use.has_default and is_last else gone


def _is_newly_missing(
    hop: Hop, position: int, use: Use, file: PythonFile, comparison: Comparison, *, needs_proof: bool
) -> bool:
    """With `needs_proof`, the old release must have had it."""
    then = comparison.earlier(file, use.line, use.column)
    before = list(then.hops(file, use.chain, use.scope))[position : position + 1] if then else []
    if then is None or not before:
        return hop.answer.state == "missing" and not needs_proof and then is None
    if before[0].answer.state != "present":
        return False
    if hop.answer.state == "missing":
        return True
    # Under a base in torch the resolver cannot be sure, but vLLM's own class had it and has it no more.
    return (
        hop.owner.kind == before[0].owner.kind == "class"
        and then.resolver.classes.mentions(before[0].owner, hop.name)
        and not comparison.now.resolver.classes.mentions(hop.owner, hop.name)
    )


def _is_an_imported_module(hop: Hop, file: PythonFile, comparison: Comparison) -> bool:
    """Whether the file says `import vllm.a.b` for it. A module is reported where it is imported."""
    module = f"{hop.owner.module}.{hop.name}"
    is_imported = any(f"{one.module}.".startswith(f"{module}.") for one in file.facts.imports if one.binds_root)
    return is_imported and comparison.now.resolver.module(module).state != "present"


def _is_supplied(wanted: Target, file: PythonFile, line: int, comparison: Comparison) -> bool:
    """By a patch, or by the project's own code unless that comes further down in this very file."""
    modules = {wanted.module, ".".join([wanted.module, *wanted.path])}
    if comparison.now.workspace.is_added(wanted) or modules & comparison.plugin.supplied_modules:
        return True
    if len(wanted.path) > 1 and comparison.gives_member(wanted):
        return True
    writer, written_at = comparison.assigned.get(wanted, (None, 0))
    if writer is not file:
        return writer is not None
    return written_at < line or file.blocks_at(line) != file.blocks_at(written_at)


def _hidden_by_default(gone: Finding, file: PythonFile, comparison: Comparison) -> Finding | None:
    """A default is meant for a name that vLLM lacks, and not for one that it has elsewhere."""
    if not gone.suggestions:
        return None
    hops = (hop for use in file.facts.uses for hop in comparison.now.hops(file, use.chain, use.scope))
    used = {str(hop.wanted) for hop in hops} | {str(Target(one.module, one.path)) for one in file.facts.imports}
    if used.intersection(gone.suggestions):
        return None
    return gone.as_warning(", so `getattr` gives your default from now on")


def _idle_assignment(wanted: Target, where: Location, comparison: Comparison) -> Finding:
    gone = wording.attribute_missing(comparison, wanted, where)
    return gone.reworded("target-missing", f"{gone.message}, so this assignment patches nothing")


def _undecided(wanted: Target, answer: Answer, where: Location) -> Finding:
    message = f"cannot tell whether `{wanted}` is there: {answer.reason}"
    return Finding("unresolved", message, location=where, name=str(wanted), details=MissingName(wanted, is_new=False))
