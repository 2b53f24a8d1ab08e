"""vLLM's own calls of one of its functions or classes."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from mlu_patcher.analysis.cache import remember
from mlu_patcher.analysis.calls import by_position, parameters_for_callers
from mlu_patcher.analysis.code import statements_of
from mlu_patcher.analysis.concerns import Concern, Names, first_found
from mlu_patcher.analysis.files.facts import Call
from mlu_patcher.analysis.names.resolver import Resolver, module_name
from mlu_patcher.analysis.names.symbols import Scope, Symbol
from mlu_patcher.analysis.release import Release, is_vllm
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.signatures import Signature


class UpstreamCall(NamedTuple):
    caller: Symbol  # The function, or the statement outside any, that holds it.
    call: Call  # Its arguments are without `self`.
    is_certain: bool  # Else only the method's name says what is called.

    def passes(self, name: str, signature: Signature) -> bool:
        by_place = [parameter.name for parameter in signature.of_kind("positional", "either")]
        return name in self.call.keywords or name in by_place[: len(by_position(self.call))]

    @property
    def unpacks(self) -> bool:
        return "*" in self.call.positional or "**" in self.call.keywords


def called_as(callee: Symbol) -> str:
    """The name in a call of it."""
    return callee.path[-2] if callee.path[-1] == "__init__" and callee.path[1:] else callee.path[-1]


def files_calling(release: Release, callee: Symbol) -> list[str]:
    """Those that may, also once they are edited."""
    edited = (release.resolver.file_of(module) for module in release.edited)
    return sorted({*release.search.files_with(called_as(callee)), *filter(None, edited)})


def calls_of(vllm: Resolver, callee: Symbol, files: Iterable[str]) -> Iterator[UpstreamCall]:
    """Those in these files. A constructor is called through its class's own name, or through `super()`."""
    words = {f"{called_as(callee)}(", f".{callee.path[-1]}("}
    for module in map(module_name, files):
        if not any(word in vllm.text(module) for word in words):
            continue
        for caller in _definitions_in(module, (), vllm.scope(module) or Scope({})):
            text = "\n".join(vllm.lines_of(caller))
            if any(word in text for word in words):
                yield from _calls_by(vllm, caller, text, callee)


def _definitions_in(module: str, path: tuple[str, ...], scope: Scope) -> Iterator[Symbol]:
    for definition in (one for name in scope.names for one in scope.get(name) if one.name == name):
        if definition.kind == "class":
            yield from _definitions_in(module, (*path, definition.name), Scope(definition.members))
        elif definition.kind in ("function", "value"):
            yield Symbol(module, (*path, definition.name), definition)


def _calls_by(vllm: Resolver, caller: Symbol, text: str, callee: Symbol) -> Iterator[UpstreamCall]:
    calls, imported = _calls_in(text, vllm.package_of(caller.module))
    for call in calls:
        owner, _, name = call.chain.rpartition(".")
        if name not in (called_as(callee), callee.path[-1]):
            continue
        call = call._replace(line=caller.definition.first_line + call.line - 2)
        found = _called(vllm, caller, call.chain, imported)
        if found is None and callee.path[1:] and callee.kind == "function" and owner and name != "__init__":
            yield UpstreamCall(caller, call, is_certain=False)
        elif found and str(found).removesuffix(".__init__") == str(callee).removesuffix(".__init__"):
            passes_self = call.positional[:1] == ["self"] and owner in callee.path
            yield UpstreamCall(caller, call._replace(positional=call.positional[passes_self:]), is_certain=True)


def _called(vllm: Resolver, caller: Symbol, chain: str, imported: dict[str, str]) -> Symbol | None:
    root, dot, rest = chain.partition(".")
    if root not in ("self", "cls", "super()"):
        return vllm.reference(caller.module, imported.get(root, root) + dot + rest).symbol
    holder = vllm.resolve(caller.module, caller.path[:-1]).symbol
    if holder is None or holder.kind != "class" or "." in rest:
        return None
    classes = vllm.classes.source_ancestors(holder)[1:] if root == "super()" else [holder]
    return next(filter(None, (vllm.classes.member(cls, rest).symbol for cls in classes)), None)


