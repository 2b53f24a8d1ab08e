"""Editing a manifest in its text, so that comments and layout survive."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

import yaml

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest import document
from mlu_patcher.manifest.errors import ManifestError, ManifestProblem, short_path
from mlu_patcher.pycode.text import OverlapError, Splice, spliced
from mlu_patcher.writing.file_text import with_lf
from mlu_patcher.writing.yaml_layout import (
    NULL,
    Keys,
    Layout,
    ManifestContents,
    Meaning,
    YamlPart,
    contents_of,
    meaning_of,
)
from mlu_patcher.writing.yaml_writing import Entry, block_of, inline, intended_keys, lines_of, ordered

# Each round settles one more link in a chain of anchors.
_MOST_ROUNDS = 2 * document.MAX_DEPTH


def set_keys(layout: Layout, mapping: YamlPart, values: dict[str, Meaning], *, in_flow: bool) -> Iterator[Splice]:
    """`in_flow` tells that the mapping is in a list that is written in brackets."""
    nested = in_flow or mapping.flow or mapping.kind == "alias"
    added = []
    for key, value in values.items():
        written = inline(value, nested=nested)
        if pair := mapping.own(key):
            yield from _replace_value(layout, *pair, written)
        else:
            added.append(f"{key}: {written}")
    if added:
        yield _add_pairs(layout, mapping, added)


def _replace_value(layout: Layout, key: YamlPart, old: YamlPart, written: str) -> Iterator[Splice]:
    """A scalar keeps its anchor, and its place after any comment."""
    content = layout.content_start(old) if old.kind == "scalar" else old.start
    if old.kind == "alias" or (old.kind == "scalar" and content < old.end and not old.tag):
        yield Splice(content, old.end, "  ".join([written, *layout.comments(content, old.end)]))
        return
    after_key = next(layout.tokens_from(key.end))
    if after_key.kind is not yaml.ValueToken:  # As in `{vllm, id: a}`.
        yield Splice(key.end, key.end, f": {written}")
        return
    start, end = after_key.end, max(after_key.end, old.end)
    margin = "\n" + " " * (layout.column(key.start) + 2)
    comments = "".join(f" {comment}{margin}" for comment in layout.comments(start, end))
    anchor = f" &{old.anchor}" if old.anchor else ""
    yield from _expand_aliases(layout, old, keeping=old)
    yield Splice(start, end, f"{comments}{anchor} {written}")


def _add_pairs(layout: Layout, mapping: YamlPart, pairs: list[str]) -> Splice:
    if mapping.kind == "alias":
        alias = layout.text[mapping.start : mapping.end]
        return Splice(mapping.start, mapping.end, "{" + ", ".join([f"<<: {alias}", *pairs]) + "}")
    if mapping.flow:
        last = mapping.children[-1]
        separator = ", " if last.start < last.end else " , "
        end = max(last.end, mapping.children[-2].end)
        return Splice(end, end, separator + ", ".join(pairs))
    first = layout.next_token(yaml.KeyToken, mapping.start)
    assert first is not None
    margin = "\n" + " " * layout.column(first.start)
    for key, value in mapping.pairs:
        end = layout.end_of_line(key.start)
        if value.kind == "scalar" and value.text and value.end <= end and not value.is_block_text:
            return Splice(end, end, "".join(margin + pair for pair in pairs))
    return Splice(first.start, first.start, "".join(pair + margin for pair in pairs))


def exchange(layout: Layout, mapping: YamlPart, key: str, entry: Entry, comments: Sequence[str]) -> Iterator[Splice]:
    if (pair := mapping.own(key)) is None:
        return
    name, value = pair
    margin = "\n" + " " * layout.column(name.start)
    yield from _expand_aliases(layout, value)
    if mapping.flow:
        above = "".join(comment + margin for comment in [*layout.comments(name.start, value.end), *comments])
        yield Splice(name.start, value.end, above + inline(ordered(entry))[1:-1])
        return
    end = layout.end_of_line(value.end)  # A comment there must not end up inside the code.
    lines = [*layout.comments(name.start, end), *comments, *lines_of(entry)]
    yield Splice(name.start, end, re.sub(r"\n(?=[^\n])", margin, "\n".join(lines)))


def insert_after(layout: Layout, patches: YamlPart, index: int, entry: Entry) -> Iterator[Splice]:
    """Indented and spaced as the other entries are."""
    item = patches.children[index]
    if patches.flow:
        yield Splice(item.end, item.end, ", " + inline(ordered(entry)))
        return
    block = block_of(entry, " " * layout.column(layout.dash_of(item)) + "- ")
    end, last = _end_of_item(layout, item), list(item.walk())[-1]
    if not _keeps_blank_lines(layout, last) and _is_spaced(layout, patches):
        block = "\n" + block
    if end < len(layout.text):
        yield Splice(end + 1, end + 1, block)
        return
    if last.is_block_text and last.end == end and not last.text.endswith("\n"):
        # The file ends inside this text, which would gain the line break that it is about to get.
        start, header = layout.content_start(last), _header(layout, last)
        yield Splice(start, start + len(header), re.sub("[+-]", "", header) + "-")
    yield Splice(end, end, "\n" + block)


def first_entry(layout: Layout, key: YamlPart, empty: YamlPart, entry: Entry) -> Iterator[Splice]:
    """An empty `patches` becomes a block list, unless it is in braces or takes several lines."""
    end = layout.end_of_line(key.end)
    if layout.root.flow or empty.end > end:
        yield from _replace_value(layout, key, empty, inline([ordered(entry)]))
        return
    yield Splice(key.end, empty.end, ":")
    block = block_of(entry, " " * layout.column(key.start) + "  - ")
    yield Splice(end, min(end + 1, len(layout.text)), "\n" + block)


def _end_of_item(layout: Layout, item: YamlPart) -> int:
    """Before the break of its last line. Comments that are indented beyond its dash are its own."""
    indent, last = layout.column(layout.dash_of(item)), list(item.walk())[-1]
    end = position = layout.end_of_line(item.end)
    if _keeps_blank_lines(layout, last):
        while layout.text[end + 1 : end + 2] == "\n":
            end += 1
    while position < len(layout.text):
        start, position = position + 1, layout.end_of_line(position + 1)
        line = layout.text[start:position]
        if line.strip() and not line.lstrip().startswith("#"):
            break
        if line.strip() and not line[: indent + 1].strip():
            end = position
    return end


def _is_spaced(layout: Layout, patches: YamlPart) -> bool:
    if len(patches.children) == 1:
        return True
    first, second = patches.children[:2]
    return "\n\n" in layout.text[first.end : second.start]


def _keeps_blank_lines(layout: Layout, part: YamlPart) -> bool:
    return part.is_block_text and "+" in _header(layout, part)


def _header(layout: Layout, block_text: YamlPart) -> str:
    """As in `|2+`."""
    start = layout.content_start(block_text)
    return re.split(r"[\s#]", layout.text[start : layout.end_of_line(start)])[0]


def _expand_aliases(layout: Layout, doomed: YamlPart, keeping: YamlPart | None = None) -> Iterator[Splice]:
    """Write out each alias whose anchor is about to go."""
    anchored = {part for part in doomed.walk() if part.anchor and part is not keeping}
    for part in layout.root.walk() if anchored else ():
        if part.source in anchored and part.start >= doomed.end:
            yield Splice(part.start, part.end, inline(meaning_of(part), nested=True))


class Uneditable(PatchError):
    """An edit would change more than it is meant to. The text stays as it was."""


class ManifestText:
    """Each edit is read back, and must give exactly the intended meaning with all comments, or it raises Uneditable.

    An entry that would inherit a change through an anchor gets its old value written out.
    """

    def __init__(self, text: str, path: Path) -> None:
        self.path = path
        text = with_lf(text).removeprefix("\ufeff")
        document.parse(text, path, [])  # It explains mistakes, and refuses what is too large to follow.
        self._layout = Layout(text)

    @property
    def text(self) -> str:
        return self._layout.text

    def set_in_file(self, key: str, value: object) -> None:
        """Set a top-level key. None takes its meaning away."""
        goal = self._contents()
        _update(goal.file, key, value)
        self._edit([], goal)

    def set_in_patch(self, index: int, key: str, value: object) -> None:
        """Set a key of one entry. None takes its meaning away."""
        self.set_in_patches({index: {key: value}})

    def set_in_patches(self, values: Mapping[int, Entry]) -> None:
        """Set keys of many entries, by index, for the cost of one edit. What they all change, they go on sharing."""
        goal = self._contents()
        for index, keys in values.items():
            for key, value in keys.items():
                _update(goal.patches[index], key, value)
        self._edit([], goal)

    def insert_after(self, index: int, entry: Entry) -> None:
        """Add a patch after the one at `index`."""
        self.insert_after_each({index: entry})

    def insert_after_each(self, entries: Mapping[int, Entry]) -> None:
        """Add a patch after each of these, whose indexes are all those from before the edit."""
        goal, patches = self._contents(), self._patches(self._layout)[1]
        splices: list[Splice] = []
        for index in sorted(entries, reverse=True):
            splices += insert_after(self._layout, patches, index, entries[index])
            goal.patches.insert(index + 1, intended_keys(entries[index]))
        self._edit(splices, goal)

    def append(self, entry: Entry) -> None:
        """Add a patch at the end."""
        key, patches = self._patches(self._layout)
        if patches.children:
            self.insert_after(len(patches.children) - 1, entry)
            return
        goal = self._contents()
        goal.patches.append(intended_keys(entry))
        self._edit(first_entry(self._layout, key, patches, entry), goal)

    def exchange_in_patches(self, key: str, entries: Mapping[int, tuple[Entry, Sequence[str]]]) -> None:
        """Put other keys and comments in the place of one. Refused if that is inherited, or others would inherit."""
        goal, mappings = self._contents(), self._patches(self._layout)[1].children
        splices: list[Splice] = []
        for index, (entry, comments) in entries.items():
            goal.patches[index].pop(key, None)
            goal.patches[index].update(intended_keys(entry))
            splices += exchange(self._layout, mappings[index], key, entry, comments)
        layout = self._spliced(self._layout, splices)
        if contents_of(layout.root) != goal:
            self._refuse("an entry shares keys with others through an anchor")
        self._accept(layout)

    def _edit(self, splices: Iterable[Splice], goal: ManifestContents) -> None:
        """Make the splices, and then set each key that is not yet as the goal has it."""
        layout = self._spliced(self._layout, splices)
        for _ in range(_MOST_ROUNDS):
            contents = contents_of(layout.root)
            if contents == goal:
                self._accept(layout)
                return
            if len(contents.patches) != len(goal.patches):
                break
            layout = self._spliced(layout, self._corrections(layout, contents, goal))
        self._refuse("the result would not mean what it should")

    def _corrections(self, layout: Layout, contents: ManifestContents, goal: ManifestContents) -> list[Splice]:
        """An entry that takes something from one that is being corrected waits, since it may then be right."""
        patches = self._patches(layout)[1]
        splices: list[Splice] = []
        changing: set[YamlPart] = set()
        if values := _differences(contents.file, goal.file):
            return list(set_keys(layout, layout.root, values, in_flow=False))
        for item, keys, wanted in zip(patches.children, contents.patches, goal.patches, strict=True):
            if not (values := _differences(keys, wanted)):
                continue
            parts = list(item.walk())
            if not any(part.source in changing for part in parts):
                splices += set_keys(layout, item, values, in_flow=patches.flow)
                changing.update(parts)
        return splices

    def _spliced(self, layout: Layout, splices: Iterable[Splice]) -> Layout:
        try:
            text = spliced(layout.text, splices)
            return layout if text == layout.text else Layout(text)
        except (OverlapError, yaml.YAMLError):
            self._refuse("the result would not be valid YAML")

    def _accept(self, layout: Layout) -> None:
        lost = Counter(self._layout.comments()) - Counter(layout.comments())
        if lost:
            self._refuse(f"the comment `{next(iter(lost))}` would be lost")
        if layout is not self._layout and self._problems_in(layout.text) and not self._problems_in(self.text):
            self._refuse("the result would not be a valid manifest")
        self._layout = layout

    def _problems_in(self, text: str) -> list[ManifestProblem]:
        """As the runtime's own reader sees it, which minds a repeated key."""
        problems: list[ManifestProblem] = []
        try:
            document.parse(text, self.path, problems)
        except ManifestError as error:
            return error.problems
        return problems

    def _contents(self) -> ManifestContents:
        return contents_of(self._layout.root)

    def _patches(self, layout: Layout) -> tuple[YamlPart, YamlPart]:
        pair = layout.root.own("patches")
        if pair is None or pair[1].kind == "alias":
            self._refuse("it has no `patches` list of its own")
        return pair

    def _refuse(self, reason: str) -> NoReturn:
        advice = "write it as a plain block list with no anchors, then run again"
        raise Uneditable(f"{short_path(self.path)} cannot be edited as it is laid out: {reason}\n{advice}") from None


def _update(keys: Keys, key: str, value: object) -> None:
    intended = intended_keys({key: value})
    if not intended:
        keys.pop(key, None)
    keys.update(intended)


def _differences(keys: Keys, wanted: Keys) -> dict[str, Meaning]:
    return {key: wanted.get(key, NULL) for key in {**wanted, **keys} if keys.get(key) != wanted.get(key)}
