"""Findings about the target alone: whether it is there, where it went, and who else has a say in it."""

from collections.abc import Hashable, Iterator
from dataclasses import replace

from mlu_patcher.check.findings import Finding
from mlu_patcher.check.workspace import Workspace
from mlu_patcher.manifest.names import Target, mangle
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.source.read.code import code_lines, same_code
from mlu_patcher.source.read.entries import canonical_key
from mlu_patcher.source.read.moves import Lead
from mlu_patcher.source.read.symbols import Answer, Symbol

_MOST_NAMED = 5


def owner_of(target: Target, here: Workspace) -> Answer:
    """The module, class or table that holds the target."""
    return here.resolver.resolve(target.module, target.path if target.key is not None else target.path[:-1])


def target_key(patch: Patch, here: Workspace) -> Hashable:
    """The same for every name of one target."""
    target = patch.target
    symbol, owner = here.target(target, patch).symbol, owner_of(target, here).symbol
    if target.key is not None:
        return str(owner or replace(target, key=None)), canonical_key(here.resolver, target.key)
    if owner and owner.kind == "module" and symbol and symbol.kind != "value" and patch.scope == "everywhere":
        return symbol.module, ".".join(symbol.path)
    return str(owner or (target.module, target.path[:-1])), mangle(
        target.name, owner.path[-1] if owner and owner.path else ""
    )


def leads_for(target: Target, here: Workspace, baseline: Workspace | None, *, far: bool = True) -> list[Lead]:
    """`far` also looks for a new name in another module, which takes a search of the text."""
    whole = replace(target, key=None)
    if target.key is not None and here.target(whole).state != "missing":
        return []
    old = baseline.target(whole) if baseline else None
    if baseline is None or old is None or old.symbol is None:
        return here.tracer.trace(target)
    if old.inherited:  # Its code is the base's, which is not where the target went.
        owners = leads_for(replace(whole, path=target.path[:-1]), here, baseline, far=far)
        moved = (lead._replace(target=replace(lead.target, path=(*lead.target.path, target.name))) for lead in owners)
        return [lead for lead in moved if here.target(lead.target).state == "present"]
    return here.tracer.trace(target, "\n".join(code_lines(baseline.resolver, old.symbol)), baseline.tracer, far=far)


def gone(target: Target, reason: str, here: Workspace, baseline: Workspace | None, *, adding: bool = False) -> Finding:
    """For an `add`, it is the owner that is gone."""
    sought = replace(target, path=target.path[:-1]) if adding and target.key is None else target
    leads = leads_for(sought, here, baseline) if sought.path else []
    places = [lead.target for lead in leads] or (here.tracer.misspellings(sought) if target.package == "vllm" else [])
    suggestions = tuple(str(replace(place, path=place.path + target.path[len(sought.path) :])) for place in places)
    advice = "remove the patch, or narrow its `vllm` guard"
    if leads:
        old = baseline.target(sought).symbol if baseline else None
        new = here.target(leads[0].target).symbol
        is_same = (
            baseline and old and new and same_code(code_lines(baseline.resolver, old), code_lines(here.resolver, new))
        )
        how = (
            "it moved unchanged to"
            if is_same
            else "it is now at"
            if leads[0].target.path == sought.path
            else "it may now be"
        )
        advice = f"{how} `{suggestions[0]}`"
    elif suggestions:
        advice = f"did you mean `{suggestions[0]}`?"
    elif len(target.path) > 1 and owner_of(target, here).state == "missing":
        owners = leads_for(Target(target.module, target.path[:1]), here, baseline, far=False)
        advice = next(
            (f"the class is now `{lead.target}`, without this member" for lead in owners[:1] if lead.same_name), advice
        )
    return Finding("target-missing", f"`{target}` does not exist: {reason}", advice, suggestions=suggestions)


def already_there(patch: Patch, answer: Answer, here: Workspace) -> Finding:
    advice = "the patch may be obsolete: remove it, narrow its guard, or use `action: replace`"
    return Finding(
        "target-exists", f"`{patch.target}` already exists", advice, related=here.place("target", answer.symbol)
    )


def re_export(patch: Patch, here: Workspace) -> Iterator[Finding]:
    target = patch.target
    root = here.resolver.resolve(target.module, target.path[:1])
    symbol = root.symbol
    is_own_binding = len(target.path) == 1 and target.key is None and patch.scope == "module"
    if symbol is None or len(root.symbols) > 1 or symbol.module == target.module or is_own_binding:
        return
    if symbol.kind != "module":
        defining = replace(target, module=symbol.module, path=(*symbol.path, *target.path[1:]))
    elif len(target.path) > 1:
        defining = replace(target, module=symbol.module, path=target.path[1:])
    else:
        return
    message = f"`{target.path[0]}` is defined in `{symbol.module}`, and the patch waits for `{target.module}`"
    if symbol.kind != "external":
        yield Finding("re-exported", message, f"`{defining}` is the safer target", suggestions=(str(defining),))


def overriders(patch: Patch, here: Workspace) -> Iterator[Finding]:
    target, owner = patch.target, owner_of(patch.target, here).symbol
    is_private = mangle(target.name, "C") != target.name
    if target.package != "vllm" or target.key is not None or is_private or not owner or owner.kind != "class":
        return
    if found := here.tracer.overriders(owner, target.name):
        names = [f"`{name.partition(':')[2].rpartition('.')[0]}`" for name in found]
        listed = ", ".join(names[:_MOST_NAMED]) + f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
        message = f"`{target.name}` is overridden in {listed}"
        yield Finding(
            "overridden", message, "the patch reaches a subclass only through `super()`", suggestions=tuple(found)
        )


def unreachable(patch: Patch, symbol: Symbol | None, here: Workspace) -> Iterator[Finding]:
    """What the runtime would refuse because setting the name cannot have the whole effect."""
    resolver, owner = here.resolver, owner_of(patch.target, here).symbol
    if owner is None or patch.target.key is not None:
        return
    is_new_hook = patch.action.creates_target and patch.target.name == "__post_init__"
    if is_new_hook and owner.kind == "class" and resolver.classes.is_dataclass(owner):
        message = "the dataclass is made without `__post_init__`, so it never calls one"
        yield Finding("stale-reference", message, "wrap `__init__` instead")
    replaces_class = patch.action.discards_upstream and patch.scope == "everywhere" and owner.kind == "module"
    scope = resolver.scope(symbol.module) if symbol and symbol.kind == "class" and replaces_class else None
    if symbol is None or scope is None:
        return
    new = here.own_code(patch.replacement, patch).symbol if patch.replacement else None
    kept = {a.name for a in resolver.classes.ancestors(new)} if new and new.kind == "class" else set()
    children = [d.name for name in scope.names for d in scope.get(name) if symbol.path[-1] in d.bases]
    if names := ", ".join(f"`{name}`" for name in children if f"{symbol.module}:{name}" not in kept):
        message = f"`{symbol.path[-1]}` is subclassed by {names} in its own module, before any patch can replace it"
        yield Finding("stale-reference", message, "patch its methods instead, or say `scope: module`")
