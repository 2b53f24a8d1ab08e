"""Changes in what makes vLLM choose a patched class over another, as when a second model runner becomes the default."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from mlu_patcher.analysis.cache import ObjectEntry
from mlu_patcher.analysis.code import code_lines, shared_statement
from mlu_patcher.analysis.concerns import Code, Concern, first_found
from mlu_patcher.analysis.members import own_member
from mlu_patcher.analysis.names.entries import resolve_target
from mlu_patcher.analysis.names.resolver import Resolver, module_name
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.analysis.release import Release, is_vllm
from mlu_patcher.check.findings import Finding, listed
from mlu_patcher.manifest.names import Target
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.shapes import digest_of

_MOST_HOPS = 3  # From a test to the settings behind it.


class _ClassChoice(NamedTuple):
    """An `if` with the class in one branch and a rival in another."""

    tests: list[ast.expr]
    rivals: list[str]


@dataclass(frozen=True)
class _Choosing(Concern):
    """The tests by which one function chooses a class, with its own attributes written out."""

    function: Target
    cls: Target

    def state(self, vllm: Resolver) -> str | None:
        function = first_found(vllm, (self.function,))
        tests = function and [test for choice in _choices(vllm, function, self.cls) for test in choice.tests]
        return None if tests is None else digest_of(tests)


def changed_choices(cls: Symbol, old: Release, new: Release) -> list[Finding]:
    """For a class that a patch changes. The findings have no place yet."""
    if cls.kind != "class" or not is_vllm(cls.module):
        return []
    entry = ObjectEntry("choices", old.search.tree.identity, new.search.tree.identity, str(cls))
    with suppress(LookupError):
        return list(entry.read())
    return list(entry.write(list(_changed_choices(cls, old, new))))


def _changed_choices(cls: Symbol, old: Release, new: Release) -> Iterator[Finding]:
    name = Target(cls.module, cls.path)
    if old.target(name).state != "present":
        return
    for function in _functions_naming(cls, new):
        choices = list(_choices(new.resolver, function, name))
        if not choices:
            continue
        choosing = _Choosing(Target(function.module, function.path), name)
        settings = _settings_behind([test for choice in choices for test in choice.tests], new)
        concerns: list[Concern] = [choosing, *(Code((setting,)) for setting in settings)]
        changed = [one for one in concerns if one.state(old.resolver) not in (None, one.state(new.resolver))]
        if changed and settings:  # With no setting behind it, the choice is made for each input anew.
            rivals = listed(dict.fromkeys(rival for choice in choices for rival in choice.rivals), 2)
            parts = [
                str(one.names[0].key or ".".join(one.names[0].path)) if isinstance(one, Code) else "its test"
                for one in changed
            ]
            yield Finding(
                "choice-changed",
                f"what makes `{'.'.join(function.path)}` choose the patched `{name}` over {rivals} has changed",
                f"look at {listed(parts)}: the patch does nothing where vLLM takes the other class".replace(
                    "`its test`", "its test"
                ),
                name=str(name),
                related=new.place("chosen in", function),
                own_severity="warning",
                concerns=tuple(concerns),
            )


def _functions_naming(cls: Symbol, release: Release) -> Iterator[Symbol]:
    """Those that may make it, under a condition."""
    name = re.escape(cls.path[-1]).encode()
    made = re.compile(rb"%s(?:\((?<!class %s\()| as | if |(?<=else %s))" % (name, name, name))
    for file, data in release.search.contents:
        for path, text in release.search.blocks(file).items() if made.search(data) else ():
            if "if " in text and not text.startswith("\nclass ") and made.search(text.encode()):
                symbol = release.resolver.resolve(module_name(file), path).symbol
                yield from [symbol] if symbol and symbol.kind == "function" else []


def _choices(vllm: Resolver, function: Symbol, cls: Target) -> Iterator[_ClassChoice]:
    statement = shared_statement(vllm.lines_of(function))
    for block in (getattr(node, "body", []) for node in syntax.walk(statement) if isinstance(node, ast.stmt)):
        for position, node in enumerate(block):
            node = _as_statement(node)
            if isinstance(node, ast.If):
                tests, branches = _branches(node, block[position + 1 :])
                taken = [use for branch in branches for use, _ in _calls_in(branch)]
                if sum(map(bool, branches)) < 2 or len(set(taken)) == len(taken):  # A rival has the same use.
                    continue
                made = [_made_in(branch, statement, function, vllm) for branch in branches]
                uses = {use for classes in made for use, one in classes if str(one) == str(cls)}
                others = (one for classes in made for use, one in classes if use in uses)
                # A subclass inherits the patch.
                rivals = [str(one) for one in others if str(cls) not in map(str, vllm.classes.source_ancestors(one))]
                if rivals:
                    yield _ClassChoice(
                        [value for test in tests for value in _written_out(test, function, vllm)], rivals
                    )


def _as_statement(node: ast.stmt) -> ast.stmt:
    """The `if` that says the same as `A() if test else B()`, `(A if test else B)()` or `cls = A if test else B`."""
    match node:
        case ast.Assign(value=ast.IfExp() as choice) | ast.Return(ast.IfExp() as choice):
            pass
        case ast.Assign(value=ast.Call(ast.IfExp() as choice)) | ast.Return(ast.Call(ast.IfExp() as choice)):
            pass
        case _:
            return node
    body, orelse = (one if isinstance(one, ast.Call) else ast.Call(one, [], []) for one in (choice.body, choice.orelse))
    return ast.If(choice.test, [ast.Return(body)], [ast.Return(orelse)])


def _branches(node: ast.If, following: list[ast.stmt]) -> tuple[list[ast.expr], list[list[ast.stmt]]]:
    """The tests of it and its `elif`s, and the code for each outcome."""
    tests, branches = [node.test], [node.body]
    while len(node.orelse) == 1 and isinstance(node.orelse[0], ast.If):
        node = node.orelse[0]
        tests.append(node.test)
        branches.append(node.body)
    return tests, [*branches, node.orelse or (following if all(map(syntax.always_leaves, branches)) else [])]


def _made_in(branch: list[ast.stmt], whole: ast.AST, function: Symbol, vllm: Resolver) -> list[tuple[str, Symbol]]:
    """The classes that the branch itself makes an object of, each with what it is assigned to."""
    imported, found = {}, []
    for node in [*getattr(whole, "body", ()), *branch]:
        if isinstance(node, ast.ImportFrom):
            module = syntax.absolute_module(node, vllm.package_of(function.module))
            imported.update({alias.asname or alias.name: f"{module}:{alias.name}" for alias in node.names})
    for use, callee in _calls_in(branch):
        name = syntax.dotted(callee) or "?"
        symbol = vllm.reference(function.module, imported.get(name, name)).symbol
        found += [(use, symbol)] if symbol and symbol.kind == "class" else []
    return found


def _calls_in(branch: list[ast.stmt]) -> Iterator[tuple[str, ast.expr]]:
    for node in branch:
        match node:
            case ast.Assign([target], ast.Call(callee)) | ast.AnnAssign(target, _, ast.Call(callee)):
                yield syntax.dotted(target) or "", callee
            case ast.Return(ast.Call(callee)):
                yield "return", callee


def _written_out(test: ast.expr, function: Symbol, vllm: Resolver) -> list[ast.expr]:
    """The test, and the values that this function or its class's constructor gives to the names in it."""
    owner = vllm.resolve(function.module, function.path[:-1]).symbol
    constructor = own_member(vllm, owner, "__init__") if owner and owner.kind == "class" else None
    names, values = set(map(syntax.dotted, ast.walk(test))) - {None}, [test]
    for setter in dict.fromkeys("\n".join(vllm.lines_of(one)) for one in (function, constructor) if one):
        for node in syntax.walk(shared_statement(setter.split("\n"))):
            match node:
                case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                    values += [value] if syntax.dotted(target) in names else []
    return values


