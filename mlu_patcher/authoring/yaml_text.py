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
        patches = self._patches()
        item = patches.items[index]
        if patches.flow:
            end = self._offset(*item.end)
            self._splice(end, end, ", " + _inline(_ordered(entry)))
            return
        lines = self.text.split("\n")
        dash = next(n for n in range(item.start.line - 1, -1, -1) if lines[n].lstrip().startswith("-"))
        indent = lines[dash].index("-")
        end = dash + 1
        for number in range(dash + 1, len(lines)):
            if lines[number][: indent + 1].strip() and not lines[number].lstrip().startswith("#"):
                break
            end = number + 1 if lines[number].strip() and not lines[number][: indent + 1].strip() else end
        is_spaced = len(patches.items) == 1 or "" in lines[patches.start.line : patches.end[0] - 2]
        start = self._offset(end + 1, 1)
        self._splice(start, start, "\n" * is_spaced + _block(entry, " " * indent + "- "))

    def append(self, entry: Entry) -> None:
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

        own = {name: pair for name, pair in mapping.entries.items() if is_inside(pair[0])}
        if key in own:
            name, node = own[key]
            colon = self.text.index(":", self._offset(*name.end)) + 1
            old = re.match(r"[ \t]*(&\S+[ \t]+)?(\*[^\s,}]+)?", self.text[colon:])
            assert old is not None
            end = colon + old.end() if old[2] else max(colon, self._offset(*node.end))
            self._splice(colon, end, f" {old[1] or ''}{_inline(value)}")
        elif mapping.flow:
            end = self._offset(*mapping.end) - 1
            self._splice(end, end, " " + ", " * (self.text[:end].rstrip()[-1] != ",") + f"{key}: {_inline(value)}")
        else:
            self._add_line(mapping, own, f"{key}: {_inline(value)}")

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


def _ordered(entry: Entry) -> dict[str, object]:
    kept = [key for key in entry if entry[key] or key == "value"]
    return {
        key: entry[key] for key in sorted(kept, key=lambda key: _ORDER.index(key) if key in _ORDER else len(_ORDER))
    }


def _block(entry: Entry, dash: str) -> str:
    lines = [f"{key}: {_inline(value)}" for key, value in _ordered(entry).items()]
    return dash + f"\n{' ' * len(dash)}".join(lines) + "\n"


def _inline(value: object, *, nested: bool = False) -> str:
    if isinstance(value, str):
        pattern = r"[A-Za-z_][\w./=>-]*" if nested else r"\.?[A-Za-z_][\w./:\[\]\"=>-]*( [\w./,-]+)*"
        is_plain = re.fullmatch(pattern, value) and value[-1] != ":" and yaml.safe_load(value) == value
        return value if is_plain else json.dumps(value, ensure_ascii=not value.isprintable())
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_inline(k, nested=True)}: {_inline(v, nested=True)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(_inline(item, nested=True) for item in value) + "]"
    return yaml.safe_dump([value], default_flow_style=True, width=math.inf).strip()[1:-1]
