"""A concrete subclass lacks an abstract method of its base in vLLM.

It is a warning if no base is an `ABC`, since Python then lets the class be made, and if the class has subclasses of its
own.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from mlu_patcher.analysis.concerns import Concern, Names, first_found, inherited_names
from mlu_patcher.analysis.files.facts import Block
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.members import vllm_ancestors
from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.analysis.names.symbols import Scope, Symbol
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check import wording
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.rule import rule
from mlu_patcher.pycode.syntax import last_name


@dataclass(frozen=True)
class _Abstract(Concern):
    names: Names

    def state(self, vllm: Resolver) -> bool:
        method = first_found(vllm, self.names)
        return method is not None and "abstractmethod" in map(last_name, method.definition.decorators)

    def is_broken_by(self, before: bool, after: bool) -> bool:
        return after and not before


@rule("abstract-missing", "error", needs_baseline=True)
def find(upgrade: Upgrade) -> Iterator[Finding]:
    resolver = upgrade.new.resolver
    bases = {base.name for _, _, cls in upgrade.classes for base in resolver.classes.ancestors(cls)[1:]}
    for file, block, cls in upgrade.classes:
        old = upgrade.old_at(file, block.line)
        earlier = old.symbol_of(file, block) if old else None
        yield from _abstract_methods(upgrade, file, block, cls, earlier, is_a_base=str(cls) in bases)


def _abstract_methods(
    upgrade: Upgrade, file: PythonFile, block: Block, cls: Symbol, earlier: Symbol | None, *, is_a_base: bool
) -> Iterator[Finding]:
    resolver = upgrade.new.resolver
    lacking = _unimplemented(resolver, cls) if vllm_ancestors(resolver, cls) else {}
    known = _unimplemented(upgrade.old.resolver, earlier) if lacking and upgrade.old and earlier else None
    has_abstract_methods_of_its_own = any(not is_vllm(method.module) for method in lacking.values())
    was_concrete = known == {} and "ABC" not in map(last_name, cls.definition.bases)
    if has_abstract_methods_of_its_own or (is_a_base and not was_concrete):
        return  # It is meant to be abstract.
    for name, method in lacking.items():
        if name in (known or ()):
            continue
        finding = Finding(
            "abstract-missing",
            f"`{block.path[-1]}` does not implement the abstract method `{wording.short(method)}`",
            location=file.location(block.line),
            name=str(method),
            headline=f"subclasses lack the abstract method `{method}`",
            signatures=wording.signatures(upgrade, method, None),
            related=upgrade.new.release.place("defined at", method),
            concerns=(_Abstract(inherited_names(upgrade, cls, name)),),
        )
        if not _is_enforced(resolver, cls):
            yield finding.as_warning(", though Python does not enforce that here")
        else:
            yield finding.as_warning(", which matters unless only its subclasses are made") if is_a_base else finding


def _unimplemented(resolver: Resolver, cls: Symbol) -> dict[str, Symbol]:
    """By name. Behind a base whose source is not read, nothing can be said."""
    nearest: dict[str, Symbol] = {}
    for ancestor in resolver.classes.ancestors(cls):
        if ancestor.is_unknown and not ancestor.name.startswith("torch."):
            break
        if holder := ancestor.symbol:
            scope = Scope(holder.definition.members)
            for name in scope.names:
                definition = scope.get(name)[-1]
                if definition.kind != "annotation":
                    nearest.setdefault(name, Symbol(holder.module, (*holder.path, name), definition))
    return {name: one for name, one in nearest.items() if "abstractmethod" in map(last_name, one.definition.decorators)}


def _is_enforced(resolver: Resolver, cls: Symbol) -> bool:
    flags = [flag for ancestor in resolver.classes.source_ancestors(cls) for flag in ancestor.definition.flags]
    names = {ancestor.name for ancestor in resolver.classes.ancestors(cls)}
    return bool(names & {"abc.ABC", "typing.Protocol"}) or any(flag.endswith("ABCMeta") for flag in flags)
