"""Where each part of a manifest's text is written, and what it says whatever its layout."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import yaml

from mlu_patcher.manifest.document import LINE_BREAK

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_COMMENT = re.compile("#[^\r\n\x85\u2028\u2029]*")
TEXT = "tag:yaml.org,2002:str"
_AS_WRITTEN = "as-written"
_NULLS = ("", "~", "null", "Null", "NULL")
_EXPONENT = re.compile(r"[-+]?[\d_.]+[eE][-+]?\d+")  # A number to the manifest reader, though not to YAML 1.1.


@dataclass(eq=False)
class YamlPart:
    """A value as it is written. `start` counts its anchor and tag, and `end` no blank line or comment after it."""

    kind: Literal["scalar", "list", "mapping", "alias"]
    start: int
    end: int
    anchor: str | None = None
    tag: str | None = None
    text: str = ""
    style: str = ""  # A scalar's quote, `|` or `>`.
    flow: bool = False
    children: list["YamlPart"] = field(default_factory=list)  # Keys and values take turns.
    written: str = ""  # Its own text, where YAML's reading loses some: a collection, or a bare scalar on several lines.
    source: "YamlPart | None" = None  # What an alias stands for.

    @property
    def pairs(self) -> list[tuple["YamlPart", "YamlPart"]]:
        return list(zip(self.children[::2], self.children[1::2], strict=True))

    @property
    def is_block_text(self) -> bool:
        return self.style in ("|", ">")

    def own(self, key: str) -> "tuple[YamlPart, YamlPart] | None":
        """A key and its value, unless a mapping has it only through `<<`."""
        return next((pair for pair in self.pairs if (pair[0].source or pair[0]).text == key), None)

    def walk(self) -> Iterator["YamlPart"]:
        yield self
        for child in self.children:
            yield from child.walk()


class Token(NamedTuple):
    start: int
    end: int
    kind: type


class Layout:
    """Positions are offsets in the text. Raises YAMLError for text that is no YAML."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._line_starts = [0, *(found.end() for found in LINE_BREAK.finditer(text))]
        self._anchors: dict[str, YamlPart] = {}
        self.tokens = [Token(*self._span(token), type(token)) for token in yaml.scan(text, _LOADER)]
        self._token_starts = [token.start for token in self.tokens]
        events = yaml.parse(text, _LOADER)
        documents = [self._part(event, events) for event in events if isinstance(event, yaml.NodeEvent)]
        self.root = next((part for part in documents if part.kind == "mapping"), YamlPart("mapping", 0, 0))

    def tokens_from(self, position: int) -> Iterator[Token]:
        return (self.tokens[index] for index in range(bisect_left(self._token_starts, position), len(self.tokens)))

    def next_token(self, kind: type, position: int) -> Token | None:
        return next((token for token in self.tokens_from(position) if token.kind is kind), None)

    def dash_of(self, item: YamlPart) -> int:
        before = range(bisect_left(self._token_starts, item.start) - 1, -1, -1)
        return next(self.tokens[index].start for index in before if self.tokens[index].kind is yaml.BlockEntryToken)

    def content_start(self, scalar: YamlPart) -> int:
        """After its anchor and its tag. An empty scalar has no content, which starts where it ends."""
        token = self.next_token(yaml.ScalarToken, scalar.start)
        return token.start if token and token.start < scalar.end else scalar.end

    def start_of_line(self, position: int) -> int:
        return self._line_starts[bisect_right(self._line_starts, position) - 1]

    def end_of_line(self, position: int) -> int:
        """Before the line break."""
        found = LINE_BREAK.search(self.text, position)
        return found.start() if found else len(self.text)

    def column(self, position: int) -> int:
        return position - self.start_of_line(position)

    def comments(self, start: int = 0, end: int | None = None) -> list[str]:
        """Those between two positions, neither of which is inside a scalar."""
        end = len(self.text) if end is None else end
        found, position = [], start
        for token in self.tokens_from(start):
            if token.start >= end:
                break
            if token.kind is yaml.ScalarToken:
                is_block_text = self.text[token.start] in "|>"  # Its first line can hold a comment.
                found += _COMMENT.findall(
                    self.text, position, self.end_of_line(token.start) if is_block_text else token.start
                )
                position = token.end
        found += _COMMENT.findall(self.text, position, end)
        return [comment.rstrip() for comment in found]

    def _part(self, event: Any, events: Iterator[Any]) -> YamlPart:
        start, end = self._span(event)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise yaml.YAMLError(f"no anchor `&{event.anchor}`")
            return YamlPart("alias", start, end, source=self._anchors[event.anchor])
        if isinstance(event, yaml.ScalarEvent):
            part = YamlPart("scalar", start, end, event.anchor, event.tag, event.value, event.style or "")
            if part.is_block_text:
                part.end = start + len(self.text[start:end].rstrip("\n"))
        else:
            kind: Literal["list", "mapping"] = "list" if isinstance(event, yaml.SequenceStartEvent) else "mapping"
            part = YamlPart(kind, start, end, event.anchor, event.tag, flow=bool(event.flow_style))
            while not isinstance(child := next(events), yaml.CollectionEndEvent):
                part.children.append(self._part(child, events))
            part.end = self._span(child)[1] if part.flow else part.children[-1].end
        if part.kind != "scalar" or (not part.style and LINE_BREAK.search(self.text, start, end)):
            part.written = self.text[start : part.end]
        if part.anchor:
            self._anchors[part.anchor] = part
        return part

    def _span(self, marked: Any) -> tuple[int, int]:
        return self._offset(marked.start_mark), self._offset(marked.end_mark)

    def _offset(self, mark: Any) -> int:
        """From line and column, since some builds of libyaml count a mark's index in bytes."""
        if mark.line >= len(self._line_starts):
            return len(self.text)
        return int(self._line_starts[mark.line] + mark.column)


