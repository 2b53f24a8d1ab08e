"""vLLM has changed code that yours wraps or takes the place of. The finding has the diff.

It covers a function under a monkey patch, a method that you override without calling it, and the value of an attribute
that both constructors set. Annotations, variables' names, logging and the wording of errors do not count.
Nor does a replacement that only raises or returns a constant. A copy gets `copy-stale`.
"""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from operator import ne

from mlu_patcher.analysis import code
from mlu_patcher.analysis.concerns import Concern, Names, first_found, names_of
from mlu_patcher.analysis.drift import TargetSource
from mlu_patcher.analysis.files.facts import Block
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.members import CONSTRUCTORS, attributes_in
from mlu_patcher.analysis.monkey_patches import monkey_patches
from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.analysis.originals import copies_of
from mlu_patcher.analysis.overrides import Override, overrides_in
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check import wording
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.rule import rule
from mlu_patcher.manifest.errors import Location
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.shapes import digest_of, is_filler


@dataclass(frozen=True)
class _Behaviour(Concern):
    """What a function does, or with `attribute` what it sets that to."""

    names: Names
    attribute: str = ""

    def state(self, vllm: Resolver) -> tuple[str, ...] | None:
        function = first_found(vllm, self.names)
        if function is None or function.kind != "function":
            return None
        text = "\n".join(vllm.lines_of(function))
        if not self.attribute:
            return _behaviour_of(text)
        return (_values_in(text)[self.attribute],) if self.attribute in _values_in(text) else None

    def is_broken_by(self, before: tuple[str, ...], after: tuple[str, ...]) -> bool:
        return all(map(ne, before, after))


@rule("original-changed", "warning")
def find(upgrade: Upgrade) -> Iterator[Finding]:
    if upgrade.old is None:
        return
    copies = {(copy.file, copy.block.line) for copy in upgrade.once(copies_of) if copy.block}
    yield from _of_monkey_patches(upgrade, copies)
    replaced = {(one.file, one.path) for one in upgrade.replacements}  # Those have `upstream-changed`.
    for override in upgrade.once(overrides_in):
        file, block = override.file, override.block
        if (file, block.line) not in copies and (file.path, tuple(block.path[:-1])) not in replaced:
            yield from (
                _of_constructor(upgrade, override) if block.path[-1] in CONSTRUCTORS else _of_method(upgrade, override)
            )


def _of_monkey_patches(upgrade: Upgrade, copies: set[tuple[PythonFile, int]]) -> Iterator[Finding]:
    assert upgrade.old is not None
    stand_ins = upgrade.stand_ins(upgrade.new)
    left_out = {
        one.target
        for one in stand_ins
        if (one.file, one.block.line) in copies or _is_a_stub(one.file.code_of(one.block))
    }
    earlier = {patch.place: patch for patch in monkey_patches(upgrade, upgrade.old)}
    seen = set()
    for patch in monkey_patches(upgrade, upgrade.new):
        if patch.place not in earlier or patch.file not in upgrade.project.checked or patch.target in left_out:
            continue
        old, new = upgrade.old.follow(earlier[patch.place].target).symbol, upgrade.new.follow(patch.target).symbol
        if old and new and (patch.holder, str(new)) not in seen:  # One function is often assigned in several modules.
            seen.add((patch.holder, str(new)))
            yield from _if_changed(upgrade, old, new, patch.file.location(patch.line, patch.column), "this patches")


def _of_method(upgrade: Upgrade, override: Override) -> Iterator[Finding]:
    file, block, _, new, old, _ = override
    assert upgrade.old is not None
    if old is None or new is None or upgrade.old.resolver.lines_of(old) == upgrade.new.resolver.lines_of(new):
        return
    if not (
        _calls_its_base(file, block)
        or _is_a_stub(file.code_of(block))
        or _is_a_stub(upgrade.new.resolver.lines_of(new))
    ):
        yield from _if_changed(upgrade, old, new, file.location(block.line), f"`{'.'.join(block.path[-2:])}` overrides")


def _of_constructor(upgrade: Upgrade, override: Override) -> Iterator[Finding]:
    file, block, _, new, old, _ = override
    assert upgrade.old is not None
    if old is None or new is None or old.kind != "function" or new.kind != "function":
        return
    before, after = ("\n".join(view.resolver.lines_of(one)) for view, one in ((upgrade.old, old), (upgrade.new, new)))
    if before == after:
        return
    ours, was, now = file.code_of(block), _values_in(before), _values_in(after)
    for name, line in attributes_in(ours).assigned.items():
        if name in was and name in now and now[name] not in (was[name], _values_in("\n".join(ours)).get(name)):
            diff = code.unified_diff(
                _lines_setting(name, before), _lines_setting(name, after), upgrade.old.label, upgrade.new.label
            )
            yield Finding(
                "original-changed",
                f"this sets `{name}`, which `{wording.short(new)}` now gives another value",
                location=file.location(block.first_line + line),
                name=f"{new.module}:{'.'.join([*new.path[:-1], name])}",
                diff=diff,
                related=upgrade.new.release.place("now at", new),
                concerns=(_Behaviour(names_of(upgrade, new, old), name),),
            )


