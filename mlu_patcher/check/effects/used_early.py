"""A target that its own module has used by the time a patch can go in."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial

from mlu_patcher.check.effects import records
from mlu_patcher.check.effects.as_edit import with_edit
from mlu_patcher.check.effects.facts import PatchFacts, as_finding
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.workspace import Workspace
from mlu_patcher.manifest import early_uses, effects
from mlu_patcher.manifest.early_uses import Use, Uses
from mlu_patcher.manifest.file_facts import fact_about
from mlu_patcher.source.read.symbols import Symbol

_Question = Callable[[Uses, str], Use | None]


def findings(facts: PatchFacts) -> Iterator[Finding]:
    workspace = facts.workspace
    for module, name, first_use in dict.fromkeys(_questions(facts)):
        if use := first_use(uses_of(module, name, workspace), name):
            where = workspace.resolver.location(module, use.line)
            yield with_edit(as_finding(effects.used_early(name, f"{where.file.as_posix()}:{where.line}")), facts)
            return


def uses_of(module: str, name: str, workspace: Workspace) -> Uses:
    text = workspace.resolver.text(module)
    # Parsing is slow, and a name that only its definition mentions is not used.
    return _uses_in(text) if text.count(name.rpartition(".")[2]) > 1 else {}


def _questions(facts: PatchFacts) -> Iterator[tuple[str, str, _Question]]:
    """Each module to look in, with the name there and the kind of use that matters."""
    patch, owner, target = facts.patch, facts.owner, facts.target
    as_named = (patch.target.module, ".".join(patch.target.path))
    if patch.target.key is not None or not patch.action.installs:
        table = owner if patch.target.key is not None else target
        of_contents = partial(early_uses.first_use_of_contents, key=patch.target.key)
        yield *as_named, of_contents
        if table is not None and table.kind == "value":
            yield table.module, ".".join(table.path), of_contents
    elif target is not None and (facts.is_in_module or facts.is_in_class):
        yield from _questions_about_name(facts, target)


def _questions_about_name(facts: PatchFacts, target: Symbol) -> Iterator[tuple[str, str, _Question]]:
    owner = facts.owner
    name = ".".join([*owner.path, facts.patch.target.name])
    if target.kind == "function" and facts.is_in_module:
        yield owner.module, name, early_uses.first_call
    if target.kind == "value":
        yield owner.module, name, early_uses.first_use_of_value
    if "field" in target.definition.flags and records.record_kind(owner, facts.workspace.resolver):
        yield owner.module, ".".join(owner.path), early_uses.first_call


@lru_cache(maxsize=256)
def _uses_in(text: str) -> Uses:
    stored = fact_about(text.encode(errors="replace"), early_uses.early_uses_in)
    return {name: [Use(*fields) for fields in uses] for name, uses in stored.items()}
