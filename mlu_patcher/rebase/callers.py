"""Whether the calls of a function mean the same after a merge has changed it."""

import ast
from collections.abc import Iterator

from mlu_patcher.analysis.code import statement_of
from mlu_patcher.analysis.copies import Stale
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.pycode import syntax
from mlu_patcher.rebase.needs import Draft


def takes_the_same_calls(draft: Draft) -> bool:
    """It has only gained optional parameters at the end, and returns as many values as it did."""
    old, new = _functions(draft)
    before, after = syntax.signature_of(old.args), syntax.signature_of(new.args)
    keeps_its_parameters = after[: len(before)] == before and all(one.optional for one in after[len(before) :])
    return keeps_its_parameters and _returned_counts(old) == _returned_counts(new)


def unsuited_calls(name: str, draft: Draft, file: PythonFile) -> Iterator[int]:
    """The lines of the file's calls of this name that would fail or mean something else."""
    if name not in file.text:
        return
    if file.facts.problem:  # Nothing is known of its calls.
        yield 1
        return
    old, new = _functions(draft)
    for node in ast.walk(syntax.parse_shared(file.text)):
        if isinstance(node, ast.Call) and _callee(node) == name and not _suits_both(node, old, new):
            yield node.lineno


def needs_the_new_signature(draft: Draft, callee: Stale) -> bool:
    """Whether the merge makes a call that suits a function as upstream now has it, and not the plugin's copy of it."""
    block = callee.copy.block
    if block is None or block.kind != "function":
        return False
    name = block.path[-1]
    had = {ast.dump(call) for call in _calls_of(name, draft.before)}
    calls = [call for call in _calls_of(name, draft.after) if ast.dump(call) not in had]
    if not calls:
        return False
    new, old, own = map(statement_of, (callee.new.lines, callee.old.lines, callee.copy.file.code_of(block)))
    if not (isinstance(new, syntax.Function) and isinstance(old, syntax.Function) and isinstance(own, syntax.Function)):
        return False
    return any(not _suits_both(call, new, old) and not _suits_both(call, new, own) for call in calls)


def _calls_of(name: str, text: str) -> list[ast.Call]:
    """But for those on `super()`, which the resolver follows."""
    calls = [node for node in ast.walk(syntax.parse(text)) if isinstance(node, ast.Call)] if name in text else []
    return [call for call in calls if _callee(call) == name and not ast.unparse(call.func).startswith("super()")]


def _suits_both(call: ast.Call, old: syntax.Function, new: syntax.Function) -> bool:
    keywords = {keyword.arg for keyword in call.keywords}
    is_spelled_out = None not in keywords and not any(isinstance(one, ast.Starred) for one in call.args)
    if not is_spelled_out or _returned_counts(old) != _returned_counts(new):
        return False
    before, after = syntax.signature_of(old.args), syntax.signature_of(new.args)
    by_position = len(call.args) + sum(one.name in ("self", "cls") for one in before[:1])
    lost = {one.name for one in before} - {one.name for one in after}
    newly_required = [one for one in after if not one.optional and one not in before and one.name not in keywords]
    return before[:by_position] == after[:by_position] and not lost & keywords and not newly_required


def _callee(call: ast.Call) -> str:
    """A Triton kernel is called as `name[grid](...)`."""
    function = call.func.value if isinstance(call.func, ast.Subscript) else call.func
    return function.attr if isinstance(function, ast.Attribute) else getattr(function, "id", "")


def _functions(draft: Draft) -> tuple[syntax.Function, syntax.Function]:
    old, new = (syntax.parse(text).body[0] for text in (draft.before, draft.after))
    assert isinstance(old, syntax.Function) and isinstance(new, syntax.Function)
    return old, new


def _returned_counts(function: syntax.Function) -> set[int]:
    returned = [node.value for node in syntax.walk_scope(function.body) if isinstance(node, ast.Return)]
    return {len(value.elts) for value in returned if isinstance(value, ast.Tuple)}
