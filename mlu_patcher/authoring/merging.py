"""A three-way merge of one function, by `git merge-file`."""

import ast
import io
import re
import tempfile
import tokenize
from collections.abc import Iterator
from contextlib import suppress
from difflib import SequenceMatcher
from pathlib import Path
from typing import NamedTuple

from mlu_patcher.authoring.python_text import indent_of
from mlu_patcher.errors import PatchError
from mlu_patcher.source.fetch.git import run_git
from mlu_patcher.source.read import syntax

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
    return "".join(re.findall(r"^<{7} .*?^>{7} [^\n]*\n", _merge_file(base, ours, theirs)[0], re.DOTALL | re.MULTILINE))


def _merge_text(base: str, ours: str, theirs: str) -> str | None:
    text, conflicted = _merge_file(base, ours, theirs)
    return None if conflicted else text


def _merge_file(base: str, ours: str, theirs: str) -> tuple[str, int]:
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("yours", "base", "upstream")]
        for file, text in zip(files, (ours, base, theirs), strict=True):
            file.write_bytes(text.encode())
        merged = run_git("-C", folder, "merge-file", "--stdout", *(file.name for file in files))
    if merged.returncode not in range(128):
        raise PatchError(f"git merge-file failed: {merged.stderr.decode(errors='replace').strip()}")
    return merged.stdout.decode(), merged.returncode


def _merge_statements(base: str, ours: str, theirs: str) -> str | None:
    old, mine, new = (list(_logical_lines(text)) for text in (base, ours, theirs))
    merged = _merge_text(*("".join(f"{line.key}\n" for line in lines) for lines in (old, mine, new)))
    if merged is None:
        return None
    keys = merged.split("\n")[:-1]
    from_theirs = _align(keys, new)
    upstream_comments = {text.strip() for line in old for text in [*line.above, *line.beside]}
    unit = next((indent_of(line.text[0]) for line in mine if line.depth == 1), "    ")
    output: list[str] = []
    carried: list[str] = []
    for tag, first, last, start, end in SequenceMatcher(
        None, [line.key for line in mine], keys, autojunk=False
    ).get_opcodes():
        if tag != "equal":  # Upstream changed these lines, but the author's comments on them stay.
            carried += [text for line in mine[first:last] for text in _own_comments(line, upstream_comments)]
        for index in range(start, end):
            line = mine[first + index - start] if tag == "equal" else from_theirs.get(index)
            line = line or next(other for other in [*new, *mine] if other.key == keys[index])
            indent = unit * line.depth
            if not _CONTINUES_BLOCK.match(line.text[0] if line.text else ""):
                output += [
                    (indent or unit * (not line.text)) + text.strip() if text.strip() else "" for text in carried
                ]
                carried = []
            output += (
                _reindented([*line.above, *line.text], line, indent) if tag != "equal" else [*line.above, *line.text]
            )
    result = "\n".join(output) + "\n"
    return result if [line.key for line in _logical_lines(result)] == keys else None


def _align(keys: list[str], lines: list[_Line]) -> dict[int, _Line]:
    blocks = SequenceMatcher(None, keys, [line.key for line in lines], autojunk=False).get_matching_blocks()
    return {a + offset: lines[b + offset] for a, b, size in blocks for offset in range(size)}


def _own_comments(line: _Line, upstream_comments: set[str]) -> list[str]:
    is_own = any(text.strip() and text.strip() not in upstream_comments for text in line.above)
    above = [text for text in line.above if not (text.strip().startswith("#") and text.strip() in upstream_comments)]
    return [*(above if is_own else []), *(text for text in line.beside if text not in upstream_comments)]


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
                yield _Line(
                    f"{depth} {_key(lines[start:end], tokens)!r}", depth, lines[start:end], lines[done:start], beside
                )
                done = end
            tokens, beside = [], []
        elif token.type == tokenize.COMMENT and tokens:
            beside.append(token.string.strip())
        elif token.type not in (tokenize.COMMENT, tokenize.NL):
            tokens.append(token)
    yield _Line("end", 0, [], lines[done:-1], [])


def _key(lines: list[str], tokens: list[tokenize.TokenInfo]) -> str:
    code = "\n".join(lines).lstrip()
    with suppress(*syntax.UNPARSABLE):
        whole = re.sub(r"^elif\b", "if", code) + "\n pass" * (tokens[-1].string == ":")
        return tokens[0].string + " " + ast.unparse(syntax.parse(whole))
    return " ".join(token.string for token in tokens)