class Scalar(NamedTuple):
    text: str
    tag: str | None = TEXT  # None for a bare word that has a type, such as `1` or `on`.


Meaning = Scalar | list["Meaning"] | dict[Scalar, "Meaning"]
Keys = dict[str, Meaning]
NULL = Scalar("null", None)


class ManifestContents(NamedTuple):
    """A manifest: its own keys but for `patches`, and the keys of each patch."""

    file: Keys
    patches: list[Keys]


def contents_of(root: YamlPart) -> ManifestContents:
    pairs = _pairs_of(root)
    patches = pairs.pop(Scalar("patches"), None)
    items = patches.children if patches and patches.kind == "list" else []
    return ManifestContents(_keys(pairs), [_keys(_pairs_of(item)) for item in items])


def meaning_of(part: YamlPart) -> Meaning:
    """With aliases and merge keys followed."""
    part = part.source or part
    if part.kind == "scalar":
        return _scalar(part)
    if part.kind == "list":
        return [meaning_of(item) for item in part.children]
    return {key: meaning_of(value) for key, value in _pairs_of(part).items()}


def _keys(pairs: dict[Scalar, YamlPart]) -> Keys:
    """As the reader takes them: a key that is empty or null is as good as none, but `value: null` is a value."""
    keys: Keys = {}
    for key, part in pairs.items():
        if key.text == "edits" and part.kind == "list":
            keys[key.text] = list(map(_edit, part.children))
        elif (meaning := meaning_of(part)) != NULL or (key.text == "value" and part.text):
            keys[key.text] = meaning
    return keys


def _edit(edit: YamlPart) -> Meaning:
    """The reader takes code as text, and goes by the layout of what YAML would fold or make a collection of."""
    meaning: dict[Scalar, Meaning] = {}
    for key, code in _pairs_of(edit).items():
        if code.written:
            meaning[key] = Scalar(code.written, _AS_WRITTEN)
        elif code.text or code.style:
            meaning[key] = Scalar(code.text.rstrip("\n"))
    return meaning


def _pairs_of(mapping: YamlPart) -> dict[Scalar, YamlPart]:
    """Its own keys win over those merged with `<<`, and earlier merges over later."""
    mapping = mapping.source or mapping
    own: dict[Scalar, YamlPart] = {}
    merged: dict[Scalar, YamlPart] = {}
    for key, value in mapping.pairs if mapping.kind == "mapping" else ():
        name, value = _scalar(key.source or key), value.source or value
        if name != Scalar("<<", None):
            own[name] = value
            continue
        for source in value.children if value.kind == "list" else [value]:
            merged = {**_pairs_of(source), **merged}
    return {**merged, **own}


def _scalar(part: YamlPart) -> Scalar:
    if part.tag or part.style:
        return Scalar(part.text, TEXT if part.tag in (None, "!") else part.tag)
    return bare(part.text)


@lru_cache(maxsize=4096)
def bare(text: str) -> Scalar:
    """What this means with no quotes around it."""
    if text in _NULLS:
        return NULL
    patterns = [pattern for _, pattern in yaml.SafeLoader.yaml_implicit_resolvers.get(text[0], [])]
    has_type = _EXPONENT.fullmatch(text) or any(pattern.match(text) for pattern in patterns)
    return Scalar(text, None if has_type else TEXT)
