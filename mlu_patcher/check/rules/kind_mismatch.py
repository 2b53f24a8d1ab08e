"""A base class has become a function."""

from collections.abc import Iterator

from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check import wording
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.rule import rule


@rule("kind-mismatch", "error")
def find(upgrade: Upgrade) -> Iterator[Finding]:
    for file, block, cls in upgrade.classes:
        old = upgrade.old_at(file, block.line)
        earlier = old.symbol_of(file, block) if old else None
        known = _function_bases(old.resolver, earlier) if old and earlier else []
        for base in [] if known else _function_bases(upgrade.new.resolver, cls):
            message = f"`{wording.short(base)}` is a function, so `{block.path[-1]}` cannot inherit from it"
            yield Finding(
                "kind-mismatch",
                message,
                location=file.location(block.line),
                name=str(base),
                headline=f"`{base}` is a function, not a class",
                related=upgrade.new.release.place("defined at", base),
            )


def _function_bases(resolver: Resolver, cls: Symbol) -> list[Symbol]:
    """A decorator could turn a function into a class."""
    bases = [resolver.reference(cls.module, reference).symbol for reference in cls.definition.bases]
    return [
        base
        for base in bases
        if base and base.kind == "function" and is_vllm(base.module) and not base.definition.decorators
    ]
