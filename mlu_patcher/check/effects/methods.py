"""A method that is written outside its class, where some things mean something else."""

import ast
import re
from collections.abc import Iterator

from mlu_patcher import syntax
from mlu_patcher.check.effects import records
from mlu_patcher.check.effects.facts import PatchFacts, as_finding
from mlu_patcher.check.findings import Finding
from mlu_patcher.manifest import effects
from mlu_patcher.manifest.names import mangle
from mlu_patcher.source.read.code import statement_of
from mlu_patcher.source.read.resolver import Resolver
from mlu_patcher.source.read.symbols import Symbol

_VALIDATOR_DECORATORS = {"field_validator", "model_validator", "field_serializer", "model_serializer"}
_WORTH_PARSING = re.compile(r"\bsuper\s*\(\s*\)|\.__\w*(?<!__)\b")


def findings(facts: PatchFacts) -> Iterator[Finding]:
    function, resolver = facts.replacement, facts.workspace.resolver
    if not (facts.is_in_class and facts.patch.action.installs and function and function.kind == "function"):
        return
    written_in = resolver.resolve(function.module, function.path[:-1]).symbol if function.path[1:] else None
    is_collected = written_in is not None and records.is_validated(written_in, resolver)
    if not is_collected and _VALIDATOR_DECORATORS & set(map(syntax.last_name, function.definition.decorators)):
        yield as_finding(effects.NEW_VALIDATOR, key="replacement")
    if function.module.partition(".")[0] != facts.patch.target.package:
        yield from _class_only_syntax(function, facts.owner, written_in, resolver)


def _class_only_syntax(
    function: Symbol, owner: Symbol, written_in: Symbol | None, resolver: Resolver
) -> Iterator[Finding]:
    lines = resolver.lines_of(function)
    statement = statement_of(lines) if _WORTH_PARSING.search("\n".join(lines)) else None
    bases = [ancestor.symbol for ancestor in resolver.classes.ancestors(owner) if ancestor.symbol]
    for node in _outside_classes(statement) if statement else ():
        if isinstance(node, ast.Call) and syntax.dotted(node.func) == "super" and not node.args:
            if str(written_in) not in map(str, bases):
                yield as_finding(effects.bare_super(owner.path[-1]), key="replacement")
        elif isinstance(node, ast.Attribute) and (meant := _private_member(node.attr, bases, resolver)):
            compiled = mangle(node.attr, written_in.path[-1]) if written_in else node.attr
            if compiled != meant:
                yield as_finding(effects.private_name(node.attr, meant), key="replacement")


def _outside_classes(function: ast.AST) -> Iterator[ast.AST]:
    """Its nodes and those of the functions in it, such as a decorator's wrapper."""
    waiting = [function]
    while waiting:
        node = waiting.pop()
        yield node
        waiting += [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.ClassDef)]


def _private_member(name: str, classes: list[Symbol], resolver: Resolver) -> str | None:
    """What a private name becomes in the nearest of these classes that uses it."""
    for cls in classes:
        mangled = mangle(name, cls.path[-1])
        if mangled != name and re.search(rf"\b{re.escape(name)}\b", "\n".join(resolver.lines_of(cls))):
            return mangled
    return None
