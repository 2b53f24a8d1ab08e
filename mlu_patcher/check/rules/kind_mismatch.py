"""A class that you inherit from or test for has become a function, or an attribute that you set a property.

It is a warning if the code of a class that you inherit from has gone to a new name, and other code has the old one.
"""

from collections.abc import Iterator

from mlu_patcher.analysis.concerns import Code, Kind, names_of
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.moves import code_went_to
from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.analysis.project_on_release import ProjectOnRelease
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check import wording
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.rule import rule
from mlu_patcher.check.ty import findings
from mlu_patcher.manifest.errors import Location


@rule("kind-mismatch", "error", raises="TypeError")
def find(upgrade: Upgrade) -> Iterator[Finding]:
    for file, block, cls in upgrade.classes:
        old = upgrade.old_at(file, block.line)
        earlier = old.symbol_of(file, block) if old else None
        known = _function_bases(old.resolver, earlier) if old and earlier else []
        for base in [] if known else _function_bases(upgrade.new.resolver, cls):
            yield _finding(upgrade, base, f"`{block.path[-1]}` cannot inherit from it", file.location(block.line))
        yield from _renamed_bases(upgrade, cls, file.location(block.line))
    yield from upgrade.once(type_tests)
    yield from findings.with_code("kind-mismatch", upgrade)


def _renamed_bases(upgrade: Upgrade, cls: Symbol, where: Location) -> Iterator[Finding]:
    for reference in cls.definition.bases:
        base = upgrade.new.resolver.reference(cls.module, reference).symbol
        if upgrade.old is None or base is None or base.kind != "class" or not is_vllm(base.module):
            continue
        name, old, new = wording.target_of(base), upgrade.old.release.upstream, upgrade.new.release.upstream
        if renamed := code_went_to(name, name, old, new):
            yield Finding(
                "kind-mismatch",
                f"the code of `{name}` is now in `{renamed}`, and the old name is another class's",
                f"inherit from `{renamed.name}` to keep what your class had",
                suggestions=(str(renamed),),
                location=where,
                name=str(name),
                concerns=(Code(names_of(upgrade, base)),),
                own_severity="warning",
            )


def type_tests(upgrade: Upgrade) -> list[Finding]:
    found = []
    for file in upgrade.project.checked:
        for line, column, chain, scope, *_ in file.facts.tested_types:
            function, old = _function_at(upgrade.new, file, chain, scope), upgrade.old_at(file, line, column)
            if function and not (old and _function_at(old, file, chain, scope)):
                found.append(_finding(upgrade, function, "a test for it raises TypeError", file.location(line, column)))
    return found


def _finding(upgrade: Upgrade, function: Symbol, effect: str, where: Location) -> Finding:
    return Finding(
        "kind-mismatch",
        f"`{wording.short(function)}` is a function, so {effect}",
        location=where,
        name=str(function),
        headline=f"`{function}` is a function, not a class",
        related=upgrade.new.release.place("defined at", function),
        concerns=(Kind(names_of(upgrade, function)),),
    )


def _function_at(view: ProjectOnRelease, file: PythonFile, chain: str, scope: int) -> Symbol | None:
    symbols = view.lookup(file, chain, scope).symbols
    return symbols[0] if symbols and all(map(_is_a_function, symbols)) else None


def _function_bases(resolver: Resolver, cls: Symbol) -> list[Symbol]:
    bases = (resolver.reference(cls.module, reference).symbol for reference in cls.definition.bases)
    return [base for base in bases if base and _is_a_function(base)]


def _is_a_function(symbol: Symbol) -> bool:
    """A decorator could turn it into a class."""
    return symbol.kind == "function" and is_vllm(symbol.module) and not symbol.definition.decorators
