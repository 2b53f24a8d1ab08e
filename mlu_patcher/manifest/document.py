"""A YAML file as a tree of nodes that keep their text and their place, and the value that a node stands for."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import yaml

from mlu_patcher.manifest.decoding import MAX_BYTES
from mlu_patcher.manifest.errors import Location, ManifestError, ManifestProblem, refuse

MAX_DEPTH = 32
MAX_NODES = 100_000

_TOO_DEEP = f"the file is nested more than {MAX_DEPTH} levels deep"
_STANDARD = "tag:yaml.org,2002:"
_TAGS = {None, "!", *(_STANDARD + name for name in ("str", "int", "float", "bool", "null", "seq", "map"))}
LINE_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")
_NEEDS_QUOTES = re.compile(r"^[\s-]*\w+:\s+([>|!*&@`%].*?|[^\s\"'\[{].*?: .*?)\s*(?: #.*)?$")
_LINE_OF_CODE = re.compile(r"^[\s-]*(find|replace|before|after|append):\s+([^\s|>].*)$")
# YAML 1.1 reads 1e-5 as text, which nobody means.
_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")
# The core schema of YAML 1.2, by which editors and most other tools read a scalar with no quotes. All else is text.
_YAML_1_2: dict[str, Callable[[str], object]] = {
    r"|~|null|Null|NULL": lambda _: None,
    r"true|True|TRUE|false|False|FALSE": lambda text: text.lower() == "true",
    r"[-+]?[0-9]+": int,
    r"0o[0-7]+|0x[0-9a-fA-F]+": lambda text: int(text, 0),
    r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?": float,
    r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)": lambda text: float(text.replace(".", "")),
}
_LONGEST_COMPARED = 200  # Python refuses to print an integer of thousands of digits.


@dataclass(eq=False)
class Node:
    """A YAML value. A scalar has `text`, a list has `items`, and a mapping has `entries` of key and value."""

    kind: Literal["scalar", "list", "mapping"]
    start: Location
    end: tuple[int, int]
    text: str = ""
    tag: str | None = None
    plain: bool = False  # A scalar with no quotes and no tag.
    is_block_text: bool = False  # A scalar on the lines below a `|` or `>`.
    folds: bool = False  # A scalar whose lines YAML joins: any on several lines, but for a `|`.
    flow: bool = False  # A collection written in brackets or braces.
    items: list["Node"] = field(default_factory=list)
    entries: dict[str, tuple["Node", "Node"]] = field(default_factory=dict)

    @property
    def is_null(self) -> bool:
        return self.plain and self.text in ("", "~", "null", "Null", "NULL")

    def get(self, key: str) -> "Node | None":
        return self.entries[key][1] if key in self.entries else None


def parse(text: str, path: Path, problems: list[ManifestProblem]) -> Node | None:
    """Return the file's one document. Mistakes that leave the rest readable are added to `problems`."""
    if odd := _UNPRINTABLE.search(text):
        where = Location(path, text.count("\n", 0, odd.start()) + 1)
        fix = "save the file as UTF-8" if odd[0] == "\0" else "remove it"
        refuse(where, f"the control character U+{ord(odd[0]):04X} is not allowed in YAML", fix)
    # Events, because the C composer recurses and crashes on deep nesting.
    events = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    try:
        documents = [node for node in _Composer(events, path, problems).documents() if not node.is_null]
    except yaml.MarkedYAMLError as error:
        raise ManifestError([*problems, *_explain_syntax_error(error, text, path)]) from None
    if len(documents) > 1:
        refuse(documents[1].start, "a second YAML document", "put it in a file of its own")
    return documents[0] if documents else None


