"""vLLM's function now returns something else, and your override or replacement does not.

It is an error if yours returns a tuple of the old length, or nothing where vLLM's used to return nothing too.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from mlu_patcher.analysis.cache import remember
from mlu_patcher.analysis.concerns import Concern, Names, first_found, heading_of, names_of
from mlu_patcher.analysis.files.facts import Block
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.names.resolver import Resolver, module_name
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.analysis.overrides import earlier_stand_in, overrides_in
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check import wording
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.rule import rule
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.shapes import type_text, union_members

_NOTHING = 0


class _Result(NamedTuple):
    """What a function returns, as its annotation and its `return` statements say."""

    types: list[str]  # The members of the union, without modules' names. Empty with no annotation.
    length: int | None  # Of the tuple that it always returns, or `_NOTHING`.


@dataclass(frozen=True)
class _Returning(Concern):
    names: Names

    def state(self, vllm: Resolver) -> _Result | None:
        function = first_found(vllm, self.names)
        return _remembered_result(vllm, function) if function else None


@rule("return-mismatch", "warning")
def find(upgrade: Upgrade) -> Iterator[Finding]:
    if upgrade.old is None:
        return
    for file, block, _, new, old, _ in upgrade.once(overrides_in):
        yield from _compare(upgrade, file, block, old, new)
    for stand_in in upgrade.stand_ins(upgrade.new):
        if stand_in.file in upgrade.project.checked and (earlier := earlier_stand_in(stand_in, upgrade)):
            old, new = upgrade.old.follow(earlier.target).symbol, upgrade.new.follow(stand_in.target).symbol
            yield from _compare(upgrade, stand_in.file, stand_in.block, old, new)


def _compare(
    upgrade: Upgrade, file: PythonFile, block: Block, old: Symbol | None, new: Symbol | None
) -> Iterator[Finding]:
    assert upgrade.old is not None
    on_old, on_new, own = upgrade.old.resolver, upgrade.new.resolver, upgrade.new.symbol_of(file, block)
    if not (old and new and own) or {old.kind, new.kind, own.kind} != {"function"}:
        return
    if on_old.lines_of(old) == on_new.lines_of(new):
        return
    before, after = _remembered_result(on_old, old), _remembered_result(on_new, new)
    if before is None or after is None or before == after:
        return
    functions = [heading_of(on_old, old), heading_of(on_new, new), heading_of(on_new, own)]
    if not (functions[0] and functions[1] and functions[2]) or _only_hands_on(functions[2]):
        return
    ours = _result_of(functions[2])
    is_certain = ours.length is not None and before.length == ours.length and _excludes(after, ours.length)
    if is_certain or _has_another_type(upgrade, before, after, ours):
        was, now, mine = (_described(one, by_length=before.length != after.length) for one in functions if one)
        yield Finding(
            "return-mismatch",
            f"`{wording.short(new)}` now returns {now}, and `{'.'.join(block.path[-2:])}` returns {mine}",
            f"it used to return {was}",
            location=file.location(block.line),
            name=str(new),
            headline=f"`{new}` now returns {now}",
            related=upgrade.new.release.place("defined at", new),
            own_severity="error" if is_certain else None,
            concerns=(_Returning(names_of(upgrade, new, old)),),
        )


def _remembered_result(vllm: Resolver, function: Symbol) -> _Result | None:
    def compute() -> _Result | None:
        heading = heading_of(vllm, function)
        return _result_of(heading) if heading else None

    found = remember(("result", *vllm.lines_of(function)), compute)
    return _Result(*found) if found else None


def _excludes(result: _Result, length: int) -> bool:
    if length == _NOTHING:
        return bool(result.types) and not {"None", "Any", "object"}.intersection(result.types)
    return result.length not in (None, _NOTHING, length)


def _has_another_type(upgrade: Upgrade, before: _Result, after: _Result, ours: _Result) -> bool:
    """Callers are ready for a type that is wider, and need nothing that is no longer returned."""
    if (
        not (before.types and after.types)
        or set(after.types) <= {"None"}
        or "Any" in re.findall(r"\w+", " ".join(after.types))
    ):
        return False
    own, lost = set(ours.types or before.types) - {"None"}, set(before.types) - set(after.types) - {"None"}
    may_fit = bool(own & set(after.types)) and (
        not ours.length or ours.length == after.length or own <= set(after.types)
    )
    return not may_fit and any(not _is_taken_for(name, after, upgrade) for name in lost)


def _is_taken_for(old_type: str, after: _Result, upgrade: Upgrade) -> bool:
    """Whether a new type is a base of the old one, or the old class is gone, which is reported where it is used."""
    assert upgrade.old is not None
    form = "type[{}]" if old_type.startswith("type[") else "{}"
    name = old_type[len("type[") : -1] if old_type.startswith("type[") else old_type
    had, has = (view.release.search.catalog.files_defining(name) for view in (upgrade.old, upgrade.new))
    classes = (upgrade.new.resolver.resolve(module_name(file), path).symbol for file, path in has)
    bases = (
        base
        for cls in classes
        if cls and cls.kind == "class"
        for base in upgrade.new.resolver.classes.source_ancestors(cls)
    )
    return bool(had and not has) or any(form.format(base.path[-1]) in after.types for base in bases)


def _result_of(function: syntax.Function) -> _Result:
    members = union_members(function.returns) if function.returns else []
    nodes = list(syntax.walk_scope(function.body))
    lengths = {_length_of(node.value) for node in nodes if isinstance(node, ast.Return)}
    if any(isinstance(node, ast.Yield | ast.YieldFrom) for node in nodes):
        lengths = {None}
    match members:
        case [ast.Subscript(ast.Name("tuple" | "Tuple"), ast.Tuple(items))] if type_text(items[-1]) != "...":
            lengths = lengths - {None} or {len(items)}
        case [ast.Constant(None)]:
            lengths = lengths or {_NOTHING}
    if not lengths and not syntax.always_leaves(function.body):
        lengths = {_NOTHING}
    return _Result(
        sorted({re.sub(r"\w+\.(?=\w)", "", type_text(one)) for one in members}),
        lengths.pop() if len(lengths) == 1 else None,
    )


def _length_of(value: ast.expr | None) -> int | None:
    if isinstance(value, ast.Tuple) and not any(isinstance(item, ast.Starred) for item in value.elts):
        return len(value.elts) or None
    return _NOTHING if syntax.is_none_or_absent(value) else None


def _only_hands_on(function: syntax.Function) -> bool:
    """Whether it only raises, or returns what its base's method does."""
    values = [node.value for node in syntax.walk_scope(function.body) if isinstance(node, ast.Return)]
    callees = [getattr(value.value if isinstance(value, ast.Await) else value, "func", None) for value in values]
    is_base = (isinstance(callee, ast.Attribute) and callee.attr == function.name for callee in callees)
    return all(is_base) if values else syntax.always_leaves(function.body)


def _described(function: syntax.Function, *, by_length: bool) -> str:
    types, length = _result_of(function)
    if length == _NOTHING and set(types) <= {"None"}:
        return "nothing"
    if length and (by_length or not function.returns):
        return f"{length} values"
    return f"`{syntax.equivalent_text(function.returns)}`" if function.returns else "a value with no annotation"
