"""Comparing code. Comments, docstrings and layout never count."""

import ast
import difflib
import re
import textwrap
from collections import Counter
from functools import lru_cache
from itertools import pairwise

from mlu_patcher.analysis.cache import remember
from mlu_patcher.analysis.names.resolver import Modules
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.analysis.search import has_word
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.shapes import digest_of
from mlu_patcher.releases.trees import Tree

# Strings on one line are matched too, and kept, so that a `#` in one starts no comment.
# Each choice starts with a plain character, which lets the search skip ahead.
_COMMENT_OR_STRING = re.compile(
    r"#.*"
    r'|"""(?s:.*?)"""|"[^"\\\n]*(?:\\.[^"\\\n]*)*"'
    r"|'''(?s:.*?)'''|'[^'\\\n]*(?:\\.[^'\\\n]*)*'"
)
_STARTS_OF_PROSE = ("#", '"""', "'''")
_WORD = re.compile(r"\w+|[-+*/%<>=!]+", re.ASCII)
_CONTEXT = 3  # Words on each side of a name.
Profile = Counter[tuple[str, str]]


def code_lines(modules: Modules, symbol: Symbol) -> list[str]:
    """The code to compare or copy for a symbol. Empty if source shows none."""
    definition = symbol.definition
    if "entry" in definition.flags:
        return [definition.items]
    if symbol.kind in ("external", "module") or "lazy" in definition.flags:
        return []
    return modules.lines_of(symbol)


def statement_of(lines: list[str]) -> ast.stmt | None:
    """Parse a definition at whatever depth it stands. Its line numbers then start at 2."""
    return next(iter(statements_of(lines)), None)


def statements_of(lines: list[str]) -> list[ast.stmt]:
    is_indented = bool(lines) and lines[0][:1].isspace()
    try:
        body = syntax.parse("\n".join(["if True:" if is_indented else "", *lines, ""])).body
    except syntax.UNPARSABLE:
        return []
    return body[0].body if is_indented and body and isinstance(body[0], ast.If) else body


def shared_statement(lines: list[str]) -> ast.stmt:
    """For readers that leave it as it is. Code that cannot be parsed reads as `pass`."""
    return _shared_statement("\n".join(lines))


@lru_cache(maxsize=256)
def _shared_statement(text: str) -> ast.stmt:
    return statement_of(text.split("\n")) or ast.Pass()


def same_code(first: list[str], second: list[str]) -> bool:
    """Names do not count either, so that a rename is no change."""
    return first == second or digest_of_code("\n".join(first)) == digest_of_code("\n".join(second))


@lru_cache(maxsize=1024)
def digest_of_code(text: str) -> str:
    """Of a definition, without its name, or of several statements."""

    def compute() -> str:
        statements = statements_of(text.split("\n"))
        if len(statements) == 1:
            return digest_of([_unnamed(statements[0])])
        return digest_of(statements or [ast.Constant(" ".join(without_prose(text).split()))])

    return str(remember(("digest", text), compute))


def _unnamed(statement: ast.stmt) -> ast.AST:
    if isinstance(statement, syntax.Defining):
        statement.name = ""
    if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
        return statement.value
    return statement


@lru_cache(maxsize=512)
def profile(text: str) -> Profile:
    """Pairs of neighbouring words: enough to recognise a body, at no cost of parsing."""
    words = _WORD.findall(without_prose(text))
    return Counter(pairwise(words[2:]))  # The first two are `def` and the name, which may have changed.


def line_profile(lines: list[str]) -> Profile:
    """Pairs of words within each line, which other lines between them do not disturb."""
    code = without_prose("\n".join(lines)).split("\n")
    return Counter(pair for line in code for pair in pairwise(["", *_WORD.findall(line)]))


def without_prose(text: str) -> str:
    """Without comments and strings in triple quotes."""
    return _COMMENT_OR_STRING.sub(lambda found: "" if found[0].startswith(_STARTS_OF_PROSE) else found[0], text)


def has_in_code(tree: Tree, file: str, word: str) -> bool:
    """As a whole word, outside comments and docstrings."""
    return word.encode() in tree.read(file) and has_word(_code_of(tree.read(file)), word.encode())


@lru_cache(maxsize=256)
def _code_of(data: bytes) -> bytes:
    return without_prose(data.decode("utf-8", "replace")).encode()


def words_of(lines: list[str]) -> list[str]:
    return _WORD.findall(without_prose("\n".join(lines)))


def likeness(first: Profile, second: Profile) -> float:
    """From 0, for nothing in common, to 1."""
    shared = sum(min(first[pair], second[pair]) for pair in first.keys() & second.keys())
    return 2 * shared / ((first.total() + second.total()) or 1)


def unified_diff(before: list[str], after: list[str], before_name: str, after_name: str) -> str:
    old, new = (textwrap.dedent("\n".join(lines)).split("\n") if lines else [] for lines in (before, after))
    return "\n".join(difflib.unified_diff(old, new, before_name, after_name, lineterm="")) + "\n"


def word_in_place_of(name: str, old_lines: list[str], new_lines: list[str]) -> str | None:
    """The new word that stands in all of the places of an old one, between the same words."""
    old, new = words_of(old_lines), words_of(new_lines)
    if name in new or name not in old:
        return None
    counts = Counter(new)
    candidates = [word for word in counts.keys() - set(old) if counts[word] == old.count(name) and word.isidentifier()]
    fitting = [word for word in candidates if contexts_of(old, name) == contexts_of(new, word)]
    return fitting[0] if len(fitting) == 1 else None


def contexts_of(words: list[str], name: str) -> list[list[str]]:
    """The words around each use of a name."""
    blanked = ["" if word == name else word for word in words]
    return [blanked[max(0, place - _CONTEXT) : place + _CONTEXT + 1] for place, word in enumerate(blanked) if not word]
