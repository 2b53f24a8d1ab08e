"""Blanking the bodies of functions before parsing. An outline needs none of them, and they are most of a module."""

import ast
import re

from mlu_patcher import syntax

# A heading that ends its line with a colon, and the lines beneath it that are blank or indented further.
_FUNCTION = re.compile(
    r"""
    (?P<heading> \n(?P<indent>[ ]*)def[ ](?!__getattr__)\w+\( .*$ (?:\n(?P=indent)[ )].*$)*? (?<=:) )
    (?P<body> (?:\n+(?P=indent)[ ].*)+ )
    """,
    re.VERBOSE | re.MULTILINE,
)
_CODE = re.compile(r"\n([ \t]*)[^\s#]")  # A line that is neither blank nor a comment.


def skimmed(text: str) -> ast.Module:
    """The tree without the bodies. Every definition keeps its first and last line."""
    try:
        return syntax.parse(_FUNCTION.sub(_blanked, text))
    except SyntaxError:  # A body had a line with less indentation than its `def`.
        return syntax.parse(text)


def _blanked(function: re.Match[str]) -> str:
    heading, body = function["heading"], function["body"]
    ends_inside_a_string = any(part.count(quotes) % 2 for part in (heading, body) for quotes in ('"""', "'''"))
    first = _CODE.search(body)
    if ends_inside_a_string or not first or "#" in heading.rpartition("\n")[2]:
        return function[0]
    last = body.rfind("\n")
    while not _CODE.match(body, last):
        last = body.rfind("\n", 0, last)
    return heading + "\n" * body.count("\n", 0, last + 1) + f"{first[1]}pass" + "\n" * body.count("\n", last + 1)
