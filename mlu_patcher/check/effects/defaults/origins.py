"""What a call passes for a name, and the parameters and fields that this comes from."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from mlu_patcher import syntax
from mlu_patcher.check.effects.defaults.calls import Call, Calls, Holder
from mlu_patcher.editing.definitions import decorator_names
from mlu_patcher.source.read.outline import Scope
from mlu_patcher.source.read.symbols import Symbol


class Slot(NamedTuple):
    """A function's parameter or a class's field."""

    holder: Holder
    name: str


class Flag(NamedTuple):
    """An attribute of a parsed command line."""

    name: str


def passed(calls: Calls, call: Call, slot: Slot) -> ast.expr | None:
    """None if the call leaves the slot to its default, or to a `**` whose keys are not in sight."""
    for keyword in call.node.keywords:
        if keyword.arg == slot.name:
            return keyword.value
    for name, argument in zip(_positional(calls, slot.holder), call.node.args, strict=False):
        if isinstance(argument, ast.Starred):
            break
        if name == slot.name:
            return argument
    unpacked = (keyword.value for keyword in call.node.keywords if keyword.arg is None)
    return next((value for mapping in unpacked for value in _entries(calls, call, mapping, slot.name)), None)


def origins(calls: Calls, call: Call, value: ast.expr, name: str) -> Iterator[Slot | Flag]:
    """Through variables and conditions, and through other code where that is given something of the same name."""
    waiting, seen = [value], set()
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Name) and node.id not in seen:
            seen.add(node.id)
            waiting += _assigned(call.function, node.id)
            if node.id in call.parameters:
                yield Slot(call.caller, node.id)
        elif isinstance(node, ast.Attribute):
            yield from _of_attribute(calls, call, node)
        elif isinstance(node, ast.IfExp):
            waiting += [node.body, node.orelse]
        elif isinstance(node, ast.BoolOp):
            waiting += node.values
        elif not isinstance(node, ast.Name):
            inner = (one for one in ast.walk(node) if isinstance(one, ast.Name | ast.Attribute))
            waiting += [one for one in inner if syntax.last_name(syntax.dotted(one) or "") == name]


def field_of(calls: Calls, cls: Symbol | None, name: str) -> Slot | None:
    """On the class that declares it."""
    for owner in calls.resolver.classes.source_ancestors(cls) if cls and cls.kind == "class" else ():
        if any("field" in one.flags for one in Scope(owner.definition.members).get(name)):
            return Slot(Holder(owner.module, owner.path), name)
    return None


def field_read_by(calls: Calls, value: ast.AST, module: str) -> Slot | None:
    """For `Config.name`, and for a helper's `(Config, "name")`."""
    if isinstance(value, ast.Attribute):
        return field_of(calls, calls.named(value.value, module), value.attr)
    if isinstance(value, ast.Call) and len(value.args) == 2 and (name := syntax.text_of(value.args[1])):
        return field_of(calls, calls.named(value.args[0], module), name)
    return None


def flag_default(calls: Calls, flag: Call) -> ast.expr | Slot | None:
    """What `add_argument` is given, or the field whose options it is given, as in `**options_of(Config)["name"]`."""
    if own := passed(calls, flag, Slot(Holder("", ()), "default")):
        return own
    for node in (node for keyword in flag.node.keywords if not keyword.arg for node in ast.walk(keyword.value)):
        if isinstance(node, ast.Subscript) and (name := syntax.text_of(node.slice)):
            tables = [node.value, *_assigned(flag.function, syntax.dotted(node.value) or "")]
            classes = (one for table in tables if isinstance(table, ast.Call) for one in table.args[:1])
            return next((field_of(calls, calls.named(cls, flag.caller.module), name) for cls in classes), None)
    return None


def _of_attribute(calls: Calls, call: Call, node: ast.Attribute) -> Iterator[Slot | Flag]:
    cls = calls.class_of(node.value, call)
    if field := field_of(calls, cls, node.attr):
        yield field
    elif syntax.dotted(node.value) == "self" and call.caller.path[-1] != "__init__":
        holder = Holder(call.caller.module, (*call.caller.outer.path, "__init__"))
        if isinstance(constructor := calls.node(holder), syntax.Function):
            yield from _of_attribute(calls, Call(holder, constructor, call.node), node)
    elif syntax.dotted(node.value) == "self":
        names = (value for value in _assigned(call.function, f"self.{node.attr}") if isinstance(value, ast.Name))
        yield from (Slot(call.caller, name.id) for name in names if name.id in call.parameters)
    elif cls is None and call.caller.is_entry_point and (syntax.dotted(node.value) or "").endswith("args"):
        yield Flag(node.attr)


def _entries(calls: Calls, call: Call, mapping: ast.expr, key: str, depth: int = 0) -> Iterator[ast.expr]:
    """The values that a mapping is seen to get for a key."""
    if isinstance(mapping, ast.Dict):
        pairs = zip(mapping.keys, mapping.values, strict=True)
        yield from (value for own, value in pairs if syntax.text_of(own) == key)
    elif isinstance(mapping, ast.Call) and syntax.dotted(mapping.func) == "dict":
        yield from (keyword.value for keyword in mapping.keywords if keyword.arg == key)
    elif isinstance(mapping, ast.DictComp) and not mapping.generators[0].ifs:
        if _names_key(calls, call, mapping.generators[0].iter, key):  # A record that copies some of its own fields.
            yield ast.Attribute(ast.Name("self"), key)
    elif isinstance(mapping, ast.Name) and not depth:
        for value in _assigned(call.function, mapping.id):
            yield from _entries(calls, call, value, key, depth + 1)
        yield from _assigned(call.function, f"{mapping.id}[{key!r}]")
        for node in ast.walk(call.function):
            if isinstance(node, ast.Call) and syntax.dotted(node.func) == f"{mapping.id}.setdefault":
                yield from node.args[1:] if syntax.text_of(node.args[0]) == key else ()


def _names_key(calls: Calls, call: Call, keys: ast.expr, key: str) -> bool:
    attributes = (node.attr for node in ast.walk(keys) if isinstance(node, ast.Attribute))
    tables = (calls.node(Holder(call.caller.module, (*call.caller.outer.path, name))) for name in attributes)
    return any(syntax.text_of(node) == key for table in [keys, *tables] if table for node in ast.walk(table))


def _assigned(function: syntax.Function, target: str) -> list[ast.expr]:
    found = []
    for node in ast.walk(function) if target else ():
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            found += [node.value for one in targets if (syntax.dotted(one) or ast.unparse(one)) == target]
    return found


def _positional(calls: Calls, holder: Holder) -> list[str]:
    node = calls.node(holder) if holder.path else None
    if isinstance(node, syntax.Function):
        is_bound = len(holder.path) > 1 and "staticmethod" not in decorator_names(node)
        return [parameter.arg for parameter in [*node.args.posonlyargs, *node.args.args]][is_bound:]
    symbol = calls.resolver.resolve(*holder).symbol if isinstance(node, ast.ClassDef) else None
    classes = calls.resolver.classes.source_ancestors(symbol)[::-1] if symbol and symbol.kind == "class" else []
    members = (Scope(cls.definition.members) for cls in classes)
    fields = (name for scope in members for name in scope.names if "field" in scope.get(name)[0].flags)
    return list(dict.fromkeys(fields))
