"""Following `from module import name` by the importers' code, for values whose identity proves nothing."""

import sys
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from mlu_patcher.runtime.objects.modules import (
    LIBRARIES,
    Variables,
    from_imports,
    may_import_from,
    scopes_of,
    top_package_of,
    top_package_of_scope,
)
from mlu_patcher.runtime.objects.places import MISSING, Address, is_module


class Rebinding(NamedTuple):
    """A module's variable has changed from `old` to `new`. Either can be MISSING."""

    scope: Variables
    name: str
    old: Any
    new: Any
    exempt: set[Address]
    is_fresh: bool  # The module has only just ended, so none but those that it imported can have a copy.


def follow_imports(rebindings: Sequence[Rebinding]) -> None:
    stars = _StarImporters(rebindings)
    changes = []
    for rebinding in rebindings:
        if rebinding.old is not MISSING and rebinding.new is not MISSING:
            changes.append(rebinding)
        elif not rebinding.is_fresh:
            stars.follow(rebinding)
    if changes:
        importers = _Importers(changes)
        for change in changes:
            importers.follow(change)


class _Importers:
    """The `from` imports of the modules that may hold one of the old values. Reading code is slow."""

    def __init__(self, changes: Sequence[Rebinding]) -> None:
        self._aliases: dict[tuple[str, str], list[tuple[Variables, str]]] = defaultdict(list)
        self._unreadable: list[Variables] = []
        for scope in _possible_importers(changes):
            imports = from_imports(scope)
            if imports is None:
                self._unreadable.append(scope)
            for origin, name, alias in imports or ():
                self._aliases[origin, name].append((scope, alias))

    def follow(self, change: Rebinding) -> None:
        sources = deque([(str(change.scope.get("__name__")), change.name)])
        while sources:
            for scope, alias in self._copies_of(*sources.popleft()):
                if scope.get(alias, MISSING) is change.old and (id(scope), alias) not in change.exempt:
                    scope[alias] = change.new
                    sources.append((str(scope.get("__name__")), alias))

    def _copies_of(self, module: str, name: str) -> Iterator[tuple[Variables, str]]:
        yield from self._aliases.get((module, name), ())
        yield from ((scope, name) for scope, _ in self._aliases.get((module, "*"), ()))
        # An interactive session keeps no code. There, the same object under the same name counts as imported.
        yield from ((scope, name) for scope in self._unreadable if scope.get("__name__") == "__main__")


def _possible_importers(changes: Sequence[Rebinding]) -> Iterator[Variables]:
    changed_modules = {str(change.scope.get("__name__")) for change in changes}
    packages = set(map(top_package_of, changed_modules))
    named = {(change.name, id(change.old)) for change in changes}
    values = {value for _, value in named}
    are_fresh = all(change.is_fresh for change in changes)
    for scope in scopes_of(_imported_by(changed_modules) if are_fresh else list(sys.modules)):
        if values.isdisjoint(map(id, scope.values())):
            continue
        # Nearly every installed module holds None or 1 somewhere, and few of them import from the package.
        top_package = top_package_of_scope(scope)
        is_near = top_package in packages or not _is_installed(scope)
        if _holds(scope, named, values if is_near else set()) or (
            top_package not in LIBRARIES and _holds(scope, named, values) and may_import_from(scope, packages)
        ):
            yield scope


def _imported_by(changed_modules: set[str]) -> list[str]:
    """The names of these modules and of those that they have imported.

    A module keeps its place until its import ends, so those after it are the ones that it has imported.
    """
    modules = list(sys.modules)
    return modules[min(modules.index(module) if module in sys.modules else 0 for module in changed_modules) :]


def _holds(scope: Variables, named: set[tuple[str, int]], under_any_name: set[int]) -> bool:
    for name, value in list(scope.items()):
        if (name, id(value)) in named or (id(value) in under_any_name and not str(name).startswith("__")):
            return True
    return False


def _is_installed(scope: Variables) -> bool:
    return str(scope.get("__file__")).startswith((sys.prefix, sys.base_prefix))


class _StarImporters:
    """Gives an added name to those who ran `from module import *` before, or takes it back from them."""

    def __init__(self, rebindings: Sequence[Rebinding]) -> None:
        self._by_source: dict[int, list[Variables]] = {}
        self._added = {rebinding.name for rebinding in rebindings if rebinding.old is MISSING}

    def follow(self, change: Rebinding) -> None:
        sources = deque([change.scope])
        while sources:
            source = sources.popleft()
            if not _exports(source, change.name):
                continue
            for scope in self._importers_of(source):
                if scope.get(change.name, MISSING) is not change.old:
                    continue
                if change.new is MISSING:
                    del scope[change.name]
                else:
                    scope[change.name] = change.new
                sources.append(scope)

    def _importers_of(self, source: Variables) -> list[Variables]:
        if id(source) not in self._by_source:
            # Any such import has copied the module's oldest names, which is quicker to ask for than code.
            own = (name for name, value in list(source.items()) if name not in self._added and not is_module(value))
            oldest = set(islice((name for name in own if _exports(source, name)), 5))
            candidates = scopes_of([name for name in list(sys.modules) if top_package_of(name) not in LIBRARIES])
            star = (source["__name__"], "*", "*")
            self._by_source[id(source)] = [
                scope for scope in candidates if oldest <= scope.keys() and star in (from_imports(scope) or ())
            ]
        return self._by_source[id(source)]


def _exports(scope: Variables, name: str) -> bool:
    return name in scope["__all__"] if "__all__" in scope else not name.startswith("_")
