"""Writing the copies that did not merge with conflict markers, as git does."""

import io
import re
import tempfile
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from mlu_patcher.analysis.code import statements_of
from mlu_patcher.analysis.files.facts import Block
from mlu_patcher.analysis.files.scanner import scan
from mlu_patcher.analysis.import_edits import Binding
from mlu_patcher.check.fix import Fix, UnmergedCopy
from mlu_patcher.errors import PatchError
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.attributes import attribute_uses
from mlu_patcher.pycode.editor import flush_left, shift, with_step_of
from mlu_patcher.pycode.imports import with_imports
from mlu_patcher.pycode.scopes import global_names
from mlu_patcher.pycode.text import indent_of
from mlu_patcher.rebase.result import RebaseResult
from mlu_patcher.releases.git import run_git

_NAME_IN_A_HEADING = re.compile(r"^((?:async\s+)?(?:def|class)\s+)\w+", re.MULTILINE)
_CONFLICT = re.compile(r"^<{7} yours\n(.*?)^={7}\n(.*?)^>{7} upstream\n", re.DOTALL | re.MULTILINE)


class _CopyPlace(NamedTuple):
    """Which definition in a file. A path alone does not say, as a property's getter and setter share one."""

    path: tuple[str, ...]
    same_name_before: int


_Originals = Mapping[_CopyPlace, tuple[str, str]]


def write_markers(result: RebaseResult) -> None:
    by_file: dict[Path, list[Fix]] = defaultdict(list)
    for fix in result.fixes:
        by_file[fix.file].append(fix)
    for path, fixes in by_file.items():
        if originals := _originals(fixes):
            text = result.changes.read(path)
            marked = _marked(_Part.of_file(text), originals)
            if imports := _imports_for(marked, text, fixes):
                marked = _marked(_Part.of_file(with_imports(text, imports)), originals)
            result.changes.put(path, marked if text.endswith("\n") else marked.removesuffix("\n"))


def _imports_for(marked: str, text: str, fixes: Iterable[Fix]) -> list[Binding]:
    """Those that upstream's code needs, inside the markers or outside."""
    gained = Counter(re.findall(r"\w+", marked)) - Counter(re.findall(r"\w+", text))
    new = gained.keys() - set(syntax.bound_names(syntax.parse_shared(text).body))
    unmerged = (fix.details for fix in fixes if isinstance(fix.details, UnmergedCopy))
    wanted = dict.fromkeys(binding for copy in unmerged for binding in copy.imports)
    needed = [(alias, origin) for alias, origin in wanted if alias in new]
    has_types = any(origin.for_types_only for _, origin in needed)
    futures = [one for one in wanted if one[1].module == "__future__" and has_types and "__future__" not in text]
    return [*needed, *futures]


def conflicts_in(text: str, fixes: Iterable[Fix]) -> str:
    """Only the marked parts of a file, for these copies in it."""
    marked = _marked(_Part.of_file(text), originals) if (originals := _originals(fixes)) else ""
    return "".join(re.findall(r"^<{7} .*?^>{7} [^\n]*\n", marked, re.DOTALL | re.MULTILINE))


def _originals(fixes: Iterable[Fix]) -> _Originals:
    unmerged = ((fix.within, fix.details) for fix in fixes if isinstance(fix.details, UnmergedCopy))
    return {_CopyPlace(path, copy.same_name_before): copy.versions for path, copy in unmerged}


class _Part:
    """A file, or a definition in it."""

    def __init__(self, lines: list[str], blocks: Mapping[_CopyPlace, Block], place: _CopyPlace) -> None:
        self._lines, self._blocks, self.place = lines, blocks, place
        self.path, self.block = place.path, blocks.get(place)
        self._start, self._end = (self.block.first_line - 1, self.block.last_line) if self.block else (0, len(lines))

    @classmethod
    def of_file(cls, text: str) -> "_Part":
        blocks: dict[_CopyPlace, Block] = {}
        seen: Counter[tuple[str, ...]] = Counter()
        for block in scan(text, "").blocks:
            path = tuple(block.path)
            blocks[_CopyPlace(path, seen[path])] = block
            seen[path] += 1
        return cls([f"{line}\n" for line in text.removesuffix("\n").split("\n")], blocks, _CopyPlace((), 0))

    @property
    def text(self) -> str:
        return "".join(self._lines[self._start : self._end])

    @property
    def name(self) -> str:
        return self.path[-1]

    @property
    def is_first_of_its_name(self) -> bool:
        """A setter is not, and so counts as a part of its class."""
        return self.place.same_name_before == 0

    def places_inside(self) -> list[_CopyPlace]:
        """With its own."""
        return [place for place, block in self._blocks.items() if self._start < block.line <= self._end]

    def members(self) -> list["_Part"]:
        return [_Part(self._lines, self._blocks, one) for one in self.places_inside() if one.path[:-1] == self.path]

    def gaps(self, members: list["_Part"]) -> list[str]:
        """What stands before the first of these, and after each."""
        starts = [self._start, *(member._end for member in members)]
        ends = [*(member._start for member in members), self._end]
        return ["".join(self._lines[start:end]) for start, end in zip(starts, ends, strict=True)]


