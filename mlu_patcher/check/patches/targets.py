"""Findings about the target alone: whether it is there, where it went, and who else has a say in it."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from mlu_patcher.analysis.code import code_lines, same_code
from mlu_patcher.analysis.moves import Move, find_move, find_moves
from mlu_patcher.analysis.names.entries import canonical_key
from mlu_patcher.analysis.names.symbols import Answer, Scope, Symbol, missing, unresolved
from mlu_patcher.analysis.release import Release
from mlu_patcher.check.findings import Finding, listed
from mlu_patcher.manifest.names import Target, guess_colon, mangle, parse_target
from mlu_patcher.manifest.patch import Patch, owner_paths
from mlu_patcher.manifest.relations import Relations, TargetKey


def owner_of(target: Target, release: Release) -> Answer:
    """The module, class or table that holds the target."""
    return release.resolver.resolve(target.module, target.path if target.key is not None else target.path[:-1])


def target_key(patch: Patch, release: Release) -> Hashable:
    """The same for every name of one target."""
    target = patch.target
    if target.is_module or (patch.action.edits_source and target.module in release.resolver.served):
        return target.module
    symbol, owner = release.target(target, patch).symbol, owner_of(target, release).symbol
    if target.key is not None:
        return str(owner or replace(target, key=None)), canonical_key(release.resolver, target.key)
    if owner is None:
        return str((target.module, target.path[:-1])), target.name
    has_copies = owner.kind == "module" and patch.scope == "everywhere"
    if has_copies and symbol and symbol.kind != "value":
        return symbol.module, ".".join(symbol.path)
    return str(owner), mangle(target.name, owner.path[-1] if owner.path else "")


def gone(target: Target, reason: str, release: Release, baseline: Release | None, *, adding: bool = False) -> Finding:
    """For an `add`, it is the owner that is gone."""
    sought = replace(target, path=target.path[:-1]) if adding and target.key is None else target
    moves = find_moves(sought, baseline, release) if sought.path or target.is_module else []
    places = [move.target for move in moves]
    if not places and target.package == "vllm":
        places = release.search.misspellings(sought)
    if not places and target.is_module:
        places = _with_a_colon(target.module, release)
    rest = target.path[len(sought.path) :]
    suggestions = tuple(str(replace(place, path=place.path + rest)) for place in places)
    if moves:
        advice = f"{_how_it_moved(sought, moves[0], release, baseline)} `{suggestions[0]}`"
    elif suggestions:
        advice = f"did you mean `{suggestions[0]}`?"
    else:
        advice = _advice_without_a_move(target, release, baseline)
    holders = (Target(target.module, target.path[:depth]) for depth in range(len(target.path)))
    headline = next((f"there is no `{one}`" for one in holders if release.target(one).state == "missing"), "")
    message = f"`{target}` does not exist: {reason}"
    return Finding("target-missing", message, advice, suggestions=suggestions, headline=headline)


def _with_a_colon(dotted: str, release: Release) -> list[Target]:
    """What a name means if it lacks its colon by mistake."""
    parts = dotted.split(".")
    splits = (Target(".".join(parts[:depth]), tuple(parts[depth:])) for depth in range(len(parts) - 1, 0, -1))
    return [target for target in splits if release.target(target).state == "present"][:1]


def _how_it_moved(name: Target, move: Move, release: Release, baseline: Release | None) -> str:
    if baseline is None or move.evidence != "certain":
        return "it may now be"
    old, new = baseline.target(name).symbol, release.target(move.target).symbol
    if old and new and old.path and same_code(code_lines(baseline.resolver, old), code_lines(release.resolver, new)):
        return "it moved unchanged to"
    return "it is now at"


def _advice_without_a_move(target: Target, release: Release, baseline: Release | None) -> str:
    if target.is_module and baseline is None:
        return f"if this is no module, {guess_colon(target.module)}"
    if len(target.path) > 1 and owner_of(target, release).state == "missing":
        owner = find_move(Target(target.module, target.path[:1]), baseline, release)
        if owner and owner.target.name == target.path[0]:
            return f"the class is now `{owner.target}`, without this member"
    return "remove the patch, or narrow its `vllm` guard"


def has_left_its_class(target: Target, release: Release, baseline: Release) -> bool:
    """vLLM defined this member then and does not now. A base in torch is no reason to think that it is still there."""
    if target.key is not None or target.package != "vllm":
        return False
    old, new = (owner_of(target, one).symbol for one in (baseline, release))
    if not (old and new and old.kind == new.kind == "class"):
        return False
    name = mangle(target.name, old.path[-1])
    return baseline.resolver.classes.mentions(old, name) and not release.resolver.classes.mentions(new, name)


def in_source(target: Target, release: Release) -> Answer:
    """As `Workspace.target`, but a field that only instances have is there too: it can be shown and edited."""
    answer = release.target(target)
    owner = owner_of(target, release).symbol if answer.state == "missing" and len(target.path) > 1 else None
    if owner and owner.kind == "class" and target.key is None:
        for field in Scope(owner.definition.members).get(target.name):
            return Answer("present", (owner._replace(path=(*owner.path, target.name), definition=field),))
    return answer


def already_there(patch: Patch, answer: Answer, release: Release) -> Finding:
    advice = "the patch may be obsolete: remove it, narrow its guard, or use `action: replace`"
    related = release.place("target", answer.symbol)
    return Finding("target-exists", f"`{patch.target}` already exists", advice, related=related)


def is_unbound_submodule(target: Target, symbol: Symbol | None, release: Release) -> bool:
    """A package has its submodule as an attribute only once someone has imported that."""
    owner = owner_of(target, release).symbol
    if not (symbol and owner) or symbol.kind != "module" or symbol.module != f"{owner.module}.{target.name}":
        return False
    scope = release.resolver.scope(owner.module)
    return scope is not None and target.name not in scope.names and target.name not in scope.lazy


def re_export(patch: Patch, release: Release) -> Iterator[Finding]:
    target = patch.target
    root = release.resolver.resolve(target.module, target.path[:1])
    is_own_binding = len(target.path) == 1 and target.key is None and patch.scope == "module"
    if len(root.symbols) != 1 or is_own_binding:
        return
    symbol = root.symbols[0]
    path = (*symbol.path, *target.path[1:])
    is_in_package = symbol.module.partition(".")[0] == target.package
    if path and is_in_package and symbol.module != target.module:
        defining = replace(target, module=symbol.module, path=path)
        message = f"`{target.path[0]}` is defined in `{symbol.module}`, and the patch waits for `{target.module}`"
        yield Finding("re-exported", message, f"`{defining}` is the safer target", suggestions=(str(defining),))


def overriders(patch: Patch, release: Release, baseline: Release | None) -> Iterator[Finding]:
    """A note for the subclasses that always had their own, and a warning for those that are new to it."""
    found = _overriding(patch.target, release)
    always = found
    if found and baseline and baseline.target(patch.target).state == "present":
        before = _overriding(patch.target, baseline)
        always = [name for name in found if any(_is_same(old, baseline, name, release) for old in before)]
    advice = "the patch reaches a subclass only through `super()`"
    if baseline and (new := [name for name in found if name not in always]):
        message = f"since vLLM {baseline.label}, `{patch.target.name}` is also overridden in {_classes(new)}"
        yield Finding("overridden", message, advice, suggestions=tuple(new), own_severity="warning")
    if always:
        message = f"`{patch.target.name}` is overridden in {_classes(always)}"
        yield Finding("overridden", message, advice, suggestions=tuple(always))


def _overriding(target: Target, release: Release) -> list[str]:
    owner = owner_of(target, release).symbol
    is_private = mangle(target.name, "C") != target.name
    if target.package != "vllm" or target.key is not None or is_private or not owner or owner.kind != "class":
        return []
    return release.search.overriders(owner, target.name)


def _is_same(old: str, baseline: Release, new: str, release: Release) -> bool:
    """Whether two overrides are one. Its class has moved only if each release lacks it at the other's place."""
    if old == new or _class_of(old) != _class_of(new):
        return old == new
    was, now = (name.rpartition(".")[0] for name in (old, new))
    left, arrived = release.target(parse_target(was)).symbol, baseline.target(parse_target(now)).symbol
    return (left is None or str(left) == now) and (arrived is None or str(arrived) == was)


