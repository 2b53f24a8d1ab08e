"""Targets, which may be the entries of tables."""

import ast
import re
from collections.abc import Iterator

from mlu_patcher.manifest.names import Reference, Target
from mlu_patcher.source.cache import remember
from mlu_patcher.source.read import syntax
from mlu_patcher.source.read.code import statement_of
from mlu_patcher.source.read.outline import Definition
from mlu_patcher.source.read.outliner import key_spelling
from mlu_patcher.source.read.resolver import Resolver
from mlu_patcher.source.read.symbols import Answer, Symbol, missing, present, unresolved


def resolve_target(resolver: Resolver, target: Target) -> Answer:
    if resolver.tree_of(target.module) is None:
        return unresolved(f"`{target.package}` is not installed here, so its source cannot be read")
    answer = resolver.resolve(target.module, target.path)
    table = answer.symbol
    if answer.state == "present" and table and table.kind == "external" and not answer.inherited:
        owner = resolver.resolve(target.module, target.path[:-1]).symbol
        if target.key is not None or (owner and owner.kind == "external"):
            return unresolved(f"it belongs to `{table.module}`, whose source is not read")
    if target.key is None or answer.state != "present" or table is None:
        return answer
    if (
        isinstance(target.key, Reference)
        and (key := resolver.resolve(target.key.module, target.key.path)).state != "present"
    ):
        return key._replace(symbols=())
    return _entry(resolver, table, target.key) if len(answer.symbols) == 1 else unresolved("the table is conditional")


def canonical_key(resolver: Resolver, key: str | int | Reference) -> str:
    return str(resolver.resolve(key.module, key.path).symbol or key) if isinstance(key, Reference) else repr(key)


def _entry(resolver: Resolver, table: Symbol, key: str | int | Reference) -> Answer:
    wanted, name = canonical_key(resolver, key), table.path[-1]
    if table.kind != "value":
        return missing(f"`{name}` is a {table.kind}, not a mapping")
    is_complete = isinstance(table.definition.items, dict)
    for spelling, value, statement in reversed(list(_written_entries(resolver, table))):
        is_literal = not spelling[0].isidentifier()
        symbol = None if is_literal else resolver.reference(table.module, spelling).symbol
        if (spelling if is_literal else str(symbol)) == wanted:
            return present(table._replace(definition=_entry_definition(resolver, table, value, statement)))
        is_complete &= spelling != "?" and (is_literal or bool(symbol and symbol.kind in ("class", "external")))
    if not is_complete or _is_filled_by_code(resolver, table):
        return unresolved(f"`{name}` is filled by code, so only a running vLLM knows its keys")
    shown_key = f"`{key}`" if isinstance(key, Reference) else repr(key)
    return Answer("missing", reason=f"`{name}` has no key {shown_key}", lacks_only_key=True)


def _written_entries(resolver: Resolver, table: Symbol) -> Iterator[tuple[str, ast.expr, Definition]]:
    """Those in the table's literal, then those that top-level statements assign."""
    literal = getattr(statement_of(resolver.lines_of(table)), "value", None)
    if isinstance(literal, ast.Dict):
        for key, value in zip(literal.keys, literal.values, strict=True):
            yield key_spelling(key) or "?", value, table.definition
    text, name = resolver.text(table.module), ".".join(table.path)
    for node in syntax.parse(text).body if f"\n{name}[" in text else ():
        for target in node.targets if isinstance(node, ast.Assign) else ():
            if (
                isinstance(node, ast.Assign)
                and isinstance(target, ast.Subscript)
                and syntax.dotted(target.value) == name
            ):
                yield key_spelling(target.slice) or "?", node.value, Definition("value", name, node.lineno)


def _entry_definition(resolver: Resolver, table: Symbol, value: ast.expr, statement: Definition) -> Definition:
    """Its code is kept as text, since it may share its lines with other entries."""
    entry = Definition(
        "value", table.path[-1], statement.first_line, statement.first_line, items=ast.unparse(value), flags=["entry"]
    )
    if isinstance(value, ast.Lambda):
        return entry._replace(kind="function", parameters=list(syntax.signature_of(value.args)))
    named = resolver.reference(table.module, syntax.dotted(value) or "?").symbol
    if named and named.kind == "function":
        found = named.definition
        return entry._replace(
            kind="function", parameters=found.parameters, decorators=found.decorators, flags=[*found.flags, "entry"]
        )
    return entry


def _is_filled_by_code(resolver: Resolver, table: Symbol) -> bool:
    name, tree = table.path[-1], resolver.tree_of(table.module)
    assert tree is not None
    # A top-level assignment to a literal key is already accounted for, but only in the table's own module.
    writes = rf"\b{name}(\[[^\n]*\]\s*=[^=]|\.(update|setdefault)\(|\s*\|=)"
    own = re.sub(rf"\n{name}\[(['\"][^\n\]]*|[\w.]+)\] *=", "\n", resolver.text(table.module))
    if re.search(writes, own) or not table.definition.items:
        return True

    def written_elsewhere() -> bool:
        others = (path for path in tree.paths if path != resolver.file_of(table.module))
        return any(name.encode() in tree.read(path) and re.search(writes, tree.text(path)) for path in others)

    return bool(remember(("written", tree.identity, str(table)), written_elsewhere))
