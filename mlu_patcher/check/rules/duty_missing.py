"""vLLM has begun to ask something of every subclass of this base, and yours lacks it.

That is an attribute which the base only declares and vLLM reads, a method which only raises and which most of vLLM's
own subclasses define, or a method that vLLM calls by its name, as on a worker.
"""

import ast
import re
from collections.abc import Iterator

from mlu_patcher.analysis.changed_words import ChangedWords
from mlu_patcher.analysis.concerns import Concern, Mention, Presence, heading_of, inherited_names, setters_of
from mlu_patcher.analysis.members import vllm_ancestors
from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.analysis.names.symbols import Scope, Symbol
from mlu_patcher.analysis.project_on_release import ProjectOnRelease
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check import wording
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.rule import rule
from mlu_patcher.manifest.names import Target
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.shapes import is_filler

_REMOTE_CALL = re.compile(rb'\bcollective_rpc(?:_async)?\(\s*(?:method=)?"(\w+)"')


@rule("duty-missing", "warning")
def find(upgrade: Upgrade) -> Iterator[Finding]:
    resolver = upgrade.new.resolver
    bases = {base.name for _, _, cls in upgrade.classes for base in resolver.classes.ancestors(cls)[1:]}
    for file, block, cls in upgrade.classes:
        old = upgrade.old_at(file, block.line)
        earlier = old.symbol_of(file, block) if old else None
        if old is None or earlier is None or not vllm_ancestors(old.resolver, earlier):
            continue
        if any(base.is_unknown and not base.name.startswith("torch.") for base in resolver.classes.ancestors(cls)):
            continue  # That base may have anything.
        own_bases = [base for base in resolver.classes.source_ancestors(cls)[1:] if not is_vllm(base.module)]
        through_own_base = {str(one) for base in own_bases for one in vllm_ancestors(resolver, base)}
        for member, why, concern in [*_declared(upgrade, old, cls, earlier), *_called_by_name(upgrade, cls)]:
            is_said_of_its_base = str(Target(member.module, member.path[:-1])) in through_own_base
            is_left_to_subclasses = str(cls) in bases and member.name in upgrade.project.stored
            if not (is_said_of_its_base or is_left_to_subclasses or upgrade.gives_member(member)):
                yield Finding(
                    "duty-missing",
                    f"`{block.path[-1]}` lacks `{member.name}`, {why}",
                    location=file.location(block.line),
                    name=str(member),
                    headline=f"subclasses lack `{member}`, {why}",
                    particular="",
                    related=upgrade.new.release.place("defined at", upgrade.new.follow(member).symbol),
                    concerns=(concern,),
                )


def _declared(
    upgrade: Upgrade, old: ProjectOnRelease, cls: Symbol, earlier: Symbol
) -> Iterator[tuple[Target, str, Concern]]:
    resolver = upgrade.new.resolver
    for base in vllm_ancestors(resolver, cls):
        for name in Scope(base.definition.members).names:
            if old.resolver.classes.mentions(earlier, name):
                continue
            first, *others = setters_of(resolver, cls, name)
            if first.path[:-1] != base.path:
                continue
            member, arrival = wording.target_of(first), Presence(inherited_names(upgrade, cls, name), is_fault=True)
            if all(one.kind == "annotation" for one in [first, *others]):
                is_supplied = _is_a_record(resolver, base) or resolver.classes.mentions(cls, "__getattr__")
                if not is_supplied and _is_read(upgrade, name) and name not in upgrade.project.stored:
                    yield member, f"which `{base.path[-1]}` now declares and vLLM reads", arrival
            elif _only_raises(resolver, first) and _is_read(upgrade, name) and _most_define(upgrade, base, name):
                yield member, f"which vLLM now calls, and which only raises in `{base.path[-1]}`", arrival


def _called_by_name(upgrade: Upgrade, cls: Symbol) -> Iterator[tuple[Target, str, Concern]]:
    resolver, search = upgrade.new.resolver, upgrade.new.release.search
    for name, files in upgrade.once(_new_remote_calls).items():
        if resolver.classes.mentions(cls, name) or resolver.classes.mentions(cls, "__getattr__"):
            continue
        for base in (base for base in vllm_ancestors(resolver, cls) if base.path[-1] == "WorkerBase"):
            if search.overriders(base, name):
                mention = Mention(tuple(files), f'"{name}"', is_fault=True)
                yield Target(base.module, (*base.path, name)), "which vLLM now calls by its name", mention


def _new_remote_calls(upgrade: Upgrade) -> dict[str, list[str]]:
    """The methods of workers, each with the files that call it."""
    assert upgrade.old is not None
    calls: list[dict[str, list[str]]] = [{}, {}]
    for found, search in zip(calls, (upgrade.old.release.search, upgrade.new.release.search), strict=True):
        for file in {*search.files_with("collective_rpc"), *search.files_with("collective_rpc_async")}:
            for name in set(_REMOTE_CALL.findall(search.tree.read(file))):
                found.setdefault(name.decode(), []).append(file)
    return {
        name: sorted(files)
        for name, files in sorted(calls[1].items())
        if name not in calls[0] and not all(file.startswith("benchmarks/") for file in files)
    }


def _is_a_record(resolver: Resolver, cls: Symbol) -> bool:
    """Then its constructor sets what it declares."""
    bases = {syntax.last_name(ancestor.name) for ancestor in resolver.classes.ancestors(cls)}
    return resolver.classes.is_dataclass(cls) or bool(bases & {"BaseModel", "Struct", "tuple", "dict"})


def _is_read(upgrade: Upgrade, name: str) -> bool:
    """Whether new code of vLLM's takes it from some object, and none gives it to one from outside."""
    search, word = upgrade.new.release.search, name.encode()
    read, given = re.compile(rb"\.%s\b(?! = |: )" % word), re.compile(rb"\.(?<!self\.)%s = " % word)
    if not any(read.search(search.tree.read(file)) for file in upgrade.once(ChangedWords).added.files_with(name)):
        return False
    return not any(given.search(search.tree.read(file)) for file in search.files_with(name))


def _only_raises(resolver: Resolver, method: Symbol) -> bool:
    """An abstract one has its own rule."""
    heading = heading_of(resolver, method) if method.kind == "function" else None
    if heading is None or "abstractmethod" in map(syntax.last_name, method.definition.decorators):
        return False
    return [type(node) for node in heading.body if not is_filler(node)] == [ast.Raise]


def _most_define(upgrade: Upgrade, base: Symbol, name: str) -> bool:
    """Else it is for a feature that a subclass may go without."""
    search = upgrade.new.release.search
    return 2 * len(search.overriders(base, name)) >= len(search.catalog.children_of(base.path[-1]))
