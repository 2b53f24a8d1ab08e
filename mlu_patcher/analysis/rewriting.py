"""Changing a copy of the plugin's text for its readers. Every line keeps its number, so findings need no mapping."""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from mlu_patcher.analysis.files.facts import Import, Span
from mlu_patcher.manifest.names import Target


class Splice(NamedTuple):
    span: Span
    text: str  # With as many line breaks as the span has.


def spliced(text: str, splices: Sequence[Splice]) -> str:
    """Of splices that overlap, the outer one counts."""
    if not splices:
        return text
    data = text.encode()
    starts = [0, 0]  # Of each line, by its number.
    for line in data.split(b"\n"):
        starts.append(starts[-1] + len(line) + 1)
    extents = [(starts[span[0]] + span[1], starts[span[2]] + span[3], new) for span, new in splices]
    parts, done = [], 0
    for start, end, new in sorted(extents, key=lambda extent: (extent[0], -extent[1])):
        if start >= done:
            parts += [data[done:start], new.encode()]
            done = end
    return b"".join([*parts, data[done:]]).decode()


def settled_tests(truths: Iterable[tuple[Span, bool | None]]) -> list[Splice]:
    """Each test whose outcome is known becomes 1 or 0, padded so that what follows keeps its column."""
    splices = []
    for span, truth in truths:
        if truth is None:
            continue
        breaks = "\n" * (span[2] - span[0])
        if breaks:
            splices.append(Splice(span, f"({truth:d}{breaks}{')'.rjust(span[3])}"))
        else:
            splices.append(Splice(span, f"{truth:d}".ljust(span[3] - span[1])))
    return splices


def raising(spans: Iterable[Span]) -> list[Splice]:
    """For statements that fail or never run, so that readers take a name's other binding."""
    return [Splice(span, "raise ImportError(" + "\n" * (span[2] - span[0]) + ")") for span in spans]


def moved_imports(imports: Sequence[Import], home_of: Callable[[Import], Target | None]) -> list[Splice]:
    """Each statement that imports something which has moved becomes one import for each of its names."""
    splices = []
    for span, group in groupby(imports, lambda one: one.statement):
        homes = [(one, home_of(one)) for one in group]
        if any(home for _, home in homes):
            statements = "; ".join(_statement(one, home) for one, home in homes)
            splices.append(Splice(span, statements + "; (" + "\n" * (span[2] - span[0]) + ")"))
    return splices


def _statement(imported: Import, home: Target | None) -> str:
    place = home or Target(imported.module, imported.path)
    if imported.binds_root:
        return f"import {place.module}"
    if imported.name == "*":
        return f"from {place.module} import *"
    if place.is_module:
        return f"import {place.module} as {imported.alias}"
    return f"from {'.'.join([place.module, *place.path[:-1]])} import {place.name} as {imported.alias}"