@lru_cache(maxsize=1024)
def _calls_in(text: str, package: str) -> tuple[list[Call], dict[str, str]]:
    """With what the code's own imports bind."""
    calls, imported = [], {}
    for node in (node for statement in statements_of(text.split("\n")) for node in syntax.walk(statement)):
        if isinstance(node, ast.ImportFrom):
            module = syntax.absolute_module(node, package)
            imported.update({alias.asname or alias.name: f"{module}:{alias.name}" for alias in node.names})
        elif isinstance(node, ast.Call):
            calls.append(Call.of(node, syntax.dotted(node.func) or _method_of_an_expression(node.func)))
    return calls, imported


def _method_of_an_expression(callee: ast.expr) -> str:
    if not isinstance(callee, ast.Attribute):
        return ""
    is_on_super = isinstance(callee.value, ast.Call) and syntax.dotted(callee.value.func) == "super"
    return f"{'super()' if is_on_super else '?'}.{callee.attr}"


def has_its_name_alone(release: Release, method: Symbol) -> bool:
    """Whether all of vLLM's methods of that name are one method and its overrides, so that any call may reach it."""
    resolver, name = release.resolver, method.path[-1]

    def bases_with_it(module: str, path: tuple[str, ...]) -> set[str]:
        cls = resolver.resolve(module, path[:-1]).symbol
        bases = resolver.classes.source_ancestors(cls) if cls and cls.kind == "class" else []
        return {str(base) for base in bases if name in base.definition.members["names"]}

    family = bases_with_it(method.module, method.path)
    others = (bases_with_it(module_name(file), path) for file, path in release.search.catalog.files_defining(name))
    return is_vllm(method.module) and all(family & other for other in others)


@dataclass(frozen=True)
class Passing(Concern):
    """Whether calls in these files pass an argument, and whether any leaves it out."""

    names: Names
    parameter: str
    files: tuple[str, ...]
    by_name_too: bool  # Calls count whose object's class is not known.
    needs_all: bool

    @property
    def subject(self) -> str:
        return self.parameter

    def state(self, vllm: Resolver) -> bool | None:
        callee = first_found(vllm, self.names)
        if callee is None:
            return None
        signature = parameters_for_callers(vllm, callee)
        if self.parameter not in signature.names:
            return False
        passes = False
        for one in calls_of(vllm, callee, self.files):
            if one.passes(self.parameter, signature):
                passes = passes or one.is_certain or self.by_name_too
            elif self.needs_all and not one.unpacks:  # It counts even if it may be a call of something else.
                return False
            if passes and not self.needs_all:
                break
        return passes

    def is_broken_by(self, before: bool, after: bool) -> bool:
        return after and not before


def begins_to_pass(
    old: Release, new: Release, names: Names, parameter: str, changed_files: Iterable[str], *, needs_all: bool = False
) -> Passing | None:
    """The concern, if some of vLLM's calls pass this parameter now and none did. With `needs_all`: if all do now.

    `changed_files` have new lines with its name. Unless one of them calls the function, no other file is read.
    """
    old, new = old.upstream, new.upstream
    earlier, callee = (first_found(release.resolver, names) for release in (old, new))
    if callee is None or earlier is None:
        return None
    call = f"{called_as(callee)}(".encode()
    changed = tuple(file for file in changed_files if call in new.search.tree.read(file))
    if not changed:
        return None

    def find_files() -> list[str]:
        """Empty unless it holds."""
        if not Passing(names, parameter, changed, True, needs_all).state(new.resolver):
            return []
        files = sorted({*files_calling(old, earlier), *files_calling(new, callee)})
        passing = Passing(names, parameter, tuple(files), has_its_name_alone(new, callee), needs_all)
        return files if passing.state(new.resolver) and passing.state(old.resolver) is False else []

    files = remember(
        ("passing", old.search.tree.identity, new.search.tree.identity, repr((names, parameter, changed, needs_all))),
        find_files,
    )
    return Passing(names, parameter, tuple(files), has_its_name_alone(new, callee), needs_all) if files else None
