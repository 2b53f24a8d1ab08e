"""Upstream's two versions of a function in the copy's words, so that another spelling is no conflict."""

import ast
import re
from collections.abc import Callable, Iterator, Mapping

from mlu_patcher.analysis.code import word_in_place_of, words_of
from mlu_patcher.merge.statements import Statement
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.scopes import local_variables
from mlu_patcher.pycode.shapes import type_text
from mlu_patcher.pycode.text import Splice

_DEVICE_CALL = re.compile(r"torch\.(?:cuda|accelerator)\.\w+")


def with_own_types(base: Statement, ours: Statement, theirs: Statement) -> tuple[Statement, Statement]:
    """Each type in one spelling, be it `Optional[int]` or `int | None`: the copy's, or else the one that it had."""
    spellings = {type_text(node): one.source.source(node) for one in (base, ours) for node in _annotations(one)}

    def respelled(version: Statement) -> Statement:
        known = (node for node in _annotations(version) if type_text(node) in spellings)
        # Brackets around an annotation are not part of its node, so one of several lines cannot always be moved.
        plain = (node for node in known if "\n" not in spellings[type_text(node)])
        return version.spliced([Splice(*version.source.span(node), spellings[type_text(node)]) for node in plain])

    return respelled(base), respelled(theirs)


def _annotations(statement: Statement) -> Iterator[ast.expr]:
    for node in syntax.walk(statement.node):
        yield from filter(None, [getattr(node, "annotation", None), getattr(node, "returns", None)])


def with_own_variables(base: Statement, ours: Statement, theirs: Statement) -> tuple[Statement, Statement]:
    """A variable that either side has renamed goes by the copy's name."""
    variables = local_variables(base.node)
    assigned = variables.assignments.keys() - variables.parameters
    # A parameter must follow upstream's new name, since calls may use it.
    renamed = {old: new for old, new in _renames(base, theirs).items() if old in assigned}
    # A copy that has both names is not done with the rename.
    theirs = _renamed(theirs, {new: old for old, new in renamed.items() if not {old, new}.issubset(ours.words)})
    return with_own_names(base, ours, theirs, lambda _: False)


def with_own_names(
    base: Statement, ours: Statement, theirs: Statement, can_be_checked: Callable[[str], bool]
) -> tuple[Statement, Statement]:
    """`can_be_checked` tells whether a call of one of the file's names would be reported if it did not fit."""
    own = {old: new for old, new in _own_names(base, ours, can_be_checked).items() if new not in theirs.words}
    return _renamed(base, own), _renamed(theirs, own)


def respelled_after_a_merge(
    base: Statement, ours: Statement, theirs: Statement, can_be_checked: Callable[[str], bool]
) -> tuple[Statement, Statement]:
    """For a copy that may have the new version's shape. Only names that upstream has not changed are the copy's."""
    own = _own_names(theirs, ours, can_be_checked)
    own = {old: new for old, new in own.items() if old in base.words and new not in base.words}
    return _renamed(base, own), _renamed(theirs, own)


def _own_names(original: Statement, ours: Statement, can_be_checked: Callable[[str], bool]) -> dict[str, str]:
    local = local_variables(original.node).assignments
    return {old: new for old, new in _renames(original, ours).items() if old in local or can_be_checked(new)}


def with_old_device_calls(base: Statement, ours: Statement, theirs: Statement) -> tuple[Statement, list[str]]:
    """vLLM is trading `torch.cuda` for `torch.accelerator`. A copy that calls its own device there needs neither."""
    old_calls, new_calls = _device_calls(base), _device_calls(theirs)
    if len(old_calls) != len(new_calls):
        return theirs, []
    in_the_copy = {name for name, _ in _device_calls(ours)}
    splices, passed_over = [], []
    for (old_name, old), (new_name, new) in zip(old_calls, new_calls, strict=True):
        is_traded = old_name.startswith("torch.cuda.") and new_name.startswith("torch.accelerator.")
        if is_traded and not in_the_copy & {old_name, new_name}:
            splices.append(Splice(*theirs.source.span(new), base.source.source(old)))
            passed_over.append(new_name)
    return theirs.spliced(splices), passed_over


def _device_calls(function: Statement) -> list[tuple[str, ast.expr]]:
    """As they follow one another, with their names. A string that names one counts too, as in `mock.patch`."""
    found: list[tuple[str, ast.expr]] = []
    for node in ast.walk(function.node):
        if isinstance(node, ast.Call | ast.Constant):
            name = function.source.source(node.func) if isinstance(node, ast.Call) else str(node.value)
            found += [(name, node)] if _DEVICE_CALL.fullmatch(name) else []
    return sorted(found, key=lambda one: function.source.span(one[1]))


def _renames(before: Statement, after: Statement) -> dict[str, str]:
    """Plain names that have given way to another in all of their places. Never an attribute or a keyword."""
    lines = [one.text.split("\n") for one in (before, after)]
    words = words_of(lines[0])
    names = [name for name, _ in _names(before)]
    candidates = (name for name in sorted(set(names) - set(after.words)) if names.count(name) == words.count(name))
    return {name: new for name in candidates if (new := word_in_place_of(name, *lines))}


def _renamed(function: Statement, names: Mapping[str, str]) -> Statement:
    uses = [(name, start) for name, start in _names(function) if name in names]
    if not all(function.source.text.startswith(*use) for use in uses):  # In an f-string, before Python 3.12.
        return function
    return function.spliced([Splice(start, start + len(name), names[name]) for name, start in uses])


def _names(function: Statement) -> list[tuple[str, int]]:
    """Each use of a name, and each parameter, with where it starts."""
    nodes = (node for node in ast.walk(function.node) if isinstance(node, ast.Name | ast.arg))
    return [(node.id if isinstance(node, ast.Name) else node.arg, function.source.span(node)[0]) for node in nodes]
