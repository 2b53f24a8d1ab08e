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


def skimmed(text: str) -> ast.Module:
    """The tree without the bodies. Every definition keeps its first and last line."""
    try:
        return syntax.parse(_FUNCTION.sub(_blanked, text))
    except SyntaxError:  # A body had a line with less indentation than its `def`.
        return syntax.parse(text)


def _blanked(function: re.Match[str]) -> str:
    heading, body = function["heading"], function["body"]
    ends_inside_a_string = any(part.count(quotes) % 2 for part in (heading, body) for quotes in ('"""', "'''"))
    lines = body.split("\n")
    code = [number for number, line in enumerate(lines) if line.lstrip()[:1] not in ("", "#")]
    if ends_inside_a_string or not code or "#" in heading.rpartition("\n")[2]:
        return function[0]
    first = lines[code[0]]
    indent = first[: len(first) - len(first.lstrip())]
    return heading + "\n" * code[-1] + f"{indent}pass" + "\n" * (len(lines) - 1 - code[-1])
