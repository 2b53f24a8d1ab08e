"""The release that a copy was really taken from, which may be older than the one that its plugin is based on."""

import ast
import difflib
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import Literal

from mlu_patcher.activity import announce
from mlu_patcher.analysis.code import statement_of
from mlu_patcher.analysis.drift import TargetSource, locate
from mlu_patcher.analysis.originals import Copy
from mlu_patcher.analysis.release import Baselines, Release
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.names import Target
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.shapes import is_filler

_MOST_EARLIER_RELEASES = 6


def releases_before(release: Release, baselines: Baselines) -> Iterator[Release]:
    try:
        for source in islice(baselines.releases.before(release.source), _MOST_EARLIER_RELEASES):
            announce(f"Comparing the copies with vLLM {source.label}")
            yield Release(source)
    except PatchError as error:
        baselines.releases.warn(f"copies are not compared with earlier releases, because {error}")


def earlier_levels(
    copies: Iterable[Copy], baseline: Release, earlier: Iterable[Release]
) -> Mapping[int, tuple[Release, Target]]:
    """For the functions that lack a change which the baseline has, by `id`: the release before that, and the name.

    `earlier` is newest first, and is read only as far as some copy may be older still.
    """
    waiting: dict[int, tuple[list[str], TargetSource]] = {}
    for copy in copies:
        symbols = baseline.target(copy.original).symbols
        if copy.block and copy.block.kind == "function" and symbols:
            ours, original = _plain_lines(copy.file.code_of(copy.block)), TargetSource(baseline, copy.original, symbols)
            if _plain_lines(original.lines) != ours:
                waiting[id(copy)] = ours, original
    found, releases = {}, iter(earlier)
    while waiting and (release := next(releases, None)):
        for key, (ours, later) in list(waiting.items()):
            version = locate(later.target, release, later.release)
            side = _side_of(ours, version.lines, later.lines) if version and version.is_certain else "new"
            if version is None or side == "new":
                del waiting[key]
                continue
            waiting[key] = ours, version
            if side == "old":
                found[key] = release, version.target
    return found


def _side_of(ours: list[str], old_lines: list[str], new_lines: list[str]) -> Literal["old", "new", "neither"]:
    """`new` if the copy has any part of the change. `old` if it has none, and has a changed place just as it was."""
    if old_lines == new_lines:
        return "neither"
    old, new = _plain_lines(old_lines), _plain_lines(new_lines)
    is_as_it_was = False
    for operation, start, end, new_start, new_end in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
        if operation == "equal":
            continue
        has_a_new_line = any(line in ours and line not in old for line in new[new_start:new_end])
        if has_a_new_line or _contains(ours, new[new_start - 1 : new_end + 1]):
            return "new"
        is_as_it_was = is_as_it_was or _contains(ours, old[start - 1 : end + 1])
    return "old" if is_as_it_was else "neither"


def _contains(lines: list[str], run: list[str]) -> bool:
    return any(lines[start : start + len(run)] == run for start in range(len(lines)))


def _plain_lines(lines: list[str]) -> list[str]:
    """A line for each statement of a function's body, in one spelling, between two marks for its ends."""
    return _plain_lines_of("\n".join(lines))


@lru_cache(maxsize=1024)  # Most versions of an original are also the next one's.
def _plain_lines_of(text: str) -> list[str]:
    plain = []
    for node in syntax.walk(ast.Module(getattr(statement_of(text.split("\n")), "body", []), [])):
        if isinstance(node, ast.stmt) and not is_filler(node):
            parts = (part for part in ast.iter_child_nodes(node) if not isinstance(part, ast.stmt | ast.excepthandler))
            plain.append(" ".join([type(node).__name__, *map(ast.dump, parts)]))
    return ["start", *plain, "end"]
