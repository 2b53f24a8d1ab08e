"""Writing the copies that did not merge with conflict markers, as git does."""

from collections import defaultdict
from pathlib import Path

from mlu_patcher.authoring.merging import with_markers
from mlu_patcher.authoring.python_text import flush_left, shift
from mlu_patcher.authoring.upgrading.outcome import Unmerged, Upgrade
from mlu_patcher.check.code.reading.facts import Block
from mlu_patcher.check.code.reading.scanner import scan
from mlu_patcher.editing.text import indent_of


def write_markers(upgrade: Upgrade) -> None:
    """Only in functions. A class or a file would be marked a second time around those."""
    by_file: dict[Path, list[Unmerged]] = defaultdict(list)
    for unmerged in upgrade.unmerged:
        by_file[unmerged.file].append(unmerged)
    for path, copies in by_file.items():
        text = upgrade.changes.read(path)
        lines, originals = text.split("\n"), {copy.within: copy for copy in copies}
        functions = [
            block for block in scan(text, "").blocks if block.kind == "function" and tuple(block.path) in originals
        ]
        for block in reversed(functions):
            ours = lines[block.first_line - 1 : block.last_line]
            base, theirs = (_in_place_of(block, ours, one) for one in originals[tuple(block.path)].versions)
            marked = with_markers(base, "\n".join(ours) + "\n", theirs)
            lines[block.first_line - 1 : block.last_line] = marked.removesuffix("\n").split("\n")
        upgrade.changes.put(path, "\n".join(lines))


def _in_place_of(block: Block, ours: list[str], original: str) -> str:
    """With the copy's name and indentation."""
    before, _, after = flush_left(original.removesuffix("\n").split("\n")).partition("def ")
    return shift(f"{before}def {block.path[-1]}({after.partition('(')[2]}", "", indent_of(ours[0]))
