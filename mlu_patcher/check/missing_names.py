"""The names that code imports from vLLM, reads after a dot or assigns to, and that the new release lacks.

Several rules share this, and it is all that a quick check of a patch's code runs.
"""

from collections.abc import Iterable
from dataclasses import replace

from mlu_patcher.analysis.files.facts import Import, Use
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.names.symbols import Answer
from mlu_patcher.analysis.project_on_release import Hop
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check import wording
from mlu_patcher.check.findings import Finding, MissingName
from mlu_patcher.manifest.errors import Location
from mlu_patcher.manifest.names import Target


def findings(upgrade: Upgrade) -> list[Finding]:
    found = []
    for file in upgrade.project.checked:
        found += among([*file.facts.imports, *file.facts.uses], file, upgrade)
    return found


def with_code(code: str, upgrade: Upgrade) -> list[Finding]:
    return [finding for finding in upgrade.once(findings) if finding.code == code]


def among(facts: Iterable[Import | Use], file: PythonFile, upgrade: Upgrade) -> list[Finding]:
    found = (
        _of_import(fact, file, upgrade) if isinstance(fact, Import) else _of_use(fact, file, upgrade) for fact in facts
    )
    return list(filter(None, found))


def _of_import(imported: Import, file: PythonFile, upgrade: Upgrade) -> Finding | None:
    if not is_vllm(imported.module):
        return None
    wanted, resolver = Target(imported.module, imported.path), upgrade.new.resolver
    answer, scope = resolver.resolve(wanted.module, wanted.path), resolver.scope(wanted.module)
    if scope and scope.is_unread:
        message = f"the uses of `{wanted.module}` are not checked, because {scope.unknown}"
        where, details = file.location(imported.line, imported.column), MissingName(wanted, is_new=True)
        return Finding("unresolved", message, location=where, name=wanted.module, own_severity="error", details=details)
    if answer.symbols or _is_supplied(wanted, file, imported.line, upgrade):
        return None
    where = file.location(imported.line, imported.column)
    if answer.state != "missing":
        return _undecided(wanted, answer, where)
    old = upgrade.old_at(file, imported.line, imported.column)
    is_written_for_now = old and resolver.exists(wanted.module) and not old.resolver.exists(wanted.module)
    was_missing = old and not is_written_for_now and old.resolver.resolve(wanted.module, wanted.path).state == "missing"
    return replace(wording.import_missing(upgrade, wanted, where), details=MissingName(wanted, not was_missing))


def _of_use(use: Use, file: PythonFile, upgrade: Upgrade) -> Finding | None:
    hops = list(upgrade.new.hops(file, use.chain, use.scope))
    failed = next((position for position, hop in enumerate(hops) if hop.answer.state != "present"), None)
    if failed is None or not is_vllm(hops[failed].owner.module):
        return None
    hop, is_last, where = hops[failed], failed + 1 == use.chain.count("."), file.location(use.line, use.column)
    is_new = _is_newly_missing(hop, failed, use, file, upgrade, needs_proof=use.is_write and is_last)
    if use.is_write and is_last:
        return _idle_assignment(hop.wanted, where, upgrade) if is_new else None
    if _is_an_imported_module(hop, file, upgrade) or _is_supplied(hop.wanted, file, use.line, upgrade):
        return None
    is_certain_to_run = not (use.has_default and is_last) and hop.owner.kind != "function"
    if not is_new and hop.answer.state != "missing":
        is_undecided = is_certain_to_run and hop.owner.kind == "module" and not hop.answer.symbols
        return _undecided(hop.wanted, hop.answer, where) if is_undecided else None
    gone = wording.attribute_missing(upgrade, hop.wanted, where)
    if is_certain_to_run:
        return replace(gone, details=MissingName(hop.wanted, is_new))
    if not is_new:
        return None
    return _hidden_by_default(gone, file, upgrade) if use.has_default and is_last else gone


def _is_newly_missing(
    hop: Hop, position: int, use: Use, file: PythonFile, upgrade: Upgrade, *, needs_proof: bool
) -> bool:
    """With `needs_proof`, the old release must have had it."""
    old = upgrade.old_at(file, use.line, use.column)
    before = list(old.hops(file, use.chain, use.scope))[position : position + 1] if old else []
    if old is None or not before:
        return hop.answer.state == "missing" and not needs_proof and old is None
    if before[0].answer.state != "present":
        return False
    if hop.answer.state == "missing":
        return True
    # Under a base in torch the resolver cannot be sure, but vLLM's own class had it and has it no more.
    return (
        hop.owner.kind == before[0].owner.kind == "class"
        and old.resolver.classes.mentions(before[0].owner, hop.name)
        and not upgrade.new.resolver.classes.mentions(hop.owner, hop.name)
    )


def _is_an_imported_module(hop: Hop, file: PythonFile, upgrade: Upgrade) -> bool:
    """Whether the file says `import vllm.a.b` for it. A module is reported where it is imported."""
    module = f"{hop.owner.module}.{hop.name}"
    is_imported = any(f"{one.module}.".startswith(f"{module}.") for one in file.facts.imports if one.binds_root)
    return is_imported and upgrade.new.resolver.module(module).state != "present"


def _is_supplied(wanted: Target, file: PythonFile, line: int, upgrade: Upgrade) -> bool:
    """By a patch, or by the project's own code unless that comes further down in this very file."""
    modules = {wanted.module, ".".join([wanted.module, *wanted.path])}
    suppliers = (one for module in modules for one in upgrade.project.supplied_modules.get(module, ()))
    if upgrade.new.release.is_added(wanted) or any(_may_serve(one, file) for one in suppliers):
        return True
    if len(wanted.path) > 1 and upgrade.gives_member(wanted):
        return True
    writer, written_at = upgrade.assigned.get(wanted, (None, 0))
    if writer is not file:
        return writer is not None and _may_serve(writer, file)
    return written_at < line or file.blocks_at(line) != file.blocks_at(written_at)


def _may_serve(supplier: PythonFile, user: PythonFile) -> bool:
    """A test's stub is not there in production."""
    return user.is_for_tests or not supplier.is_for_tests


def _hidden_by_default(gone: Finding, file: PythonFile, upgrade: Upgrade) -> Finding | None:
    """A default is meant for a name that vLLM lacks, and not for one that it has elsewhere."""
    if not gone.suggestions:
        return None
    hops = (hop for use in file.facts.uses for hop in upgrade.new.hops(file, use.chain, use.scope))
    used = {str(hop.wanted) for hop in hops} | {str(Target(one.module, one.path)) for one in file.facts.imports}
    if used.intersection(gone.suggestions):
        return None
    return gone.as_warning(", so `getattr` gives your default from now on")


def _idle_assignment(wanted: Target, where: Location, upgrade: Upgrade) -> Finding:
    gone = wording.attribute_missing(upgrade, wanted, where)
    return gone.reworded("target-missing", f"{gone.message}, so this assignment patches nothing")


def _undecided(wanted: Target, answer: Answer, where: Location) -> Finding:
    message = f"cannot tell whether `{wanted}` is there: {answer.reason}"
    return Finding("unresolved", message, location=where, name=str(wanted), details=MissingName(wanted, is_new=False))
