"""What in vLLM a finding rests on. It can be read from any vLLM, and so tells which commit made the finding, and
whether vLLM has changed again since the finding was accepted.
"""

import ast
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from mlu_patcher.analysis.code import code_lines, digest_of_code, has_in_code, shared_statement
from mlu_patcher.analysis.members import attributes_in, vllm_ancestors
from mlu_patcher.analysis.names.entries import resolve_target
from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.analysis.names.symbols import Scope, Symbol, shape_of
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.manifest.names import Target
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.shapes import digest_of, type_text

Names = tuple[Target, ...]  # Of one thing, which may have moved. The first that a vLLM has counts.


class Concern(ABC):
    """A subclass is a frozen dataclass. Lock files hold a digest of its state, so the form of that must not change."""

    @abstractmethod
    def state(self, vllm: Resolver) -> Any:
        """Data that JSON can hold. None if this vLLM does not tell."""

    @property
    def subject(self) -> str:
        """What tells it from another concern about the same name, such as a parameter. Lock files depend on it too."""
        return ""

    def is_broken_by(self, before: Any, after: Any) -> bool:
        """Whether checking the one vLLM against the other makes the finding, or changes it."""
        return bool(before != after)


@dataclass(frozen=True)
class Presence(Concern):
    """Whether a module, a name or an attribute is there."""

    names: Names
    is_fault: bool = False  # Else it is its absence that breaks the project.

    def state(self, vllm: Resolver) -> bool | None:
        answers = [answer for name in self.names if (answer := _is_there(vllm, name)) is not None]
        return any(answers) if answers else None

    def is_broken_by(self, before: bool, after: bool) -> bool:
        return before != after and after == self.is_fault


@dataclass(frozen=True)
class Code(Concern):
    """A definition's code. Its name, comments, docstrings and layout do not count."""

    names: Names

    def state(self, vllm: Resolver) -> str | None:
        symbol = first_found(vllm, self.names)
        if symbol is None:
            return None
        return digest_of_code(
            vllm.text(symbol.module) if symbol.kind == "module" else "\n".join(code_lines(vllm, symbol))
        )


@dataclass(frozen=True)
class Kind(Concern):
    """Whether a name is a class, a function, a property or a value. `with_place`: its module instead."""

    names: Names
    with_place: bool = False
    if_absent: str | None = None

    def state(self, vllm: Resolver) -> str | None:
        symbol = first_found(vllm, self.names)
        if symbol is None:
            return self.if_absent
        return symbol.module if self.with_place else shape_of(symbol.definition).binding or symbol.kind


@dataclass(frozen=True)
class Declaration(Concern):
    """What decides a name's type: a function's result, a class's bases, or how an attribute is declared or set."""

    names: Names

    def state(self, vllm: Resolver) -> list[str] | None:
        symbol = first_found(vllm, self.names)
        if symbol and symbol.kind == "class":
            return list(map(syntax.last_name, symbol.definition.bases))
        if symbol and symbol.kind == "function":
            return [*map(syntax.last_name, symbol.definition.decorators), result_type(vllm, symbol)]
        for name in self.names:
            owner = _class_holding(vllm, name)
            if owner and (setter := next(setters_of(vllm, owner, name.name), None)):
                return _declarations("\n".join(vllm.lines_of(setter)), name.name)
        return symbol and [digest_of_code("\n".join(code_lines(vllm, symbol)))]


@dataclass(frozen=True)
class Mention(Concern):
    """Whether the code of any of these files has a word, or a text in quotes."""

    files: tuple[str, ...]
    text: str
    is_fault: bool = False  # Else it is its absence that breaks the project.

    @property
    def subject(self) -> str:
        return self.text

    def state(self, vllm: Resolver) -> bool:
        tree = vllm.trees["vllm"]
        return any(tree.has_file(file) and has_in_code(tree, file, self.text) for file in self.files)

    def is_broken_by(self, before: bool, after: bool) -> bool:
        return before != after and after == self.is_fault


def first_found(vllm: Resolver, names: Names) -> Symbol | None:
    return next(filter(None, (resolve_target(vllm, name).symbol for name in names)), None)


