"""A three-way merge of one function, by `git merge-file`."""

import ast
import io
import re
import tempfile
import tokenize
from collections.abc import Iterable, Iterator
from contextlib import suppress
from difflib import SequenceMatcher
from pathlib import Path
from typing import NamedTuple

from mlu_patcher import syntax
from mlu_patcher.editing.text import indent_of
from mlu_patcher.errors import PatchError
from mlu_patcher.source.fetch.git import run_git

_CONTINUES_BLOCK = re.compile(r"\s*(else|elif|except|finally|case)\b")


class _Line(NamedTuple):
    """A logical line. Its key ignores layout; comments and marker strings above it ride along."""

    key: str
    depth: int
    text: list[str]
    above: list[str]
    beside: list[str]  # The comments within `text`.


def merge(base: str, ours: str, theirs: str) -> str | None:
    """None for a conflict. Where the text conflicts only over layout or comments, statements are merged instead."""
    for attempt in (_merge_text, _merge_statements):
        with suppress(*syntax.UNPARSABLE, tokenize.TokenError):
            merged = attempt(base, ours, theirs)
            if merged is not None and syntax.parse(merged):
                return merged
    return None


def conflicts(base: str, ours: str, theirs: str) -> str:
    """The parts that do not merge, between git's markers."""
    return "".join(re.findall(r"^<{7} .*?^>{7} [^\n]*\n", _merge_file(base, ours, theirs)[0], re.DOTALL | re.MULTILINE))


def with_markers(base: str, ours: str, theirs: str) -> str:
    """As git would write it. What git would merge, though it is not safe to, is marked as a whole."""
    text, conflicted = _merge_file(base, ours, theirs)
    return text if conflicted else f"<<<<<<< yours\n{ours}=======\n{text}>>>>>>> upstream\n"


def _merge_text(base: str, ours: str, theirs: str) -> str | None:
    text, conflicted = _merge_file(base, ours, theirs)
    return None if conflicted else text


def _merge_file(base: str, ours: str, theirs: str) -> tuple[str, int]:
    """The merged text, and the number of conflicts in it."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("yours", "base", "upstream")]
        for file, text in zip(files, (ours, base, theirs), strict=True):
            file.write_bytes(text.encode())
        merged = run_git("-C", folder, "merge-file", "--stdout", *(file.name for file in files))
    if merged.returncode not in range(128):
        raise PatchError(f"git merge-file failed: {merged.stderr.decode(errors='replace').strip()}")
    return merged.stdout.decode(), merged.returncode


def _merge_statements(base: str, ours: str, theirs: str) -> str | None:
    """Merge the lines' keys, which have no layout to conflict over, and then give each key its text back."""
    old, mine, new = (list(_logical_lines(text)) for text in (base, ours, theirs))
    merged = _merge_text(_keys_as_text(old), _keys_as_text(mine), _keys_as_text(new))
    if merged is None:
        return None
    keys = merged.split("\n")[:-1]
    result = _text_for(keys, old, mine, new)
    # Re-indenting can change the inside of a string, so the result must still read as what was merged.
    return result if _keys(_logical_lines(result)) == keys else None


def _keys(lines: Iterable[_Line]) -> list[str]:
    return [line.key for line in lines]


def _keys_as_text(lines: list[_Line]) -> str:
    return "".join(f"{line.key}\n" for line in lines)


def _text_for(keys: list[str], old: list[_Line], mine: list[_Line], new: list[_Line]) -> str:
    """The author's text for each key that the author has there, and upstream's for the rest."""
    from_theirs = _align(keys, new)
    upstream_comments = {text.strip() for line in old for text in [*line.above, *line.beside]}
    writer = _Writer(mine)
    for tag, first, last, start, end in SequenceMatcher(None, _keys(mine), keys, autojunk=False).get_opcodes():
        if tag == "equal":
            for line in mine[first:last]:
                writer.write_as_it_is(line)
            continue
        for line in mine[first:last]:  # Upstream changed these lines, but the author's comments on them stay.
            writer.waiting_comments += _own_comments(line, upstream_comments)
        for index in range(start, end):
            writer.write_reindented(from_theirs.get(index) or _line_with(keys[index], [*new, *mine]))
    return "\n".join(writer.output) + "\n"


