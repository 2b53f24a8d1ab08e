"""Code as runs of tokens and brackets, and merging one expression or heading argument by argument."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import cached_property
from itertools import takewhile

from mlu_patcher.merge.planning import Insertion, MergeConflict, Planner
from mlu_patcher.pycode.text import OverlapError, Splice, indent_of, spliced

_TOKEN = re.compile(
    r"""\#[^\n]* | \\\n
    | \w{0,2}(?: '''(?:\\.|[^\\])*?''' | \"\"\"(?:\\.|[^\\])*?\"\"\" | '(?:\\.|[^\\'\n])*' | "(?:\\.|[^\\"\n])*" )
    | \w+ | -> | [-+*/%&|^@<>=!:]{1,2}= | \*\* | \S""",
    re.VERBOSE | re.DOTALL,
)
_SEPARATORS = ("=", ":", "->")
_LONGEST_EXCERPT = 50
_WIDEST = 120
_ANNOTATIONS = (":", "->")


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

    @property
    def only_groups(self) -> bool:
        """Whether it is round brackets around one expression."""
        if self.text != "(" or len(self.items) != 1:
            return False
        item = self.items[0]
        return "," not in _TOKEN.findall(item.source[item.end : self.end]) and not {"for", "yield"} & {*item.outline}


@dataclass(eq=False)
class TokenRun:
    """Parts that follow one another: all of a statement, or what lies between two commas in a bracket."""

    source: str
    parts: list[Part] = field(default_factory=list)

    @cached_property
    def key(self) -> tuple[Hashable, ...]:
        """Brackets around a whole value do not count, since a formatter adds and removes them."""
        *before, last = self.parts or [Part("", 0, 0)]
        if last.only_groups and (not before or before[-1].text in (*_SEPARATORS, "return", "if", "elif", "while")):
            return *(part.key for part in before), *last.items[0].key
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


def words_in(source: str) -> list[str]:
    return [token.replace("'", '"') for token in _TOKEN.findall(source) if token[0] not in "#\\()[]{},."]


def excerpt_of(source: str) -> str:
    line = " ".join(_TOKEN.sub(lambda token: "" if token[0][0] == "#" else token[0], source).split())
    return line if len(line) <= _LONGEST_EXCERPT else line[: _LONGEST_EXCERPT - 3] + "..."


def merged_inline(base: str, ours: str, theirs: str, *, is_signature: bool) -> str:
    merger = _Merger(ours)
    merger.run(*map(parse, (base, ours, theirs)), is_signature=is_signature)
    try:
        return spliced(ours, merger.splices)
    except OverlapError:
        raise MergeConflict(f"two of upstream's changes fall on one place in `{excerpt_of(ours)}`") from None


class _Merger:
    def __init__(self, ours: str) -> None:
        self._text = ours
        self.splices: list[Splice] = []

    def run(self, base: TokenRun, ours: TokenRun, theirs: TokenRun, *, is_signature: bool) -> None:
        """With `is_signature`, it is a `def` or one of its parameters."""
        if theirs.key in (base.key, ours.key):
            return
        old, mine, new = base.segments(), ours.segments(), theirs.segments()
        if old.keys() == mine.keys() == new.keys():
            for label in old:
                self._segment(old[label], mine[label], new[label], label, is_signature=is_signature)
        elif base.key == ours.key and not is_signature:
            self._replace(ours, theirs.text)
        elif is_signature:
            self._signature_segments(old, mine, new)
        else:
            raise _both_changed(base)

    def _signature_segments(
        self, old: dict[str, TokenRun], mine: dict[str, TokenRun], new: dict[str, TokenRun]
    ) -> None:
        """There an annotation or a default can come and go by itself."""
        end = 0
        for label in ("", ":", "->", "="):
            was, ours, now = old.get(label), mine.get(label), new.get(label)
            end = ours.end if ours else end
            if was and ours and now:
                self._segment(was, ours, now, label, is_signature=True)
            elif now and not was and not ours:
                self.splices.append(Splice(end, end, now.source[len(now.source[: now.start].rstrip()) : now.end]))
            elif was and ours and was.key == ours.key and not now:
                self.splices.append(Splice(len(self._text[: ours.start].rstrip()), ours.end, ""))
            elif label == "=" and (now and now.key) not in (was and was.key, ours and ours.key):
                raise _both_changed(old[""])

    def _segment(self, base: TokenRun, ours: TokenRun, theirs: TokenRun, label: str, *, is_signature: bool) -> None:
        if theirs.key in (base.key, ours.key):
            return
        if is_signature and label in _ANNOTATIONS:
            if base.key == ours.key:  # Else the copy has types of its own.
                self._replace(ours, theirs.text)
        elif base.outline == theirs.outline and (base.outline == ours.outline or _passes_the_same(base, ours, theirs)):
            holds_parameters = is_signature and "def" in ours.outline
            for position, parts in enumerate(zip(base.parts, ours.parts, theirs.parts, strict=True)):
                follows = ours.outline[position - 1] if position else ""
                is_call = follows not in ("", "return", "in", "yield") and (follows[-1].isalnum() or follows in "([_")
                self._bracket(*parts, is_signature=holds_parameters, is_call=is_call)
        elif base.key == ours.key:
            self._replace(ours, theirs.text)
        else:
            raise _both_changed(base)

    def _bracket(self, base: Part, ours: Part, theirs: Part, *, is_signature: bool, is_call: bool) -> None:
        if theirs.key in (base.key, ours.key):
            return
        likeness = _same_name if is_signature else _likeness
        plan = Planner(base.items, ours.items, theirs.items, likeness, removes_changed=is_signature).plan()
        for items in plan.revised:
            self.run(*items, is_signature=is_signature)
        if is_signature:
            plan.inserted = [insertion for insertion in plan.inserted if not _has_the_parameters(insertion)]
        going = [item for _, item in plan.removed]
        _require_nothing_lost(plan.dropped_changes, base, is_signature=is_signature)
        if ours.text == "(" and not is_call:
            _require_the_same_kind(ours, theirs, going, plan.inserted)
        if plan.inserted and not is_call and not is_signature and _is_a_selection(ours, base):
            raise MergeConflict(
                f"upstream has added `{plan.inserted[0].items[0].excerpt}` to items that you chose from"
            )
        for insertion in plan.inserted:
            _require_new_keywords(insertion, [item for item in ours.items if item not in going])
            self._require_free_order(insertion, is_signature=is_signature)
        if going or plan.inserted:
            self._rearrange(ours, going, plan.inserted)

    @staticmethod
    def _require_free_order(insertion: Insertion[TokenRun], *, is_signature: bool) -> None:
        """A parameter goes where vLLM's calls expect it. Of other items, only named ones can stand in any order."""
        if insertion.beside and not is_signature and not all(item.keyword for item in insertion.beside):
            raise MergeConflict(f"upstream has added `{insertion.items[0].excerpt}` where you added another item")

    def _rearrange(self, bracket: Part, going: list[TokenRun], insertions: list[Insertion[TokenRun]]) -> None:
        items = bracket.items
        staying = [position for position, item in enumerate(items) if item not in going]
        comma = self._comma_in(bracket)
        if not staying:
            texts = [item.text for insertion in insertions for item in insertion.items]
            span = (items[0].start, items[-1].end) if items and texts else (bracket.start + 1, bracket.end - 1)
            self._cut(*span, comma.join(texts))
            return
        for position, item in enumerate(items):
            if item in going and position < staying[-1]:
                self._cut(item.start, items[position + 1].start, "")
            elif item in going:
                self._cut(items[position - 1].end, item.end, "")
        for insertion in insertions:
            texts = [item.text for item in insertion.items]
            if following := [position for position in staying if position >= insertion.position]:
                start = items[following[0]].start
                self.splices.append(Splice(start, start, "".join(text + comma for text in texts)))
            else:
                end = items[staying[-1]].end
                self._append(end, texts, comma)

    def _append(self, end: int, texts: list[str], comma: str) -> None:
        """A comment after the last item stays with that item."""
        rest = self._text[end:].partition("\n")[0]
        if "\n" in comma and rest.lstrip().startswith(",") and rest.lstrip(", ").startswith("#"):
            line_end = end + len(rest)
            self.splices.append(Splice(line_end, line_end, "".join(f"{comma[1:]}{text}," for text in texts)))
        else:
            self.splices.append(Splice(end, end, "".join(comma + text for text in texts)))

    def _comma_in(self, bracket: Part) -> str:
        """With a line break, if the bracket's last item has a line of its own."""
        before = self._text[: bracket.items[-1].start].rpartition("\n") if bracket.items else ("", "", "")
        return f",\n{indent_of(before[2] + '.')}" if before[1] and not before[2].strip() else ", "

    def _replace(self, ours: TokenRun, text: str) -> None:
        self._cut(ours.start, ours.end, text)

    def _cut(self, start: int, end: int, text: str) -> None:
        self.splices.append(Splice(start, end, text))


def _passes_the_same(base: TokenRun, ours: TokenRun, theirs: TokenRun) -> bool:
    """Whether the copy only calls something else, with keywords that upstream has kept and given other values."""
    shapes = [["" if word.isidentifier() else word for word in run.outline] for run in (base, ours)]
    if shapes[0] != shapes[1]:
        return False
    changed = [(was, now) for was, now in zip(base.parts, theirs.parts, strict=True) if was.key != now.key]
    keywords = [[[item.keyword for item in bracket.items] for bracket in pair] for pair in changed]
    return all(old == new and all(old) for old, new in keywords)


def _has_the_parameters(insertion: Insertion[TokenRun]) -> bool:
    """Whether the copy has gained the same ones in the same place. Its annotations are its own."""
    return list(map(_name_and_default, insertion.beside)) == list(map(_name_and_default, insertion.items))


def _name_and_default(parameter: TokenRun) -> tuple[str, object]:
    default = parameter.segments().get("=")
    return _name_of(parameter), default and default.key


def _is_a_selection(ours: Part, base: Part) -> bool:
    """As of the data types that a device supports. Only a person can tell whether a new one belongs there."""
    kept, had = ({item.keyword or item.key for item in part.items} for part in (ours, base))
    return not kept >= had


def _require_nothing_lost(dropped_changes: list[TokenRun], base: Part, *, is_signature: bool) -> None:
    """A change to a named item that the copy has dropped can go with it. A new item cannot."""
    had = {_name_of(item) for item in base.items if is_signature or item.keyword}
    if lost := [item for item in dropped_changes if _name_of(item) not in had]:
        raise MergeConflict(f"upstream now has `{lost[0].excerpt}` among items that your copy has dropped")


def _require_the_same_kind(
    ours: Part, theirs: Part, going: list[TokenRun], insertions: list[Insertion[TokenRun]]
) -> None:
    """Round brackets that come to hold one item, or cease to, would stop or start being a tuple."""
    before = len(ours.items)
    after = before - len(going) + sum(len(insertion.items) for insertion in insertions)
    if 1 in (before, after) and before != after:
        raise _both_changed(ours.items[0] if ours.items else theirs.items[0])


def _require_new_keywords(insertion: Insertion[TokenRun], staying: list[TokenRun]) -> None:
    keywords = {item.keyword for item in staying if item.keyword}
    if twice := keywords.intersection(item.keyword for item in insertion.items):
        raise MergeConflict(f"you and upstream have both added `{twice.pop()}`")


def _likeness(first: TokenRun, second: TokenRun) -> float:
    if first.keyword or second.keyword:
        return float(first.keyword == second.keyword)
    return SequenceMatcher(None, words_in(first.text), words_in(second.text)).ratio()


def _same_name(first: TokenRun, second: TokenRun) -> float:
    return float(_name_of(first) == _name_of(second))


def _name_of(item: TokenRun) -> str:
    return item.keyword or "".join(takewhile(lambda word: word not in (":", "="), item.outline))


def _both_changed(base: TokenRun) -> MergeConflict:
    return MergeConflict(f"you and upstream have both changed `{excerpt_of(base.source)}`")
