"""Your call leaves out an optional argument that all of vLLM's own calls have begun to pass.

It is an error if the function has begun to refuse the default, as with `assert name is not None`.
"""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial

from mlu_patcher.analysis.callers import begins_to_pass
from mlu_patcher.analysis.calls import by_position, calls_in
from mlu_patcher.analysis.changed_words import ChangedWords
from mlu_patcher.analysis.concerns import Concern, Names, first_found, heading_of, names_of
from mlu_patcher.analysis.files.facts import Call
from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check import wording
from mlu_patcher.check.findings import Finding, listed
from mlu_patcher.check.rule import rule
from mlu_patcher.manifest.errors import Location
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.signatures import Signature


@dataclass(frozen=True)
class _Needed(Concern):
    """Whether a function always raises if this parameter has its default, `None`."""

    names: Names
    parameter: str

    @property
    def subject(self) -> str:
        return f"{self.parameter} is needed"

    def state(self, vllm: Resolver) -> bool | None:
        function = first_found(vllm, self.names)
        if function is None or function.kind != "function":
            return None
        is_tested = any(f"{self.parameter} is " in line for line in vllm.lines_of(function))
        heading = heading_of(vllm, function) if is_tested else None
        return heading is not None and _refuses_none(heading, self.parameter)

    def is_broken_by(self, before: bool, after: bool) -> bool:
        return after and not before


@rule("argument-omitted", "warning")
def find(upgrade: Upgrade) -> Iterator[Finding]:
    if upgrade.old is None:
        return
    callee_in = cache(lambda finder, *call: finder(*call))
    concern_for = cache(partial(_concern, upgrade))
    for file in upgrade.project.checked:
        for call, finder in calls_in(file):
            callee = callee_in(finder, upgrade.new, file, call.chain, call.scope, call.class_line)
            if callee is None or not is_vllm(callee.function.module) or "**" in call.keywords or "*" in call.positional:
                continue
            left_out, old = _left_out(call, callee.signature), upgrade.old_at(file, call.line, call.column)
            earlier = (
                callee_in(finder, old, file, call.chain, call.scope, call.class_line) if left_out and old else None
            )
            names = names_of(upgrade, callee.function, earlier.function) if earlier else ()
            if omitted := {name: found for name in left_out if names and (found := concern_for(names, name))}:
                yield _finding(upgrade, callee.function, omitted, file.location(call.line, call.column))


def _left_out(call: Call, signature: Signature) -> list[str]:
    given = {*call.keywords, *(one.name for one in signature.of_kind("positional", "either")[: len(by_position(call))])}
    return [parameter.name for parameter in signature if parameter.optional and parameter.name not in given]


def _concern(upgrade: Upgrade, names: Names, parameter: str) -> Concern | None:
    """What has come to ask for the argument, if anything has."""
    assert upgrade.old is not None
    added = upgrade.once(ChangedWords).added  # A call by position has only the function's name.
    changed_files = added.files_with(parameter) or added.files_with(names[0].name)
    if not changed_files:
        return None
    needed = _Needed(names, parameter)
    if (
        added.files_with(parameter)
        and needed.state(upgrade.new.resolver)
        and needed.state(upgrade.old.resolver) is False
    ):
        return needed
    return begins_to_pass(upgrade.old.release, upgrade.new.release, names, parameter, changed_files, needs_all=True)


def _finding(upgrade: Upgrade, callee: Symbol, omitted: dict[str, Concern], where: Location) -> Finding:
    needed = [name for name, concern in omitted.items() if isinstance(concern, _Needed)]
    if needed:
        message = f"`{wording.short(callee)}` now raises without {listed(needed)}, which this call leaves out"
    else:
        message = f"vLLM's own calls of `{wording.short(callee)}` now pass {listed(omitted)}, and this one does not"
    return Finding(
        "argument-omitted",
        message,
        location=where,
        name=str(callee),
        headline=f"calls of `{callee}` leave out {listed(needed or omitted)}",
        particular="",
        related=upgrade.new.release.place("defined at", callee),
        own_severity="error" if needed else None,
        concerns=tuple(omitted.values()),
    )


def _refuses_none(function: syntax.Function, name: str) -> bool:
    """By a statement that every call reaches."""
    arguments = function.args
    by_place = zip(reversed([*arguments.posonlyargs, *arguments.args]), reversed(arguments.defaults), strict=False)
    defaults = {
        one.arg: value for one, value in [*by_place, *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)]
    }
    if not (defaults.get(name) and syntax.is_none_or_absent(defaults[name])):
        return False
    for statement in function.body:
        match statement:
            case ast.Assert(ast.Compare(ast.Name(tested), [ast.IsNot()], [ast.Constant(None)])) if tested == name:
                return True
            case ast.If(ast.Compare(ast.Name(tested), [ast.Is()], [ast.Constant(None)]), [ast.Raise()]) if (
                tested == name
            ):
                return True
        may_return = any(isinstance(node, ast.Return) for node in syntax.walk_scope([statement]))
        if may_return or name in syntax.bound_names([statement]):
            return False
    return False