def _line_with(key: str, lines: list[_Line]) -> _Line:
    return next(line for line in lines if line.key == key)


class _Writer:
    """Writes logical lines in the author's indentation, and finds a place for comments whose line is gone."""

    def __init__(self, authors_lines: list[_Line]) -> None:
        self.unit = next((indent_of(line.text[0]) for line in authors_lines if line.depth == 1), "    ")
        self.output: list[str] = []
        self.waiting_comments: list[str] = []

    def write_as_it_is(self, line: _Line) -> None:
        self._write_comments_before(line)
        self.output += [*line.above, *line.text]

    def write_reindented(self, line: _Line) -> None:
        self._write_comments_before(line)
        self.output += _reindented([*line.above, *line.text], line, self.unit * line.depth)

    def _write_comments_before(self, line: _Line) -> None:
        # A marker string before an `else` would be a syntax error, so the comments wait for the next line.
        if line.text and _CONTINUES_BLOCK.match(line.text[0]):
            return
        # After the last statement, they stay inside the function.
        indent = self.unit * line.depth if line.text else self.unit
        for comment in map(str.strip, self.waiting_comments):
            self.output.append(indent + comment if comment else "")
        self.waiting_comments = []


def _align(keys: list[str], lines: list[_Line]) -> dict[int, _Line]:
    """The line that corresponds to each position in `keys`, where there is one."""
    aligned = {}
    for in_keys, in_lines, size in SequenceMatcher(None, keys, _keys(lines), autojunk=False).get_matching_blocks():
        for offset in range(size):
            aligned[in_keys + offset] = lines[in_lines + offset]
    return aligned


def _own_comments(line: _Line, upstream_comments: set[str]) -> list[str]:
    """What the author wrote above and beside a line, without what was copied from upstream."""
    comments = []
    if any(text.strip() and text.strip() not in upstream_comments for text in line.above):
        for text in line.above:
            is_upstreams = text.strip().startswith("#") and text.strip() in upstream_comments
            if not is_upstreams:
                comments.append(text)
    return comments + [text for text in line.beside if text not in upstream_comments]


def _reindented(texts: list[str], line: _Line, indent: str) -> list[str]:
    old = indent_of(line.text[0]) if line.text else indent
    return [indent + text.removeprefix(old) if text.startswith(old) and text.strip() else text for text in texts]


def _logical_lines(text: str) -> Iterator[_Line]:
    """The last one has no text: it holds what follows the last statement."""
    lines = text.split("\n")
    depth = done = 0
    tokens: list[tokenize.TokenInfo] = []
    beside: list[str] = []
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if token.type in (tokenize.INDENT, tokenize.DEDENT):
            depth += 1 if token.type == tokenize.INDENT else -1
        elif token.type == tokenize.NEWLINE:
            if any(inner.type != tokenize.STRING for inner in tokens):
                start, end = tokens[0].start[0] - 1, token.start[0]
                key = f"{depth} {_key(lines[start:end], tokens)!r}"
                yield _Line(key, depth, text=lines[start:end], above=lines[done:start], beside=beside)
                done = end
            tokens, beside = [], []
        elif token.type == tokenize.COMMENT and tokens:
            beside.append(token.string.strip())
        elif token.type not in (tokenize.COMMENT, tokenize.NL):
            tokens.append(token)
    yield _Line("end", 0, [], lines[done:-1], [])


def _key(lines: list[str], tokens: list[tokenize.TokenInfo]) -> str:
    """A logical line in one standard spelling: as Python prints it if it parses alone, else as its tokens."""
    statement = re.sub(r"^elif\b", "if", "\n".join(lines).lstrip())
    if tokens[-1].string == ":":
        statement += "\n pass"
    with suppress(*syntax.UNPARSABLE):
        return tokens[0].string + " " + ast.unparse(syntax.parse(statement))
    return " ".join(token.string for token in tokens)
