"""From the nodes of a patch's `edits` to `Edit` records, with the Python in them read as it was written."""

import ast
import re
from collections.abc import Iterator

import yaml

from mlu_patcher.manifest import snippets
from mlu_patcher.manifest.document import LINE_BREAK, Node
from mlu_patcher.manifest.patch import OPERATIONS, Edit
from mlu_patcher.manifest.problems import Location, Problem, did_you_mean

MAX_COUNT = 10_000
_KEYS = ("find", "count", *OPERATIONS)
_ANCHOR = re.compile(r"^ *&\S+\s+")
_LINE_END = "\ue000"  # A character for private use, which marks where YAML joins two lines.
_USE_A_BLOCK = "YAML reads code as it is in a block: write `{key}: |`, and the code on the lines below"


class EditReader:
    """Reads the edits of one manifest, and adds their mistakes to `problems`."""

    def __init__(self, manifest_text: str, problems: list[Problem]) -> None:
        self._lines = LINE_BREAK.split(manifest_text)
        self._problems = problems

    def edits_of(self, patch: Node) -> tuple[Edit, ...]:
        listed = patch.get("edits")
        if listed is None or listed.is_null:
            return ()
        if not listed.items:
            self._problems.append(Problem(listed.start, "`edits` must be a list of edits", "start each with `- find:`"))
        return tuple(filter(None, map(self._edit, listed.items)))

    def _edit(self, node: Node) -> Edit | None:
        if mistakes := list(_mistaken_keys(node)):
            self._problems += mistakes
            return None
        operation = next(key for key in OPERATIONS if _has(node, key))
        code_node = node.entries[operation][1]
        code = self._code(code_node, operation)
        if operation == "append":
            return Edit(None, 1, operation, code, code_node.start, code_node.start)
        find_node = node.entries["find"][1]
        find = self._code(find_node, "find")
        return Edit(find, self._count(node), operation, code, find_node.start, code_node.start)

    def _count(self, edit: Node) -> int:
        if not _has(edit, "count"):
            return 1
        node = edit.entries["count"][1]
        if re.fullmatch(r"[1-9][0-9]{0,4}", node.text) and int(node.text) <= MAX_COUNT:
            return int(node.text)
        self._problems.append(Problem(node.start, f"`count` must be a whole number from 1 to {MAX_COUNT:,}"))
        return 1

    def _code(self, node: Node, key: str) -> str:
        advice = _USE_A_BLOCK.format(key=key)
        if node.kind == "list" and not node.flow:
            self._problems.append(Problem(node.start, f"`{key}` is one piece of Python, not a YAML list", advice))
            return ""
        is_read_by_yaml = node.kind == "scalar" and (not node.plain or node.start.line == node.end[0])
        text = node.text if is_read_by_yaml else self._as_written(node)
        code = _without_margin(text)
        if is_read_by_yaml and node.folds and _is_changed_by_folding(self._with_line_ends(node), code):
            message = f"YAML joins the lines of `{key}`, which makes other code of them"
            self._problems.append(Problem(node.start, message, advice))
        elif snippets.is_blank(code):
            if key == "find" or (not code and key != "replace"):
                self._problems.append(Problem(node.start, f"`{key}` has no code"))
        elif error := snippets.syntax_error(code):
            message = f"`{key}` is not valid Python: {error.msg}"
            where = self._place_of(error, node, text, code)
            self._problems.append(Problem(where, message, "" if node.is_block_text and not node.folds else advice))
        return code

    def _as_written(self, node: Node) -> str:
        """The node's own text, for what YAML would make a list or a mapping, or would fold into one line."""
        last_line, last_column = node.end
        lines = self._lines[node.start.line - 1 : last_line]
        if len(lines) > last_line - node.start.line:
            lines[-1] = lines[-1][: last_column - 1]
        lead = node.start.column - 1
        starts_its_line = not lines[0][:lead].strip()
        lines[0] = lines[0] if starts_its_line else lines[0][lead:]
        if node.kind == "mapping" and not node.flow:  # It runs on to the next key, past any comments on that.
            while lines and lines[-1][:lead].strip(" -")[:1] in ("", "#") and snippets.is_blank(lines[-1].lstrip(" -")):
                lines.pop()
        return _ANCHOR.sub("", "\n".join(lines))

    def _with_line_ends(self, node: Node) -> str:
        """The text that YAML makes of a scalar, with a mark wherever a line of the manifest ended."""
        lines = self._lines[node.start.line - 1 : node.end[0]]
        lines[-1] = lines[-1][: node.end[1] - 1]
        lines[0] = ">" if node.is_block_text else lines[0][node.start.column - 1 :]
        for index in range(node.is_block_text, len(lines) - 1):
            if lines[index].strip() and (node.is_block_text or not lines[index].endswith("\\")):
                lines[index] = lines[index].rstrip() + _LINE_END
        try:
            return str(yaml.load("\n".join(lines), yaml.BaseLoader))
        except yaml.YAMLError:  # As with a header such as `>2`. Then any space may have been a line's end.
            return node.text.replace(" ", f"{_LINE_END} ")

    def _place_of(self, error: SyntaxError, node: Node, text: str, code: str) -> Location:
        """The error's place in the manifest, where the line at fault can be found there unchanged."""
        code_lines = code.split("\n")
        index = min(error.lineno or 1, len(code_lines)) - 1
        blank_lines = text[: len(text) - len(text.lstrip())].count("\n")
        line = node.start.line + node.is_block_text + blank_lines + index
        skipped = node.start.column - 1 if line == node.start.line else 0
        column = self._lines[line - 1].find(code_lines[index], skipped) if line <= node.end[0] else -1
        if column < 0:
            return node.start
        return Location(node.start.file, line, column + min(max(error.offset or 1, 1), len(code_lines[index]) or 1))