def _marked(ours: _Part, originals: _Originals) -> str:
    """A class or a file is marked between its definitions, since each of those is merged or marked by itself."""
    if ours.place not in originals:
        members = ours.members()
        return _joined(ours.gaps(members), members, originals)
    old, new = (_in_place_of(ours, version) for version in originals[ours.place])
    if ours.block and ours.block.kind == "function":
        return _with_markers(old, ours.text, new)
    base, theirs = _as_part(old, ours), _as_part(new, ours)
    upstreams = {member.name for version in (base, theirs) for member in version.members()}
    members = [
        member
        for member in ours.members()
        if (member.name in upstreams and member.is_first_of_its_name) or originals.keys() & member.places_inside()
    ]
    return _joined(_marked_gaps(ours, members, base, theirs), members, originals)


def _joined(gaps: list[str], members: list[_Part], originals: _Originals) -> str:
    return gaps[0] + "".join(_marked(member, originals) + gap for member, gap in zip(members, gaps[1:], strict=True))


def _marked_gaps(ours: _Part, members: list[_Part], base: _Part, theirs: _Part) -> list[str]:
    own = [member.name for member in members]
    dropped = {member.name for member in base.members()}.difference(own)
    old_gaps, new_gaps = (_gaps_by_name(version, own, dropped) for version in (base, theirs))
    gaps = []
    for name, mine in zip(["", *own], ours.gaps(members), strict=True):
        was, new = old_gaps.pop(name, ""), new_gaps.pop(name, "")
        needs_nothing = _filled_lines(new) in (_filled_lines(was), _filled_lines(mine))
        gaps.append(mine if needs_nothing else _with_markers(was, mine, new))
    return gaps


def _filled_lines(text: str) -> list[str]:
    return [line for line in text.split("\n") if line.strip()]


def _gaps_by_name(original: _Part, own: Collection[str], dropped: Collection[str]) -> dict[str, str]:
    """Each under the name of the last definition before it that the copy has too. New definitions stay in the text."""
    members = [
        one for one in original.members() if one.name in dropped or (one.name in own and one.is_first_of_its_name)
    ]
    first, *others = original.gaps(members)
    name, gaps = "", {"": first}
    for member, gap in zip(members, others, strict=True):
        name = member.name if member.name in own else name
        gaps[name] = gaps.get(name, "") + gap
    return gaps


def _as_part(original: str, ours: _Part) -> _Part:
    """A class may have become a mere assignment, which has no members."""
    if ours.block is None:
        return _Part.of_file(original)
    definitions = _Part.of_file(f"if True:\n{original}" if indent_of(original) else original).members()
    return definitions[0] if definitions else _Part.of_file(original)


def _in_place_of(ours: _Part, original: str) -> str:
    """With the copy's name and indentation."""
    if ours.block is None:
        return with_step_of(ours.text, original)
    flush, own = (flush_left(text.removesuffix("\n").split("\n")) for text in (original, ours.text))
    renamed = _NAME_IN_A_HEADING.sub(rf"\g<1>{ours.name}", flush, count=1)
    return shift(with_step_of(own, renamed), "", indent_of(ours.text))


def _with_markers(base: str, ours: str, theirs: str) -> str:
    """As git would write it, if that runs with either side of the conflicts. Else one conflict has all changes."""
    text, conflicted = _merge_file(base, ours, theirs)
    yours, upstreams = _resolved(text, 1), _resolved(text, 2)
    both_run = _runs(yours, ours, theirs) and _runs(upstreams, ours, theirs) and _fits_its_place(yours, ours)
    if text == ours or (conflicted and both_run):
        return text
    text = upstreams if _runs(upstreams, ours, theirs) else theirs
    mine, merged = (deque(io.StringIO(one)) for one in (ours, text))
    before = after = ""
    while mine and merged and mine[0] == merged[0]:
        before += mine.popleft()
        merged.popleft()
    while mine and merged and mine[-1] == merged[-1]:
        after = mine.pop() + after
        merged.pop()
    return "".join([before, "<<<<<<< yours\n", *mine, "=======\n", *merged, ">>>>>>> upstream\n", after])


def _resolved(marked: str, side: int) -> str:
    return _CONFLICT.sub(lambda found: found[side], marked)


def _runs(text: str, ours: str, theirs: str) -> bool:
    """Whether it parses, and sets the variables that it reads. A piece between two definitions may not parse at all."""
    versions = [statements_of(one.split("\n")) for one in (text, ours, theirs)]
    if not all(versions[1:]):
        return True
    merged, own, upstreams = ({name for node in version for name in global_names(node)} for version in versions)
    return bool(versions[0]) and merged <= own | upstreams


def _fits_its_place(text: str, ours: str) -> bool:
    """Whether it is called as before, and needs no new attribute. Those may be inside another conflict."""
    versions = [statements_of(one.split("\n")) for one in (text, ours)]
    needs = [{use.name for use in attribute_uses(one) if use.owner == "self"} for one in versions]
    takes = [[syntax.signature_of(one.args) for one in body if isinstance(one, syntax.Function)] for body in versions]
    return needs[0] <= needs[1] and takes[0] == takes[1]


def _merge_file(base: str, ours: str, theirs: str) -> tuple[str, int]:
    """The merged text, and the number of conflicts in it."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("yours", "base", "upstream")]
        for file, text in zip(files, (ours, base, theirs), strict=True):
            file.write_bytes(text.encode())
        merged = run_git(
            "-C", folder, "-c", "merge.conflictStyle=merge", "merge-file", "--stdout", *(file.name for file in files)
        )
    if merged.returncode not in range(128):
        raise PatchError(f"git merge-file failed: {merged.stderr.decode(errors='replace').strip()}")
    return merged.stdout.decode(), merged.returncode