def _class_of(method: str) -> str:
    return method.partition(":")[2].rpartition(".")[0]


def _classes(methods: list[str]) -> str:
    return listed(map(_class_of, methods))


class TargetPresence:
    def __init__(self, release: Release, relations: Relations, key: TargetKey, adders: Sequence[Patch]) -> None:
        self._release, self._relations, self._key = release, relations, key
        self._adders: dict[str, list[Patch]] = defaultdict(list)  # By the name that they add.
        for patch in adders:
            self._adders[patch.target.name].append(patch)

    def findings(self, patch: Patch, answer: Answer, baseline: Release | None, *, explain: bool) -> Iterator[Finding]:
        """`explain` also looks for where a missing target went, which is slow."""
        target, release = patch.target, self._release
        if answer.state == "missing" and self._is_owner_added(patch):
            answer = unresolved("what holds it is added by another patch")
        elif answer.state == "unresolved" and baseline and has_left_its_class(target, release, baseline):
            answer = missing(f"`{target.path[-2]}` no longer defines `{target.name}`")
        if answer.state == "unresolved":
            advice = "`mlu-patcher status` tells, where vLLM is installed; `ignore: [unresolved]` accepts that"
            yield Finding("unresolved", f"cannot tell whether `{target}` exists: {answer.reason}", advice)
        elif is_unbound_submodule(target, answer.symbol, release):
            message = f"`{target}` names the module `{answer.symbol}`, which is no variable of `{target.module}`"
            yield Finding("target-missing", message, f"patch the names in it, as in `{answer.symbol}:name`")
        elif (code := self._problem(patch, answer)) == "target-exists":
            yield already_there(patch, answer, release)
        elif code and explain:
            yield gone(target, answer.reason, release, baseline, adding=patch.action.creates_target)
        elif code:
            yield Finding(code, answer.reason)
        elif answer.state == "present" and answer.reason:
            yield Finding("unresolved", f"cannot tell what `{target}` is: {answer.reason}")

    def _problem(self, patch: Patch, answer: Answer) -> str | None:
        target = patch.target
        if answer.state == "missing":
            is_table_unusable = target.key is not None and not answer.lacks_only_key
            if is_table_unusable or owner_of(target, self._release).state == "missing":
                return "target-missing"
        is_added = any(self._key(other) == self._key(patch) for other in self._adding_before(patch, target.name))
        return self._relations.presence_problem(patch, exists=answer.state == "present", added=is_added)

    def _is_owner_added(self, patch: Patch) -> bool:
        owners = [replace(patch.target, path=path, key=None) for path in owner_paths(patch.target)]
        return any(other.target == owner for owner in owners for other in self._adding_before(patch, owner.name))

    def _adding_before(self, patch: Patch, name: str) -> list[Patch]:
        order = self._relations.order
        return [other for other in self._adders.get(name, ()) if order[other] < order[patch]]