def _if_changed(upgrade: Upgrade, old: Symbol, new: Symbol, where: Location, subject: str) -> Iterator[Finding]:
    """Edits are the user's own changes, so it is upstream's text that counts."""
    assert upgrade.old is not None
    if not (is_vllm(old.module) and is_vllm(new.module)):
        return
    behaviour, versions = _Behaviour(names_of(upgrade, new, old)), []
    for view, symbol in ((upgrade.old, old), (upgrade.new, new)):
        upstream, name = view.release.upstream, wording.target_of(symbol)
        versions.append(TargetSource(upstream, name, upstream.target(name).symbols[:1]))
    before, after = versions
    if not (before.symbols and after.symbols) or before.lines == after.lines or {old.kind, new.kind} != {"function"}:
        return
    if behaviour.is_broken_by(*(_behaviour_of("\n".join(version.lines)) for version in versions)):
        yield Finding(
            "original-changed",
            f"{subject} `{new}`, which has changed",
            location=where,
            name=str(new),
            headline=f"`{new}` has changed under code that wraps or replaces it",
            particular="",
            diff=code.unified_diff(before.lines, after.lines, before.label, after.label),
            related=upgrade.new.release.place("now at", new),
            concerns=(behaviour,),
        )


def _calls_its_base(file: PythonFile, method: Block) -> bool:
    nodes = syntax.walk(code.shared_statement(file.code_of(method)))
    named = (node for node in nodes if isinstance(node, ast.Attribute) and node.attr == method.path[-1])
    owners = (node.value.func if isinstance(node.value, ast.Call) else node.value for node in named)
    return any(syntax.dotted(owner) == "super" or syntax.dotted(owner) in file.facts.names for owner in owners)


def _is_a_stub(lines: list[str]) -> bool:
    """Whether it only raises or gives a constant. That is a decision, which no change on the other side affects."""
    match getattr(_without_noise("\n".join(lines)), "body", []):
        case [] | [ast.Raise()] | [ast.Return(None | ast.Constant())] | [ast.Expr(ast.Constant())]:
            return True
    return False


@lru_cache(maxsize=256)
def _behaviour_of(text: str) -> tuple[str, str]:
    """Two digests: with its parameters known by name, and by position. A renamed or a new one changes only one."""
    function = _without_noise(text)
    if not isinstance(function, syntax.Function):
        return "", ""
    parameters = [parameter.arg for parameter in syntax.parameters_of(function)]
    own = [name for name in dict.fromkeys(syntax.bound_names(function.body)) if name not in parameters]
    return _digest_without(own, function), _digest_without(parameters, function, "parameter")


def _digest_without(names: list[str], function: syntax.Function, label: str = "variable") -> str:
    """It replaces these names by numbers, in the tree too."""
    numbers = {name: f"{label} {number}" for number, name in enumerate(names)}
    for node in syntax.walk(function):
        if isinstance(node, ast.Name):
            node.id = numbers.get(node.id, node.id)
    return digest_of(function.body)


@lru_cache(maxsize=64)
def _values_in(text: str) -> dict[str, str]:
    """A digest of the values that a method gives to each attribute of `self`."""
    values: dict[str, list[ast.AST]] = {}
    for name, node in _assignments_in(text):
        values.setdefault(name, []).append(node.value)
    return {name: digest_of(nodes) for name, nodes in values.items()}


def _lines_setting(name: str, text: str) -> list[str]:
    lines = ["", "", *text.split("\n")]
    statements = (node for assigned, node in _assignments_in(text) if assigned == name)
    return [line for node in statements for line in lines[node.lineno : (node.end_lineno or 0) + 1]]


def _assignments_in(text: str) -> Iterator[tuple[str, ast.Assign]]:
    for node in syntax.walk(_without_noise(text)):
        match node:
            case ast.Assign([ast.Attribute(ast.Name("self"), name)]):
                yield name, node


def _without_noise(text: str) -> ast.AST:
    """A function without annotations, imports, logging and the wording of its errors."""
    function = code.statement_of(text.split("\n")) or ast.Pass()
    for node in syntax.walk(function):
        for field in ("body", "orelse", "finalbody"):
            if isinstance(block := getattr(node, field, None), list):
                setattr(node, field, [_untyped(one) for one in block if not _is_noise(one)])
        if isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call):
            node.exc = node.exc.func
        elif isinstance(node, ast.Assert):
            node.msg = None
    return function


def _is_noise(statement: ast.stmt) -> bool:
    match statement:
        case ast.Import() | ast.ImportFrom() | ast.AnnAssign(value=None):
            return True
        case ast.Expr(ast.Call(ast.Attribute(ast.Name("logger")))):
            return True
    return is_filler(statement)


def _untyped(statement: ast.stmt) -> ast.stmt:
    if isinstance(statement, ast.AnnAssign) and statement.value:
        return ast.copy_location(ast.Assign([statement.target], statement.value), statement)
    return statement
