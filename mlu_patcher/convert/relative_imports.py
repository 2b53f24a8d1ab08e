"""A module's relative imports: written out while it lies in a set, and put back when it returns to vLLM."""

import ast
import re

from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import Editor

_FROM = re.compile(r"from\s*(.*?)\s*\bimport\b", re.DOTALL)
_NOTE = "  # in vLLM: "
_NOTED = re.compile(rf"{_NOTE}(\.+)([\w.]*)$")


def written_out(text: str, package: str) -> str:
    """In a set, a leading dot means the set's own files. A comment keeps what was there."""
    editor = Editor(text)
    for node in ast.walk(editor.tree):
        if isinstance(node, ast.ImportFrom) and node.level:
            end = _respell(editor, node, syntax.absolute_module(node, package))
            if editor.text[editor.span(node)[1] : end].lstrip()[:1] in ("", "#"):
                editor.splice(end, end, f"{_NOTE}{'.' * node.level}{node.module or ''}")
    return editor.result()


def put_back(text: str, package: str) -> str:
    """Only where the comment still means the module that is imported."""
    editor = Editor(text)
    for node in (node for node in ast.walk(editor.tree) if isinstance(node, ast.ImportFrom)):
        end = editor.span(node)[1]
        noted = _NOTED.search(text, end, editor.end_of_line(end))
        if noted and syntax.absolute_module(ast.ImportFrom(noted[2], [], len(noted[1])), package) == node.module:
            _respell(editor, node, noted[1] + noted[2])
            editor.splice(*noted.span(), "")
    return editor.result()


def _respell(editor: Editor, node: ast.ImportFrom, module: str) -> int:
    """Returns the end of its last line."""
    start, end = editor.span(node)
    heading = _FROM.match(editor.text, start)
    assert heading is not None
    editor.splice(*heading.span(), f"from {module} import")
    return editor.end_of_line(end)