def names_of(upgrade: Upgrade, *things: Target | Symbol | None) -> Names:
    """The names of these, a subclass's first, and then where each release defines them or their class."""

    def depth(name: Target) -> int:
        owner = upgrade.class_holding(name) if name.path[1:] else None
        return len(upgrade.new.resolver.classes.ancestors(owner)) if owner else 0

    names = [Target(thing.module, thing.path) for thing in things if thing and is_vllm(thing.module)]
    names.sort(key=depth, reverse=True)
    for name in list(names):
        for view in filter(None, (upgrade.new, upgrade.old)):
            top = view.follow(Target(name.module, name.path[:1])).symbol
            if top and is_vllm(top.module):
                names.append(Target(top.module, (*top.path, *name.path[1:])))
    return tuple(dict.fromkeys(names))


def absence_of(upgrade: Upgrade, name: Target) -> Presence:
    """A member counts as there wherever its class has moved, and as gone with its class."""
    if not name.path[1:]:
        # Its module may have moved as it lost the name.
        was = upgrade.old.follow(Target(name.module, ())).symbol if upgrade.old and name.path else None
        return Presence(tuple(dict.fromkeys([name, Target(was.module, name.path) if was else name])))
    if upgrade.class_holding(name) is None:
        return Presence((Target(name.module, name.path[:-1]),))
    return Presence(names_of(upgrade, name))


def inherited_names(upgrade: Upgrade, cls: Symbol, member: str) -> Names:
    """A member as a class gets it: from its nearest bases in vLLM, whichever class above those defines it."""
    resolver = upgrade.new.resolver
    bases = vllm_ancestors(resolver, cls)
    further_up = {str(above) for base in bases for above in vllm_ancestors(resolver, base)[1:]}
    return names_of(upgrade, *(Target(one.module, (*one.path, member)) for one in bases if str(one) not in further_up))


def setters_of(vllm: Resolver, cls: Symbol, name: str) -> Iterator[Symbol]:
    """What defines a member in a class's body, and the methods that assign it, nearest first."""
    for ancestor in vllm.classes.source_ancestors(cls):
        scope = Scope(ancestor.definition.members)
        yield from (Symbol(ancestor.module, (*ancestor.path, name), one) for one in scope.get(name))
        if f"self.{name}" not in vllm.text(ancestor.module):  # This and the next test only spare parsing.
            continue
        for definition in (one for member in scope.names for one in scope.get(member) if one.kind == "function"):
            method = Symbol(ancestor.module, (*ancestor.path, definition.name), definition)
            lines = vllm.lines_of(method)
            if any(f"self.{name}" in line for line in lines) and name in attributes_in(lines).assigned:
                yield method


def result_type(vllm: Resolver, function: Symbol) -> str:
    """Empty if it has no annotation."""
    annotation = getattr(heading_of(vllm, function), "returns", None)
    return type_text(annotation) if annotation else ""


def heading_of(vllm: Resolver, function: Symbol) -> syntax.Function | None:
    """It is shared, so leave it as it is."""
    statement = shared_statement(vllm.lines_of(function))
    return statement if isinstance(statement, syntax.Function) else None


def _class_holding(vllm: Resolver, member: Target) -> Symbol | None:
    owner = vllm.resolve(member.module, member.path[:-1]).symbol if member.path[1:] else None
    return owner if owner and owner.kind == "class" else None


def _is_there(vllm: Resolver, name: Target) -> bool | None:
    """None for a member of a class that is not there itself, since that may be moving."""
    if name.key is not None or len(name.path) < 2:
        answer = resolve_target(vllm, name)
        return None if answer.state == "unresolved" and not answer.symbols else answer.state != "missing"
    owner = _class_holding(vllm, name)
    if owner is None:
        return None
    return vllm.resolve(name.module, name.path).state == "present" or any(setters_of(vllm, owner, name.name))


@lru_cache(maxsize=256)
def _declarations(text: str, name: str) -> list[str]:
    """The attribute's annotation, or else the values that it is given."""
    values = []
    for node in ast.walk(shared_statement(text.split("\n"))):
        if isinstance(node, ast.AnnAssign) and syntax.dotted(node.target) in (name, f"self.{name}"):
            return [type_text(node.annotation)]
        if isinstance(node, ast.Assign) and {name, f"self.{name}"} & set(map(syntax.dotted, node.targets)):
            values.append(digest_of([node.value]))
    return values