class _Composer:
    """Builds nodes from the parser's events, and refuses a file that aliases or nesting make too large."""

    def __init__(self, events: Iterator[Any], path: Path, problems: list[ManifestProblem]) -> None:
        self.events, self.path, self.problems = events, path, problems
        # Each anchored node with its number of nodes, its characters and its height, which every alias adds again.
        self.anchors: dict[str, tuple[Node, int, int, int]] = {}
        self.nodes = self.characters = self.deepest = 0

    def documents(self) -> Iterator[Node]:
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                yield self.compose(event, 0)

    def compose(self, event: Any, depth: int) -> Node:
        """The node that starts with this event, which may be an alias or define an anchor."""
        start = Location(self.path, event.start_mark.line + 1, event.start_mark.column + 1)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                advice = "put quotes around text or code that starts with `*`"
                refuse(start, f"no anchor `&{event.anchor}` ends before this alias", advice)
            node, nodes, characters, height = self.anchors[event.anchor]
            self.add_to_size(start, nodes, characters, depth + height)
            return node
        nodes, characters, outer_deepest = self.nodes, self.characters, self.deepest
        self.deepest = depth
        node = self.build(event, start, depth)
        if event.anchor:
            size = (self.nodes - nodes, self.characters - characters, self.deepest - depth)
            self.anchors[event.anchor] = (node, *size)
        self.deepest = max(self.deepest, outer_deepest)
        return node

    def build(self, event: Any, start: Location, depth: int) -> Node:
        if event.tag not in _TAGS:
            tag = event.tag.replace(_STANDARD, "!!")
            fix = f"put quotes around {tag}" if tag.startswith("!=") else "a manifest holds plain data only"
            self.problems.append(ManifestProblem(start, f"the YAML tag `{tag}` is not allowed", fix))
        end = (event.end_mark.line + 1, event.end_mark.column + 1)
        if isinstance(event, yaml.ScalarEvent):
            self.add_to_size(start, 1, len(event.value), depth)
            tag = event.tag if event.tag in _TAGS else None
            plain = not event.style and not event.tag
            is_block_text, folds = event.style in ("|", ">"), event.style != "|" and start.line < end[0]
            return Node("scalar", start, end, event.value, tag, plain, is_block_text, folds)
        self.add_to_size(start, 1, 0, depth + 1)
        children = []
        while not isinstance(child := next(self.events), yaml.CollectionEndEvent):
            children.append(self.compose(child, depth + 1))
        closing: Any = child.end_mark
        end = (closing.line + 1, closing.column + 1)
        if isinstance(event, yaml.SequenceStartEvent):
            return Node("list", start, end, flow=bool(event.flow_style), items=children)
        return Node("mapping", start, end, flow=bool(event.flow_style), entries=self.pair_up(children))

    def pair_up(self, children: list[Node]) -> dict[str, tuple[Node, Node]]:
        """A mapping's entries. Its own keys win over those merged with `<<`, and earlier merges over later."""
        own: dict[str, tuple[Node, Node]] = {}
        merged: dict[str, tuple[Node, Node]] = {}
        for key, value in zip(children[::2], children[1::2], strict=True):
            if key.kind != "scalar":
                advice = "if this is code, put quotes around it"
                self.problems.append(ManifestProblem(key.start, "a key must be text, not a list or a mapping", advice))
            elif key.plain and key.text == "<<":
                for source in value.items if value.kind == "list" else [value]:
                    if source.kind != "mapping":
                        self.problems.append(ManifestProblem(key.start, "`<<` can only merge mappings"))
                    merged = {**source.entries, **merged}
            elif key.text in own:
                fix = f"keep this one or the one on line {own[key.text][0].start.line}"
                self.problems.append(ManifestProblem(key.start, f"duplicate key `{key.text}`", fix))
            else:
                own[key.text] = (key, value)
        return {**merged, **own}

    def add_to_size(self, where: Location, nodes: int, characters: int, depth: int) -> None:
        """Add to the file's size as it would be with its aliases expanded, and enforce the limits."""
        self.nodes += nodes
        self.characters += characters
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            refuse(where, _TOO_DEEP)
        if self.nodes > MAX_NODES or self.characters > MAX_BYTES:
            limit = f"{MAX_NODES:,} values or 4 MiB of text"
            refuse(where, f"with its aliases expanded, the file is past the limit of {limit}")


