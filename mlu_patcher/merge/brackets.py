"""One statement or heading as a tree of its brackets, which is all the syntax that merging inside it needs."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property

_TOKEN = re.compile(
    r"""\#[^\n]* | \\\n
    | \w{0,2}(?: '''(?:\\.|[^\\])*?''' | \"\"\"(?:\\.|[^\\])*?\"\"\" | '(?:\\.|[^\\'\n])*' | "(?:\\.|[^\\"\n])*" )
    | \w+ | -> | [-+*/%&|^@<>=!:]{1,2}= | \*\* | \S""",
    re.VERBOSE | re.DOTALL,
)
_SEPARATORS = ("=", ":", "->")
_LONGEST_EXCERPT = 50
_WIDEST = 120


@dataclass(eq=False)
class Part:
    """A token, or an opening bracket with all that it holds."""

    text: str
    start: int
    end: int
    items: "list[TokenRun]" = field(default_factory=list)

    @cached_property
    def key(self) -> Hashable:
        return self.text.replace("'", '"'), *(item.key for item in self.items)


@dataclass(eq=False)
class TokenRun:
    """Parts that follow one another: all of a statement, or what lies between two commas in a bracket."""

    source: str
    parts: list[Part] = field(default_factory=list)

    @cached_property
    def key(self) -> Hashable:
        return tuple(part.key for part in self.parts)

    @property
    def outline(self) -> list[str]:
        """Without what its brackets hold."""
        return [part.text.replace("'", '"') for part in self.parts]

    @property
    def start(self) -> int:
        return self.parts[0].start

    @property
    def end(self) -> int:
        return self.parts[-1].end

    @property
    def text(self) -> str:
        return self.source[self.start : self.end]

    @property
    def excerpt(self) -> str:
        return excerpt_of(self.text)

    @property
    def keyword(self) -> str:
        """For `name=value`, or for `"name": value`."""
        return self.outline[0] if self.outline[1:2] in (["="], [":"]) else ""

    def segments(self) -> dict[str, "TokenRun"]:
        """Cut before each `=`, `:` and `->`, and named after that. Operators never reach from one into another."""
        label, found = "", {"": TokenRun(self.source)}
        for part in self.parts:
            if part.text in _SEPARATORS:
                label = part.text + "'" * sum(other.startswith(part.text) for other in found)
                found[label] = TokenRun(self.source)
            found[label].parts.append(part)
        return {label: run for label, run in found.items() if run.parts}


def parse(source: str) -> TokenRun:
    whole = current = TokenRun(source)
    open_brackets: list[tuple[Part, TokenRun]] = []
    for token in _TOKEN.finditer(source):
        text = token[0]
        if text[0] in "#\\":
            continue
        if open_brackets and text in (",", ")", "]", "}"):
            bracket = open_brackets[-1][0]
            bracket.items += [current] if current.parts else []
            bracket.end = token.end()
            current = TokenRun(source) if text == "," else open_brackets.pop()[1]
            continue
        current.parts.append(Part(text, *token.span()))
        if text in ("(", "[", "{"):
            open_brackets.append((current.parts[-1], current))
            current = TokenRun(source)
    return whole


def wrapped(source: str, indent: str) -> str:
    """A call or a `def` that has outgrown its line gets one for each item of its longest bracket."""
    bracket = max(parse(source).parts, key=lambda part: part.end - part.start)
    if "\n" in source or len(indent + source) <= _WIDEST or not bracket.items:
        return source
    items = "".join(f"\n{indent}    {item.text}," for item in bracket.items)
    return f"{source[: bracket.start + 1]}{items}\n{indent}{source[bracket.end - 1 :]}"


def comments_in(source: str) -> list[str]:
    return [token.rstrip() for token in _TOKEN.findall(source) if token[0] == "#"]


def words_in(source: str) -> list[str]:
    return [token.replace("'", '"') for token in _TOKEN.findall(source) if token[0] not in "#\\()[]{},."]


def excerpt_of(source: str) -> str:
    line = " ".join(_TOKEN.sub(lambda token: "" if token[0][0] == "#" else token[0], source).split())
    return line if len(line) <= _LONGEST_EXCERPT else line[: _LONGEST_EXCERPT - 3] + "..."
