"""The plugin's calls of its own overrides, once those have lost or renamed a parameter along with vLLM's method."""

import ast
import copy
from collections import defaultdict
from collections.abc import Iterator, Mapping

from mlu_patcher.analysis import calls
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check.findings import Finding
from mlu_patcher.merge.inline import merged_inline
from mlu_patcher.merge.planning import MergeConflict
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import Editor, is_builtin
from mlu_patcher.rebase.outcome import Mend
from mlu_patcher.writing.changes import Changes

NewNames = Mapping[str, str | None]  # Of a method's parameters. None for one that it has lost.


class OwnCalls:
    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self._new_names: dict[str, dict[str, str | None]] = defaultdict(dict)  # By method.

    def note(self, method: str, new_names: NewNames) -> None:
        self._new_names[method].update(new_names)

    def follow(self, upgrade: Upgrade) -> Iterator[Mend]:
        """In the calls that are sure to be of such a method."""
        editors: dict[PythonFile, Editor] = {}
        for file, call, callee, _ in calls.own_misfits(upgrade):
            new_names = self._new_names[str(callee)]
            if not (changed := sorted(new_names.keys() & call.keywords)):
                continue
            if file not in editors:
                editors[file] = Editor(file.text)
            editor = editors[file]
            place = call.line, call.column
            for node in (one for one in _calls_in(editor.tree) if (one.lineno, one.col_offset) == place):
                mended = _with_new_names(node, new_names)
                if ast.dump(mended) != ast.dump(node):
                    editor.replace(node, rewritten_call(editor.source(node), node, mended))
                    yield Mend("signature", file.path, str(callee), f"no longer gets `{'`, `'.join(changed)}`")
        for file, editor in editors.items():
            self._changes.put(file.path, editor.result())

    def doubts(self, upgrade: Upgrade) -> Iterator[Finding]:
        """The calls on objects of unknown class that may be of such a method, and still have an old keyword."""
        for method, new_names in self._new_names.items():
            for file in upgrade.project.checked:
                if not any(old in file.text for old in new_names):
                    continue
                for call in _calls_in(syntax.parse_shared(file.text)):
                    if _may_call(call, syntax.last_name(method), file):
                        given = (str(keyword.arg) for keyword in call.keywords)
                        yield from (_doubt(file, call, method, old) for old in given if old in new_names)


def _may_call(call: ast.Call, method: str, file: PythonFile) -> bool:
    """A class may be in a variable or in a table."""
    if method != "__init__":
        return isinstance(call.func, ast.Attribute) and call.func.attr == method
    if isinstance(call.func, ast.Name):
        name = call.func.id
        is_defined = any(block.path[-1] == name for block in file.facts.blocks)
        return not (is_defined or is_builtin(name) or any(one.alias == name for one in file.facts.imports))
    return not isinstance(call.func, ast.Attribute)


def _doubt(file: PythonFile, call: ast.Call, method: str, keyword: str) -> Finding:
    message = f"this may be a call of your `{method.partition(':')[2]}`, which no longer takes `{keyword}`"
    where = file.location(call.lineno, call.col_offset)
    return Finding("call-mismatch", message, location=where, name=method, cause=message, own_severity="warning")


def _calls_in(tree: ast.Module) -> Iterator[ast.Call]:
    return (node for node in ast.walk(tree) if isinstance(node, ast.Call))


def _with_new_names(call: ast.Call, new_names: NewNames) -> ast.Call:
    """An argument that is more than a name stays, since working it out may have an effect."""
    mended = copy.copy(call)
    mended.keywords = []
    for keyword in call.keywords:
        name = new_names.get(keyword.arg or "", keyword.arg)
        is_lost = keyword.arg is not None and name is None
        if not (is_lost and syntax.dotted(keyword.value)):
            mended.keywords.append(ast.keyword(name or keyword.arg, keyword.value))
    return mended


def rewritten_call(text: str, call: ast.Call, new_call: ast.Call) -> str:
    """In the layout that it has."""
    wanted = ast.unparse(new_call)
    try:
        merged = merged_inline(ast.unparse(call), text, wanted, is_signature=False)
        return merged if ast.unparse(syntax.parse(merged)) == wanted else wanted
    except (MergeConflict, SyntaxError):
        return wanted