def _settings_behind(code: list[ast.expr], release: Release) -> list[Target]:
    """The members of vLLM's configs and the environment variables that the code reads, and those that they read."""
    found: dict[Target, None] = {}
    waiting: list[ast.AST] = [*code]
    for _ in range(_MOST_HOPS):
        reads = (node for root in waiting for node in ast.walk(root) if isinstance(node, ast.Attribute))
        names = dict.fromkeys(node.attr for node in reads if not node.attr.endswith("config"))
        settings = [setting for name in names for setting in _settings_named(name, release) if setting not in found]
        found.update(dict.fromkeys(settings))
        symbols = filter(None, (resolve_target(release.resolver, setting).symbol for setting in settings))
        waiting = [shared_statement(code_lines(release.resolver, symbol)) for symbol in symbols]
    return list(found)


def _settings_named(name: str, release: Release) -> list[Target]:
    """Nothing for a name that several configs have."""
    if name.startswith("VLLM_"):
        return [Target("vllm.envs", ("environment_variables",), name)]
    search = release.search
    in_configs = ((file, cls) for file, cls in search.catalog.classes() if file.startswith(("config/", "config.py")))
    classes = ((module_name(file), (cls,)) for file, cls in in_configs if name in search.blocks(file)[cls,])
    members = (Target(module, (*path, name)) for module, path in classes)
    found = [one for one in members if (answer := release.target(one)).state == "present" and not answer.inherited]
    return found if len(found) == 1 else []
