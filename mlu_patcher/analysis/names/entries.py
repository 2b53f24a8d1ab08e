"""Targets, which may be the entries of tables."""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from mlu_patcher.analysis.cache import remember
from mlu_patcher.analysis.code import statement_of
from mlu_patcher.analysis.names.definitions import key_spelling
from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.analysis.names.symbols import Answer, Definition, Symbol, missing, present, unresolved
from mlu_patcher.manifest.names import Reference, Target
from mlu_patcher.pycode import syntax


class _WrittenEntry(NamedTuple):
    key: str  # As `key_spelling` gives it; "?" if it is computed.
    value: ast.expr
    line: int  # Of the statement that it is in.


def resolve_target(resolver: Resolver, target: Target) -> Answer:
    """What a patch's target is in this vLLM."""
    if resolver.tree_of(target.module) is None:
        return unresolved(f"`{target.package}` is not installed here, so its source cannot be read")
    answer = resolver.resolve(target.module, target.path)
    symbol = answer.symbol
    if answer.state != "present" or symbol is None:
        return answer
    if symbol.kind == "external" and not answer.inherited and _reaches_into_external(resolver, target):
        return unresolved(f"it belongs to `{symbol.module}`, whose source is not read")
    if target.key is None:
        return answer
    return _resolve_entry(resolver, answer.symbols, target.key)


def canonical_key(resolver: Resolver, key: str | int | Reference) -> str:
    """A spelling that is the same for every name of one key."""
    if isinstance(key, Reference):
        return str(resolver.resolve(key.module, key.path).symbol or key)
    return repr(key)


def _reaches_into_external(resolver: Resolver, target: Target) -> bool:
    """Whether the target is a part of another package's object, and not just a name that is bound to one."""
    owner = resolver.resolve(target.module, target.path[:-1]).symbol
    return target.key is not None or (owner is not None and owner.kind == "external")


def _resolve_entry(resolver: Resolver, tables: tuple[Symbol, ...], key: str | int | Reference) -> Answer:
    if isinstance(key, Reference):
        key_answer = resolver.resolve(key.module, key.path)
        if key_answer.state != "present":
            return key_answer._replace(symbols=())
    if len(tables) > 1:
        return unresolved("the table is conditional")
    table = tables[0]
    if table.kind != "value":
        return missing(f"`{table.path[-1]}` is a {table.kind}, not a mapping")
    return _look_up(resolver, table, key)


def _look_up(resolver: Resolver, table: Symbol, key: str | int | Reference) -> Answer:
    wanted = canonical_key(resolver, key)
    knows_every_key = isinstance(table.definition.items, dict)
    entries = [*_literal_entries(resolver, table), *_assigned_entries(resolver, table)]
    for entry in reversed(entries):  # The last one to be written wins.
        written, is_certain = _written_key(resolver, table.module, entry.key)
        if written == wanted:
            return present(table._replace(definition=_entry_definition(resolver, table, entry)))
        if not is_certain:
            knows_every_key = False
    name = table.path[-1]
    if not knows_every_key or _is_filled_by_code(resolver, table):
        return unresolved(f"`{name}` is filled by code, so only a running vLLM knows its keys")
    shown_key = f"`{key}`" if isinstance(key, Reference) else repr(key)
    return Answer("missing", reason=f"`{name}` has no key {shown_key}", lacks_only_key=True)


def _written_key(resolver: Resolver, module: str, spelling: str) -> tuple[str, bool]:
    """A key in canonical form, and whether it surely differs from other keys. A variable may equal any."""
    is_name = spelling[0].isidentifier()
    if not is_name:
        return spelling, spelling != "?"
    symbol = resolver.reference(module, spelling).symbol
    return str(symbol), symbol is not None and symbol.kind in ("class", "external")


def _literal_entries(resolver: Resolver, table: Symbol) -> Iterator[_WrittenEntry]:
    literal = getattr(statement_of(resolver.lines_of(table)), "value", None)
    if isinstance(literal, ast.Dict):
        for key, value in zip(literal.keys, literal.values, strict=True):
            yield _WrittenEntry(key_spelling(key) or "?", value, table.definition.first_line)


def _assigned_entries(resolver: Resolver, table: Symbol) -> Iterator[_WrittenEntry]:
    """Those that top-level statements of the table's module add: `TABLE[key] = value`."""
    text = resolver.text(table.module)
    name = ".".join(table.path)
    if f"\n{name}[" not in text:  # Most modules need not be parsed.
        return
    for node in syntax.parse(text).body:
        if not isinstance(node, ast.Assign):
            continue
        for target in node.targets:
            if isinstance(target, ast.Subscript) and syntax.dotted(target.value) == name:
                yield _WrittenEntry(key_spelling(target.slice) or "?", node.value, node.lineno)


def _entry_definition(resolver: Resolver, table: Symbol, written: _WrittenEntry) -> Definition:
    """Its code is kept as text, since it may share its lines with other entries."""
    value = written.value
    entry = Definition("value", table.path[-1], written.line, written.line, items=ast.unparse(value), flags=["entry"])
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
    """Whether any code in the package may add keys that the written entries do not show."""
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