def _has(edit: Node, key: str) -> bool:
    """Nothing after the colon counts as no key. A written `null` is code like any other."""
    node = edit.get(key)
    return node is not None and not (node.is_null and node.text == "")


def _mistaken_keys(edit: Node) -> Iterator[Problem]:
    if edit.kind != "mapping":
        yield Problem(edit.start, "an edit must be a mapping", "write `find:` and `replace:`, or `append:`")
        return
    unknown = [key for name, (key, _) in edit.entries.items() if name not in _KEYS]
    for key in unknown:
        advice = did_you_mean(key.text, _KEYS) or f"the keys of an edit are {', '.join(_KEYS)}"
        if edit.flow and not key.text.isidentifier():
            advice = "between braces, put quotes around code that has a comma"
        yield Problem(key.start, f"unknown key `{key.text}`", advice)
    if not unknown:
        yield from _mistaken_combination(edit)


def _mistaken_combination(edit: Node) -> Iterator[Problem]:
    operations = [key for key in OPERATIONS if _has(edit, key)]
    if not operations:
        advice = 'add one; `replace: ""` deletes what is found'
        yield Problem(edit.start, "this edit has no `replace`, `before`, `after` or `append`", advice)
    elif len(operations) > 1:
        message = f"an edit has `{operations[0]}` or `{operations[1]}`, not both"
        yield Problem(edit.entries[operations[1]][0].start, message, "make it two edits")
    elif operations == ["append"]:
        for key in filter(lambda key: _has(edit, key), ("find", "count")):
            yield Problem(edit.entries[key][0].start, f"`append` takes no `{key}`", "to add at a place, use `after`")
    elif not _has(edit, "find"):
        yield Problem(edit.start, f"`{operations[0]}` needs a `find`", "to add at the end, use `append`")


def _is_changed_by_folding(marked: str, code: str) -> bool:
    """Whether a comment has swallowed the next line, or the lines as they stand are other Python than `code`."""
    if any(f"{_LINE_END} " in comment for comment in snippets.comments_in(marked)):
        return True
    as_written = _without_margin(marked.replace(f"{_LINE_END} ", "\n").replace(_LINE_END, ""))
    ours, theirs = snippets.first_reading(as_written), snippets.first_reading(code)
    if ours is None or theirs is None or ours.scaffold != theirs.scaffold:
        return False
    return ast.dump(ours.tree) != ast.dump(theirs.tree)


def _without_margin(text: str) -> str:
    """Without blank lines around it, and without the indentation that all its lines of code share."""
    lines = re.sub(r"\A\s*\n", "", text.replace("\r\n", "\n").replace("\r", "\n").rstrip()).split("\n")
    first = next((line for line in lines if not snippets.is_blank(line)), lines[0])
    margin = first[: len(first) - len(first.lstrip())]
    return "\n".join(line.removeprefix(margin) if line.startswith(margin) else line.lstrip() for line in lines)
