"""Upstream's two versions of a function with the names that the copy uses, so that a mere name is no conflict."""

import ast
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from mlu_patcher.analysis.code import words_of
from mlu_patcher.merge.statements import Statement, standing_alone
from mlu_patcher.pycode.text import Splice
from mlu_patcher.rebase.evidence import new_name_of

_DEVICE_CALL = re.compile(r"torch\.(?:cuda|accelerator)\.\w+")


class Respelled(NamedTuple):
    base: Statement
    theirs: Statement
    passed_over: list[str]  # Upstream's new names for what the copy does in its own way.


def respelled(base: Statement, ours: Statement, theirs: Statement, can_be_checked: Callable[[str], bool]) -> Respelled:
    """`can_be_checked` tells whether a call of one of the file's names would be reported if it did not fit."""
    variables, parameters = _variables(base), _parameters(base)
    # A parameter must follow upstream's new name, since calls may use it.
    renamed = {old: new for old, new in _renames(base, theirs).items() if old in variables - parameters}
    # A copy that has both names is not done with the rename.
    theirs = _renamed(theirs, {new: old for old, new in renamed.items() if not {old, new}.issubset(ours.words)})
    own = {old: new for old, new in _own_names(base, ours, can_be_checked).items() if new not in theirs.words}
    theirs, passed_over = _with_old_device_calls(base, ours, theirs)
    return Respelled(_renamed(base, own), _renamed(theirs, own), passed_over)


def respelled_after_a_merge(
    base: Statement, ours: Statement, theirs: Statement, can_be_checked: Callable[[str], bool]
) -> tuple[Statement, Statement]:
    """For a copy that may have the new version's shape. Only names that upstream has not changed are the copy's."""
    own = _own_names(theirs, ours, can_be_checked)
    own = {old: new for old, new in own.items() if old in base.words and new not in base.words}
    return _renamed(base, own), _renamed(theirs, own)


def _own_names(original: Statement, ours: Statement, can_be_checked: Callable[[str], bool]) -> dict[str, str]:
    local = _variables(original) | _parameters(original)
    return {old: new for old, new in _renames(original, ours).items() if old in local or can_be_checked(new)}


def _with_old_device_calls(base: Statement, ours: Statement, theirs: Statement) -> tuple[Statement, list[str]]:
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
    return _spliced(theirs, splices), passed_over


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
    return {name: new for name in candidates if (new := new_name_of(name, *lines))}


def _renamed(function: Statement, names: Mapping[str, str]) -> Statement:
    uses = [(name, start) for name, start in _names(function) if name in names]
    if not all(function.source.text.startswith(*use) for use in uses):  # In an f-string, before Python 3.12.
        return function
    return _spliced(function, [Splice(start, start + len(name), names[name]) for name, start in uses])


def _spliced(function: Statement, splices: list[Splice]) -> Statement:
    if not splices:
        return function
    source = function.source
    text, after_it = source.spliced(splices), len(source.text) - function.end
    return standing_alone(text[source.start_of_line(function.start) : len(text) - after_it])


def _names(function: Statement) -> list[tuple[str, int]]:
    """Each use of a name, and each parameter, with where it starts."""
    nodes = (node for node in ast.walk(function.node) if isinstance(node, ast.Name | ast.arg))
    return [(node.id if isinstance(node, ast.Name) else node.arg, function.source.span(node)[0]) for node in nodes]


def _parameters(function: Statement) -> set[str]:
    return {node.arg for node in ast.walk(function.node) if isinstance(node, ast.arg)}


def _variables(function: Statement) -> set[str]:
    shared = [node for node in ast.walk(function.node) if isinstance(node, ast.Global | ast.Nonlocal)]
    names = (node for node in ast.walk(function.node) if isinstance(node, ast.Name))
    stored = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    return stored.difference(*(node.names for node in shared))
