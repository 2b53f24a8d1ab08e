"""The changes to a manifest's text that each edit takes. `yaml_text` makes them, and checks what they did."""

import re
from collections.abc import Iterator, Sequence

import yaml

from mlu_patcher.authoring.yaml_layout import Layout, Part
from mlu_patcher.authoring.yaml_meaning import Meaning, meaning_of
from mlu_patcher.authoring.yaml_writing import Entry, block_of, inline, lines_of, ordered
from mlu_patcher.editing.text import Splice


def set_keys(layout: Layout, mapping: Part, values: dict[str, Meaning], *, in_flow: bool) -> Iterator[Splice]:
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


def _replace_value(layout: Layout, key: Part, old: Part, written: str) -> Iterator[Splice]:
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


def _add_pairs(layout: Layout, mapping: Part, pairs: list[str]) -> Splice:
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


def exchange(layout: Layout, mapping: Part, key: str, entry: Entry, comments: Sequence[str]) -> Iterator[Splice]:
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


def insert_after(layout: Layout, patches: Part, index: int, entry: Entry) -> Iterator[Splice]:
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


def first_entry(layout: Layout, key: Part, empty: Part, entry: Entry) -> Iterator[Splice]:
    """An empty `patches` becomes a block list, unless it is in braces or takes several lines."""
    end = layout.end_of_line(key.end)
    if layout.root.flow or empty.end > end:
        yield from _replace_value(layout, key, empty, inline([ordered(entry)]))
        return
    yield Splice(key.end, empty.end, ":")
    block = block_of(entry, " " * layout.column(key.start) + "  - ")
    yield Splice(end, min(end + 1, len(layout.text)), "\n" + block)


def _end_of_item(layout: Layout, item: Part) -> int:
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


def _is_spaced(layout: Layout, patches: Part) -> bool:
    if len(patches.children) == 1:
        return True
    first, second = patches.children[:2]
    return "\n\n" in layout.text[first.end : second.start]


def _keeps_blank_lines(layout: Layout, part: Part) -> bool:
    return part.is_block_text and "+" in _header(layout, part)


def _header(layout: Layout, block_text: Part) -> str:
    """As in `|2+`."""
    start = layout.content_start(block_text)
    return re.split(r"[\s#]", layout.text[start : layout.end_of_line(start)])[0]


def _expand_aliases(layout: Layout, doomed: Part, keeping: Part | None = None) -> Iterator[Splice]:
    """Write out each alias whose anchor is about to go."""
    anchored = {part for part in doomed.walk() if part.anchor and part is not keeping}
    for part in layout.root.walk() if anchored else ():
        if part.source in anchored and part.start >= doomed.end:
            yield Splice(part.start, part.end, inline(meaning_of(part), nested=True))