def _explain_syntax_error(error: yaml.MarkedYAMLError, text: str, path: Path) -> Iterator[ManifestProblem]:
    """Name the usual causes of a syntax error, which the parser's own words do not."""
    mark = error.problem_mark or error.context_mark
    where = Location(path, mark.line + 1, mark.column + 1) if mark else Location(path)
    lines = text.splitlines()
    line = lines[where.line - 1][:1000] if where.line <= len(lines) else ""
    # The scanner reads ahead and has a depth limit of its own. PyYAML gives that error no type or code.
    if "nesting depth" in str(error.problem):
        yield ManifestProblem(where, _TOO_DEEP)
    elif odd := re.search(r"^[ -]*(\w+:)?[\xa0\u3000]", text, re.MULTILINE):
        where = Location(path, text.count("\n", 0, odd.start()) + 1, len(odd[0]))
        yield ManifestProblem(where, "a no-break or wide space, which YAML reads as text", "type an ordinary space")
    elif "\t" in line[: max(where.column, len(line) - len(line.lstrip()))]:
        yield ManifestProblem(where, "a tab in the indentation", "YAML is indented with spaces")
    elif problem := _code_read_as_syntax(lines[: where.line], path):
        yield problem
    elif value := _NEEDS_QUOTES.match(line):
        where = where._replace(column=value.start(1) + 1)
        yield ManifestProblem(where, "YAML reads part of this value as syntax", f"put quotes around {value[1]}")
    else:
        begun = error.context_mark
        context = f" ({error.context}, from line {begun.line + 1})" if error.context and begun else ""
        yield ManifestProblem(where, f"invalid YAML: {error.problem}{context}")


def _code_read_as_syntax(lines: list[str], path: Path) -> ManifestProblem | None:
    """An edit's code at or just above the error, which is no YAML even on a line by itself."""
    for number, line in list(enumerate(lines, 1))[-2:]:
        if code := _LINE_OF_CODE.match(line[:1000]):
            try:
                list(yaml.parse(f"key: {code[2]}", yaml.SafeLoader))
            except yaml.YAMLError:
                quoted = "'" + code[2].rstrip().replace("'", "''") + "'"
                advice = (
                    f"put quotes around it, as in {quoted}, or write `{code[1]}: |` and the code on the lines below"
                )
                return ManifestProblem(
                    Location(path, number, code.start(2) + 1), "YAML reads part of this code as syntax", advice
                )
    return None


def literal_of(node: Node, problems: list[ManifestProblem]) -> Any:
    if node.kind == "list":
        return [literal_of(item, problems) for item in node.items]
    if node.kind == "mapping":
        return {literal_of(key, problems): literal_of(item, problems) for key, item in node.entries.values()}
    if node.plain and _EXPONENT.fullmatch(node.text):
        return float(node.text)
    loader: Any = yaml.SafeLoader("")
    tag = node.tag or loader.resolve(yaml.ScalarNode, node.text, (node.plain, False))
    try:
        return loader.construct_document(yaml.ScalarNode(tag, node.text))
    except (ValueError, LookupError, yaml.YAMLError):
        kind = tag.rpartition(":")[2]
        problems.append(ManifestProblem(node.start, f"this is not a valid YAML {kind}", "put quotes around text"))
        return None


def ambiguities_in(node: Node) -> Iterator[ManifestProblem]:
    """The scalars of a valid `value`, its keys too, that YAML 1.2 reads otherwise."""
    for child in [*node.items, *(part for pair in node.entries.values() for part in pair)]:
        yield from ambiguities_in(child)
    if not node.plain or len(node.text) > _LONGEST_COMPARED:
        return
    ours, theirs = literal_of(node, []), _in_yaml_1_2(node.text)
    if repr(ours) != repr(theirs):  # Unlike `==`, this tells 1 from 1.0, and finds NaN equal to itself.
        message = f"`{node.text}` is {_described(ours)} here, as in YAML 1.1, and {_described(theirs)} in YAML 1.2"
        spellings = [spelling for spelling in map(_clear_spelling, (ours, theirs)) if spelling]
        yield ManifestProblem(node.start, message, "write " + " or ".join(f"`{spelling}`" for spelling in spellings))


def _in_yaml_1_2(text: str) -> object:
    return next((convert(text) for pattern, convert in _YAML_1_2.items() if re.fullmatch(pattern, text)), text)


def _described(value: object) -> str:
    if isinstance(value, str):
        return "text"
    return _clear_spelling(value) or f"a {type(value).__name__}"


def _clear_spelling(value: object) -> str | None:
    """One that both versions read alike. A date has none."""
    return json.dumps(value) if isinstance(value, str | int | float) else None
