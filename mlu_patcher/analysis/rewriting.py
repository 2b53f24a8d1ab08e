"""Changing a copy of the plugin's text for its readers. Every line keeps its number, so findings need no mapping."""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

from mlu_patcher.analysis.files.facts import Import, Span
from mlu_patcher.manifest.names import Target
from mlu_patcher.pycode.text import spliced


class Rewrite(NamedTuple):
    span: Span
    text: str  # With as many line breaks as the span has.


def rewritten(text: str, rewrites: Sequence[Rewrite]) -> str:
    """Of rewrites that overlap, the outer one counts."""
    if not rewrites:
        return text
    lines = text.split("\n")
    starts = [0, *accumulate(len(line) + 1 for line in lines)]

    def offset(line: int, column: int) -> int:
        return starts[line - 1] + len(lines[line - 1].encode()[:column].decode(errors="ignore"))

    return spliced(text, [(offset(*span[:2]), offset(*span[2:]), new) for span, new in rewrites], drops_inner=True)


def settled_tests(truths: Iterable[tuple[Span, bool | None]]) -> list[Rewrite]:
    """Each test whose outcome is known becomes 1 or 0, padded so that what follows keeps its column."""
    splices = []
    for span, truth in truths:
        if truth is None:
            continue
        breaks = "\n" * (span[2] - span[0])
        if breaks:
            splices.append(Rewrite(span, f"({truth:d}{breaks}{')'.rjust(span[3])}"))
        else:
            splices.append(Rewrite(span, f"{truth:d}".ljust(span[3] - span[1])))
    return splices


def raising(spans: Iterable[Span]) -> list[Rewrite]:
    """For statements that fail or never run, so that readers take a name's other binding."""
    return [Rewrite(span, "raise ImportError(" + "\n" * (span[2] - span[0]) + ")") for span in spans]


def moved_imports(imports: Sequence[Import], moved_to: Callable[[Import], Target | None]) -> list[Rewrite]:
    """Each statement that imports something which has moved becomes one import for each of its names."""
    splices = []
    for span, group in groupby(imports, lambda one: one.statement):
        moves = [(one, moved_to(one)) for one in group]
        if any(moved for _, moved in moves):
            statements = "; ".join(_statement(one, moved) for one, moved in moves)
            splices.append(Rewrite(span, statements + "; (" + "\n" * (span[2] - span[0]) + ")"))
    return splices


def _statement(imported: Import, moved: Target | None) -> str:
    place = moved or Target(imported.module, imported.path)
    if imported.binds_root:
        return f"import {place.module}"
    if imported.name == "*":
        return f"from {place.module} import *"
    if place.is_module:
        return f"import {place.module} as {imported.alias}"
    return f"from {'.'.join([place.module, *place.path[:-1]])} import {place.name} as {imported.alias}"
