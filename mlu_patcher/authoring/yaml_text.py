"""Editing a manifest in its text, so that comments and layout survive."""

import re
from collections.abc import Sequence
from pathlib import Path

from mlu_patcher.authoring.yaml_writing import Entry, block_of, inline, lines_of, ordered
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest import document
from mlu_patcher.manifest.document import Node
from mlu_patcher.manifest.problems import Location


class ManifestText:
    """Parsed again after each edit, so that positions are always current."""

    def __init__(self, text: str, path: Path) -> None:
        self.text, self.path = text if text.endswith("\n") else text + "\n", path

    def set_in_file(self, key: str, value: str) -> None:
        self._set(self._root(), key, value)

    def set_in_patch(self, index: int, key: str, value: str) -> None:
        self._set(self._patches().items[index], key, value)

    def insert_after(self, index: int, entry: Entry) -> None:
        """Add a patch after the one at `index`, indented and spaced as the others are."""
        patches = self._patches()
        item = patches.items[index]
        if patches.flow:
            end = self._offset(*item.end)
            self._splice(end, end, ", " + inline(ordered(entry)))
            return
        lines = self.text.split("\n")
        dash = next(n for n in range(item.start.line - 1, -1, -1) if lines[n].lstrip().startswith("-"))
        indent = lines[dash].index("-")
        block = block_of(entry, " " * indent + "- ")
        is_spaced = len(patches.items) == 1 or "" in lines[patches.start.line : patches.end[0] - 2]
        if is_spaced:
            block = "\n" + block
        start = self._offset(_last_line_of_item(lines, dash, indent) + 1, 1)
        self._splice(start, start, block)

    def exchange_in_patch(self, index: int, key: str, entry: Entry, comments: Sequence[str]) -> None:
        """Put other keys in the place of one. A key that the patch has through an anchor stays."""
        mapping = self._patches().items[index]
        if (found := self._span_of(key, mapping)) is None:
            return
        start, end, margin = found
        if mapping.flow:
            self._splice(start, end, "".join(comment + margin for comment in comments) + inline(ordered(entry))[1:-1])
        else:
            line_end = self.text.index("\n", end)  # A comment there must not end up inside the code.
            lines = [*filter(None, [self.text[end:line_end].strip()]), *comments, *lines_of(entry)]
            self._splice(start, line_end, re.sub(r"\n(?=[^\n])", margin, "\n".join(lines)))

    def append(self, entry: Entry) -> None:
        """Add a patch at the end. An empty `patches` becomes a block list."""
        key, patches = self._root().entries["patches"]
        if patches.items:
            self.insert_after(len(patches.items) - 1, entry)
            return
        self._splice(self._offset(*key.end), self._offset(*patches.end), ":")
        start = self._offset(key.start.line + 1, 1)
        self._splice(start, start, block_of(entry, " " * key.start.column + " - "))

    def _set(self, mapping: Node, key: str, value: str) -> None:
        own = self._own_entries(mapping)
        if key in own:
            self._replace_value(*own[key], value)
        elif mapping.flow:
            end = self._offset(*mapping.end) - 1
            separator = " " if self.text[:end].rstrip().endswith(",") else " , "
            self._splice(end, end, f"{separator}{key}: {inline(value)}")
        else:
            self._add_line(mapping, own, f"{key}: {inline(value)}")

    def _span_of(self, key: str, mapping: Node) -> tuple[int, int, str] | None:
        """Where a key and its value start and end, and what starts a new line beneath the key."""
        name, value = self._own_entries(mapping).get(key, (None, None))
        if name is None or value is None or not self._is_own(value, mapping):
            return None
        return self._offset(*name.start[1:]), self._offset(*value.end), "\n" + " " * (name.start.column - 1)

    def _own_entries(self, mapping: Node) -> dict[str, tuple[Node, Node]]:
        """Keys merged in with `<<` are written elsewhere, and belong to other entries too."""
        return {name: pair for name, pair in mapping.entries.items() if self._is_own(pair[0], mapping)}

    @staticmethod
    def _is_own(node: Node, mapping: Node) -> bool:
        return mapping.start[1:] <= node.start[1:] < mapping.end

    def _replace_value(self, key: Node, old: Node, value: str) -> None:
        """An anchor on the value stays. An alias is replaced itself, since its node lies at the anchor."""
        after_colon = self.text.index(":", self._offset(*key.end)) + 1
        written = re.match(r"[ \t]*(?P<anchor>&\S+[ \t]+)?(?P<alias>\*[^\s,}]+)?", self.text[after_colon:])
        assert written is not None
        end = after_colon + written.end() if written["alias"] else max(after_colon, self._offset(*old.end))
        self._splice(after_colon, end, f" {written['anchor'] or ''}{inline(value)}")

    def _add_line(self, mapping: Node, own: dict[str, tuple[Node, Node]], line: str) -> None:
        """Under the first key that takes one line, or else before the first key."""
        if not own:
            raise PatchError(f"{mapping.start} has no keys of its own to edit")
        short = (name for name, node in own.values() if node.start.line == node.end[0] <= name.start.line)
        anchor = next(short, None)
        if anchor:
            start = self._offset(anchor.start.line + 1, 1)
            self._splice(start, start, f"{' ' * (anchor.start.column - 1)}{line}\n")
        else:
            first: Location = next(iter(own.values()))[0].start
            start = self._offset(first.line, first.column)
            self._splice(start, start, f"{line}\n{' ' * (first.column - 1)}")

    def _root(self) -> Node:
        root = document.parse(self.text, self.path, [])
        assert root is not None
        return root

    def _patches(self) -> Node:
        return self._root().entries["patches"][1]

    def _offset(self, line: int, column: int) -> int:
        return sum(map(len, self.text.splitlines(keepends=True)[: line - 1])) + column - 1

    def _splice(self, start: int, end: int, text: str) -> None:
        self.text = self.text[:start] + text + self.text[end:]


def _last_line_of_item(lines: list[str], dash: int, indent: int) -> int:
    """The number, from 1, of the last line that is indented beyond the dash in `lines[dash]`."""
    last = dash + 1
    for index in range(dash + 1, len(lines)):
        line = lines[index]
        if line[: indent + 1].strip():
            if not line.lstrip().startswith("#"):
                break
        elif line.strip():
            last = index + 1
    return last
