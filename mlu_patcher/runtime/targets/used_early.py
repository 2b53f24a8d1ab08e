"""Whether a target's own module has used it already, by the rule in `manifest.early_uses`."""

import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from mlu_patcher.manifest import early_uses, effects
from mlu_patcher.manifest.early_uses import EarlyUse, Uses
from mlu_patcher.manifest.file_facts import fact_about
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.problem import Problem
from mlu_patcher.runtime.hook import imports
from mlu_patcher.runtime.objects.modules import (
    Variables,
    from_imports,
    once_for_each_import,
    scopes_of,
    source_text,
    top_package_of,
)
from mlu_patcher.runtime.objects.places import MISSING, LivePlace, namespace

_MAX_RE_EXPORTS = 16


def as_value(place: LivePlace) -> Iterator[Problem]:
    if definition := _definition(place):
        yield from _problems(*definition, early_uses.first_use_of_value)


def as_function(place: LivePlace) -> Iterator[Problem]:
    if place.in_module:
        yield from _problems(namespace(place.owner), place.name, early_uses.first_call)


def as_constructor(field: LivePlace) -> Iterator[Problem]:
    """Objections for an instance that the module has made already, which keeps the old default."""
    if definition := _definition(field):
        scope, name = definition
        yield from _problems(scope, name.rpartition(".")[0], early_uses.first_call)


def as_table(place: LivePlace, key: object = None) -> Iterator[Problem]:
    """Objections for early uses of a table's contents, also in the module that made it, if that is another."""
    definition = _definition(place)
    for _ in range(_MAX_RE_EXPORTS):
        if definition is None:
            return
        yield from _problems(*definition, partial(early_uses.first_use_of_contents, key=key))
        definition = _imported_from(*definition)


def by_other_modules(patch: Patch, module: object) -> Iterator[Problem]:
    """Objections for the modules that used the old value while the patch waited for other imports to end."""
    target = patch.target
    is_about_contents = target.key is not None or not patch.action.installs
    of_contents = partial(early_uses.first_use_of_contents, key=target.key)
    root = namespace(module).get(target.path[0], MISSING)
    for name in [name for name in list(sys.modules) if top_package_of(name) == target.package]:
        scope = namespace(sys.modules.get(name))
        if sys.modules.get(name) is module or imports.is_watched(name):  # The rest of that one will find the patch.
            continue
        if type(scope) is not dict or target.path[0] not in _source_of(scope):
            continue
        spellings = [(target.module, *target.path)]
        spellings += [(alias, *target.path) for alias, value in list(scope.items()) if value is module]
        for _, imported, alias in from_imports(scope) or ():
            if imported in (target.path[0], "*") and scope.get(alias.replace("*", target.path[0]), MISSING) is root:
                spellings.append((alias.replace("*", target.path[0]), *target.path[1:]))
        first_use = of_contents if is_about_contents else early_uses.first_use_of_value
        for spelling in map(".".join, spellings):
            if use := first_use(_uses_of(spelling, scope), spelling):
                yield effects.used_meanwhile(spelling, _place_of(use, scope))


def _definition(place: LivePlace) -> tuple[Variables, str] | None:
    """The module whose code has the name, and the dotted name that it has there."""
    if place.in_module:
        return namespace(place.owner), place.name
    if place.in_class and place.owner.__module__ in sys.modules:
        return namespace(sys.modules[place.owner.__module__]), f"{place.owner.__qualname__}.{place.name}"
    return None


def _imported_from(scope: Variables, alias: str) -> tuple[Variables, str] | None:
    if any(f"\n{alias}{sign}" in _source_of(scope) for sign in (" =", ":")):  # Decoding its instructions is slow.
        return None
    for statement in from_imports(scope) or ():
        if statement.alias == alias:
            return next(((origin, statement.name) for origin in scopes_of([statement.origin])), None)
    return None


def _problems(scope: Variables, name: str, first_use: Callable[[Uses, str], EarlyUse | None]) -> Iterator[Problem]:
    # A name that only its definition mentions is not used.
    if _source_of(scope).count(name.rpartition(".")[2]) > 1 and (use := first_use(_uses_of(name, scope), name)):
        yield effects.used_early(name, _place_of(use, scope))


def _place_of(use: EarlyUse, scope: Variables) -> str:
    package = str(scope.get("__package__")).replace(".", "/")
    return f"{os.path.join(package, os.path.basename(str(scope.get('__file__'))))}:{use.line}"


def _uses_of(name: str, scope: Variables) -> Uses:
    return {name: [EarlyUse(*fields) for fields in _stored_uses(scope).get(name, ())]}


@once_for_each_import
def _stored_uses(scope: Variables) -> Any:
    return fact_about(_source_of(scope).encode(errors="replace"), early_uses.early_uses_in, scope.get("__file__"))


_source_of = once_for_each_import(source_text)
