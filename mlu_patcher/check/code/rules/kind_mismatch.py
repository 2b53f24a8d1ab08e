"""A base class that has become a function."""

from collections.abc import Iterator

from mlu_patcher.check.code import wording
from mlu_patcher.check.code.comparison import Comparison
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.rule import rule
from mlu_patcher.check.workspace import is_vllm
from mlu_patcher.source.read.resolver import Resolver
from mlu_patcher.source.read.symbols import Symbol


@rule("kind-mismatch", "error")
def find(comparison: Comparison) -> Iterator[Finding]:
    for file, block, cls in comparison.classes:
        then = comparison.earlier(file, block.line)
        earlier = then.symbol_of(file, block) if then else None
        known = _function_bases(then.resolver, earlier) if then and earlier else []
        for base in [] if known else _function_bases(comparison.now.resolver, cls):
            message = f"`{wording.short(base)}` is a function, so `{block.path[-1]}` cannot inherit from it"
            yield Finding(
                "kind-mismatch",
                message,
                location=file.location(block.line),
                name=str(base),
                cause=f"`{base}` is a function, not a class",
                related=comparison.now.workspace.place("defined at", base),
            )


def _function_bases(resolver: Resolver, cls: Symbol) -> list[Symbol]:
    """A decorator could turn a function into a class."""
    bases = [resolver.reference(cls.module, reference).symbol for reference in cls.definition.bases]
    return [
        base
        for base in bases
        if base and base.kind == "function" and is_vllm(base.module) and not base.definition.decorators
    ]
