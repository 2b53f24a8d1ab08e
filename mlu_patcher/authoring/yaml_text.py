"""Editing a manifest in its text, so that comments and layout survive."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path

import yaml

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest import document
from mlu_patcher.manifest.document import Node
from mlu_patcher.manifest.problems import Location

Entry = Mapping[str, object]
_ORDER = ("target", "id", "vllm", "based_on", "requires", "env", "when", "action", "replacement", "value")


def new_manifest(entries: list[Entry]) -> str:
    return "patches:\n" + "\n".join(_block(entry, "  - ") for entry in entries)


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
            self._splice(end, end, ", " + _inline(_ordered(entry)))
            return
        lines = self.text.split("\n")
        dash = next(n for n in range(item.start.line - 1, -1, -1) if lines[n].lstrip().startswith("-"))
        indent = lines[dash].index("-")
        block = _block(entry, " " * indent + "- ")
        is_spaced = len(patches.items) == 1 or "" in lines[patches.start.line : patches.end[0] - 2]
        if is_spaced:
            block = "\n" + block
        start = self._offset(_last_line_of_item(lines, dash, indent) + 1, 1)
        self._splice(start, start, block)

    def append(self, entry: Entry) -> None:
        """Add a patch at the end. An empty `patches` becomes a block list."""
        key, patches = self._root().entries["patches"]
        if patches.items:
            self.insert_after(len(patches.items) - 1, entry)
            return
        self._splice(self._offset(*key.end), self._offset(*patches.end), ":")
        start = self._offset(key.start.line + 1, 1)
        self._splice(start, start, _block(entry, " " * key.start.column + " - "))

    def _set(self, mapping: Node, key: str, value: str) -> None:
        def is_inside(node: Node) -> bool:
            return mapping.start[1:] <= node.start[1:] < mapping.end

        # Keys merged in with `<<` are written elsewhere, and belong to other entries too.
        own = {name: pair for name, pair in mapping.entries.items() if is_inside(pair[0])}
        if key in own:
            self._replace_value(*own[key], value)
        elif mapping.flow:
            end = self._offset(*mapping.end) - 1
            separator = " " if self.text[:end].rstrip().endswith(",") else " , "
            self._splice(end, end, f"{separator}{key}: {_inline(value)}")
        else:
            self._add_line(mapping, own, f"{key}: {_inline(value)}")

    def _replace_value(self, key: Node, old: Node, value: str) -> None:
        """An anchor on the value stays. An alias is replaced itself, since its node lies at the anchor."""
        after_colon = self.text.index(":", self._offset(*key.end)) + 1
        written = re.match(r"[ \t]*(?P<anchor>&\S+[ \t]+)?(?P<alias>\*[^\s,}]+)?", self.text[after_colon:])
        assert written is not None
        end = after_colon + written.end() if written["alias"] else max(after_colon, self._offset(*old.end))
        self._splice(after_colon, end, f" {written['anchor'] or ''}{_inline(value)}")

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


def _ordered(entry: Entry) -> dict[str, object]:
    """The keys in their usual order, without the empty ones. An empty `value` is a value."""

    def position(key: str) -> int:
        return _ORDER.index(key) if key in _ORDER else len(_ORDER)

    kept = [key for key in entry if entry[key] or key == "value"]
    return {key: entry[key] for key in sorted(kept, key=position)}


def _block(entry: Entry, dash: str) -> str:
    lines = [f"{key}: {_inline(value)}" for key, value in _ordered(entry).items()]
    return dash + f"\n{' ' * len(dash)}".join(lines) + "\n"


def _inline(value: object, *, nested: bool = False) -> str:
    """A value as YAML on one line. `nested` is for inside brackets, where more characters are syntax."""
    if isinstance(value, str):
        return _inline_text(value, nested=nested)
    if isinstance(value, Mapping):
        pairs = (f"{_inline(key, nested=True)}: {_inline(item, nested=True)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(_inline(item, nested=True) for item in value) + "]"
    return yaml.safe_dump([value], default_flow_style=True, width=math.inf).strip()[1:-1]


def _inline_text(text: str, *, nested: bool) -> str:
    """Without quotes only where YAML is sure to read it back the same."""
    pattern = r"[A-Za-z_][\w./=>-]*" if nested else r"\.?[A-Za-z_][\w./:\[\]\"=>-]*( [\w./,-]+)*"
    if re.fullmatch(pattern, text) and text[-1] != ":" and yaml.safe_load(text) == text:
        return text
    return json.dumps(text, ensure_ascii=not text.isprintable())
