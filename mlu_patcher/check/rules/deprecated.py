"""vLLM has deprecated this name or argument, so a coming release will remove it. The help has vLLM's own advice."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache, partial

from mlu_patcher.analysis.calls import callee_of, calls_in
from mlu_patcher.analysis.code import statement_of
from mlu_patcher.analysis.concerns import Concern
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.members import own_member
from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.analysis.names.symbols import Scope, Symbol
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check import wording
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.rule import rule
from mlu_patcher.manifest.names import Target
from mlu_patcher.pycode import syntax

_SAYS_SO = re.compile("[Dd]eprecat")
_WARNING = ("warn", "warning", "warning_once")


@dataclass(frozen=True)
class _Deprecation(Concern):
    name: Target
    keyword: str = ""

    @property
    def subject(self) -> str:
        return self.keyword

    def state(self, vllm: Resolver) -> bool:
        return self.advice(vllm) is not None

    def is_broken_by(self, before: bool, after: bool) -> bool:
        return after and not before

    def advice(self, vllm: Resolver) -> str | None:
        """None unless it is deprecated."""
        module, path = self.name.module, self.name.path
        scope = vllm.scope(module) or Scope({})
        if len(path) == 1 and "__getattr__" in scope.names and path[0] not in scope.names and not self.keyword:
            is_served = path[0] in scope.lazy or (scope.unknown and not vllm.exists(f"{module}.{path[0]}"))
            shim = vllm.resolve(module, ["__getattr__"]).symbol if is_served else None
            return _of_shim(_text_of(vllm, shim), path[0])
        symbol = vllm.resolve(module, path).symbol
        if symbol is None or symbol.kind == "module":
            return _first_warning(_module_statements(vllm.text(module))) if not path else None
        constructor = own_member(vllm, symbol, "__init__") if symbol.kind == "class" else None
        found = (_of_definition(_text_of(vllm, one), self.keyword) for one in (symbol, constructor))
        return next((advice for advice in found if advice is not None), None)


@rule("deprecated", "warning")
def find(upgrade: Upgrade) -> Iterator[Finding]:
    """With no baseline there is nothing new to tell."""
    if upgrade.old is None:
        return
    on_new, on_old = (cache(partial(_Deprecation.advice, vllm=view.resolver)) for view in (upgrade.new, upgrade.old))
    for file in upgrade.project.checked:
        for line, column, deprecation in _uses(upgrade, file):
            advice = on_new(deprecation)
            if advice is None or on_old(deprecation) is not None:
                continue
            name, keyword = deprecation.name, deprecation.keyword
            message = f"the argument `{keyword}` of `{name}` is deprecated" if keyword else f"`{name}` is deprecated"
            now_at = upgrade.new.follow(name).symbol
            moved = (str(now_at),) if now_at and name.path and str(now_at) != str(name) else ()
            advice = advice or "".join(f"it is now `{place}`" for place in moved)
            where = file.location(line, column)
            yield Finding(
                "deprecated",
                message,
                advice,
                suggestions=moved,
                location=where,
                name=str(name),
                concerns=(deprecation,),
            )


def _uses(upgrade: Upgrade, file: PythonFile) -> Iterator[tuple[int, int, _Deprecation]]:
    for one in (one for one in file.facts.imports if is_vllm(one.module)):
        yield one.line, one.column, _Deprecation(Target(one.module, ()))
        yield one.line, one.column, _Deprecation(Target(one.module, one.path))
    for use in file.facts.uses:
        hops = (hop for hop in upgrade.new.hops(file, use.chain, use.scope) if is_vllm(hop.owner.module))
        yield from ((use.line, use.column, _Deprecation(hop.wanted)) for hop in hops)
    callee_in = cache(lambda finder, *call: finder(upgrade.new, file, *call))
    for call, finder in calls_in(file):
        callee = callee_in(finder, call.chain, call.scope, call.class_line)
        if callee and is_vllm(callee.function.module):
            name = wording.target_of(callee.function)
            by_place = [parameter.name for parameter in callee.signature[: len(call.positional)]]
            keywords = [*([""] if call.class_line or finder is not callee_of else []), *by_place, *call.keywords]
            yield from ((call.line, call.column, _Deprecation(name, keyword)) for keyword in keywords)


def _text_of(vllm: Resolver, symbol: Symbol | None) -> str:
    """Empty unless it is worth parsing. Of a class, only the decorators are."""
    if symbol is None or symbol.kind not in ("function", "class") or not is_vllm(symbol.module):
        return ""
    if symbol.kind == "class" and not _SAYS_SO.search(" ".join(symbol.definition.decorators)):
        return ""
    text = "\n".join(vllm.lines_of(symbol))
    return text if _SAYS_SO.search(text) else ""


@lru_cache(maxsize=256)
def _of_definition(text: str, keyword: str) -> str | None:
    definition = statement_of(text.split("\n"))
    if not isinstance(definition, syntax.Defining):
        return None
    for decorator in (one for one in definition.decorator_list if isinstance(one, ast.Call)):
        name = syntax.last_name(syntax.dotted(decorator.func) or "")
        if name == "deprecated" and not keyword:
            return _text_in(decorator)
        if name == "deprecate_kwargs" and keyword in map(syntax.text_of, decorator.args):
            return ""
    if not keyword:
        return _first_warning(definition.body)
    tests = (one for one in definition.body if isinstance(one, ast.If) and _tests_for(one.test, keyword))
    return _first_warning([statement for test in tests for statement in test.body])


def _tests_for(test: ast.expr, name: str) -> bool:
    """Whether it holds when the argument is given."""
    match test:
        case ast.Name(tested) | ast.Compare(ast.Name(tested), [ast.IsNot()]):
            return tested == name
    return False


def _of_shim(text: str, name: str) -> str | None:
    """For a name that a module's `__getattr__` serves. Branches for other names do not count."""
    waiting = list(getattr(statement_of(text.split("\n")), "body", ()))
    while waiting:
        statement = waiting.pop(0)
        if (advice := _first_warning([statement])) is not None:
            return advice
        if isinstance(statement, ast.If):
            tested = set(filter(None, map(syntax.text_of, ast.walk(statement.test))))
            waiting = [*(statement.body if name in tested or not tested else []), *statement.orelse, *waiting]
    return None


@lru_cache(maxsize=64)
def _module_statements(text: str) -> list[ast.stmt]:
    try:
        return syntax.parse(text).body if re.search(r"\n[\w.]+\.warn\w*\(", text) else []
    except syntax.UNPARSABLE:
        return []


def _first_warning(statements: list[ast.stmt]) -> str | None:
    """Among those that run with no further condition."""
    for statement in statements:
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(attr=name)) as call) if name in _WARNING:
                if any(_SAYS_SO.search(syntax.dotted(one) or syntax.text_of(one) or "") for one in ast.walk(call)):
                    return _text_in(call)
    return None


def _text_in(call: ast.Call) -> str:
    """Empty if it is computed."""
    text = syntax.text_of(call.args[0]) or "" if call.args else ""
    return "" if "%s" in text else " ".join(text.split())
