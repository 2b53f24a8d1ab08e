"""A new default for which `LLM()`, the command line or a request passes a value of its own."""

import ast
import copy
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from mlu_patcher.analysis.cache import remember
from mlu_patcher.analysis.release import Release, is_vllm
from mlu_patcher.check.findings import Finding, listed
from mlu_patcher.check.patches.default_callers import (
    Calls,
    Flag,
    Holder,
    Slot,
    VllmCall,
    field_of,
    field_read_by,
    flag_default,
    origins,
    passed,
)
from mlu_patcher.check.patches.fields import as_python, as_yaml, own_name
from mlu_patcher.check.patches.targets import owner_of
from mlu_patcher.edits import matching
from mlu_patcher.edits.definitions import Path
from mlu_patcher.edits.effects import defaults_in
from mlu_patcher.edits.outcomes import Default, using_variable
from mlu_patcher.edits.places.items import parameters_of
from mlu_patcher.manifest.errors import Related
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.shapes import Shapes

NEW_VALUE = "_new_value_"  # Stands for it in `Shadow.replace`.
_LONGEST_CHAIN = 4  # Of calls from an entry point that do not pass the name on.


class Shadow(NamedTuple):
    """A value that takes the place of the default, with the edit that would change it."""

    target: str
    line: int
    caller: str
    code: str  # Empty if the caller computes it.
    find: str = ""
    replace: str = ""
    context: str = ""  # For a default of None: the code that decides what it means.


class Trace:
    def __init__(self, calls: Calls, target: Slot) -> None:
        self._calls, self._target = calls, target
        self._chain = {target}  # The slots that lead to the target.
        self._reached: dict[Holder, bool] = {}

    def shadows(self) -> list[Shadow]:
        return list(dict.fromkeys(self._from_callers(self._target, is_none_skipped=False)))

    def _from_callers(self, slot: Slot, *, is_none_skipped: bool) -> Iterator[Shadow]:
        """`is_none_skipped`: on the way from here, None comes to mean the target's default."""
        for call in self._calls.to(slot.holder):
            value = passed(self._calls, call, slot)
            if value is not None and self._is_reached(call.caller):
                skips_none = is_none_skipped or self._falls_back(call, value)
                yield from self._from_value(call, value, slot.name, is_none_skipped=skips_none)
            elif value is None and call.caller.outer == slot.holder and _reads_command_line(call):
                yield from self._from_flag(slot.name, is_none_skipped=is_none_skipped)
            elif value is None and _passes_on(call, slot.name) and self._is_reached(call.caller):
                yield from self._from_slot(Slot(call.caller, slot.name), is_none_skipped=is_none_skipped)

    def _from_value(self, call: VllmCall, value: ast.expr, name: str, *, is_none_skipped: bool) -> Iterator[Shadow]:
        found = list(origins(self._calls, call, value, name))
        converts = _converts_its_inputs(call) and not is_none_skipped
        if converts and not any(isinstance(one, Flag) or self._default_of(one) for one in found):
            yield from self._from_converter(call, value, name)
            if field_of(self._calls, self._calls.resolver.resolve(*call.caller.outer).symbol, name):
                return
        for origin in found:
            if isinstance(origin, Flag):
                yield from self._from_flag(origin.name, is_none_skipped=is_none_skipped)
            else:
                yield from self._from_slot(origin, is_none_skipped=is_none_skipped)

    def _from_converter(self, call: VllmCall, value: ast.expr, name: str) -> Iterator[Shadow]:
        """For a value that leads to no default."""
        if isinstance(value, ast.Call) and syntax.text_of(next(iter(value.args), None)) == name:
            value = value.args[-1]  # As in `options.get("name", 1)`.
        field = field_of(self._calls, self._calls.resolver.resolve(*call.caller.outer).symbol, name)
        if _is_literal(value):
            yield self._shadow(call.caller, call.caller.path, value)
        elif field and not syntax.is_none_or_absent(self._default_of(field)):
            # The server hands a request what it has made of the request's own field.
            yield from self._from_slot(field, is_none_skipped=False)
        else:
            yield Shadow(_name(*call.caller), call.node.lineno, f"`{'.'.join(call.caller.path)}`", "")

    def _from_slot(self, slot: Slot, *, is_none_skipped: bool) -> Iterator[Shadow]:
        if slot in self._chain:
            return
        self._chain.add(slot)
        if (default := self._default_of(slot)) and self._is_relied_on(slot):
            yield from self._of_default(slot, default, is_none_skipped=is_none_skipped)
        yield from self._from_callers(slot, is_none_skipped=is_none_skipped)

    def _of_default(self, slot: Slot, default: ast.expr, *, is_none_skipped: bool) -> Iterator[Shadow]:
        if self._is_own(default, slot.holder.module, is_none_skipped=is_none_skipped):
            is_field = isinstance(self._calls.node(slot.holder), ast.ClassDef)
            shadow = self._shadow(slot.holder, (*slot.holder.path, *[slot.name] * is_field), default)
            yield shadow._replace(context=self._mentions(slot)) if shadow.code == "None" else shadow

    def _from_flag(self, name: str, *, is_none_skipped: bool) -> Iterator[Shadow]:
        for flag in self._flags(name):
            default, caller = flag_default(self._calls, flag), f"the flag `{syntax.text_of(flag.node.args[0])}`"
            if isinstance(default, Slot):
                if default not in self._chain and (value := self._default_of(default)):
                    for shadow in self._of_default(default, value, is_none_skipped=is_none_skipped):
                        yield shadow._replace(caller=caller)
                continue
            value = default or _implied_by(flag.node)
            if value and self._is_own(value, flag.caller.module, is_none_skipped=is_none_skipped):
                shadow = self._shadow(flag.caller, flag.caller.path, default or flag.node)
                yield shadow._replace(caller=caller, code=ast.unparse(value))

    def _flags(self, name: str) -> Iterator[VllmCall]:
        spelled = "--" + name.replace("_", "-")
        modules = {*self._calls.modules_with(spelled), *self._calls.modules_with(f'dest="{name}"')}
        for module in sorted(module for module in modules if Holder(module, ()).is_entry_point):
            for call in self._calls.within(module, "add_argument"):
                dest = [syntax.text_of(keyword.value) for keyword in call.node.keywords if keyword.arg == "dest"]
                if dest == [name] or (not dest and spelled in map(syntax.text_of, call.node.args)):
                    yield call

    def _default_of(self, slot: Slot) -> ast.expr | None:
        node = self._calls.node(slot.holder)
        if isinstance(node, ast.ClassDef):
            node = self._calls.node(Holder(slot.holder.module, (*slot.holder.path, slot.name)))
        return defaults_in(node).get(slot.name) if node else None

    def _is_own(self, default: ast.expr, module: str, *, is_none_skipped: bool) -> bool:
        is_absent = (is_none_skipped and syntax.is_none_or_absent(default)) or "SUPPRESS" in ast.unparse(default)
        return not is_absent and field_read_by(self._calls, default, module) not in self._chain

    def _is_relied_on(self, slot: Slot) -> bool:
        """Whether a user, or code on the way from one, leaves the slot to its default."""
        holder = slot.holder
        is_class = holder.path[-1] == "__init__" or isinstance(self._calls.node(holder), ast.ClassDef)
        if holder.is_entry_point and (is_class or not self._calls.to(holder)):
            return True
        callers = (call.caller for call in self._calls.to(holder) if passed(self._calls, call, slot) is None)
        return any(map(self._is_reached, callers))

    def _is_reached(self, function: Holder, steps: int = _LONGEST_CHAIN) -> bool:
        if function.is_entry_point or not steps:
            return function.is_entry_point
        if function not in self._reached:
            self._reached[function] = False  # For a cycle.
            self._reached[function] = any(self._is_reached(call.caller, steps - 1) for call in self._calls.to(function))
        return self._reached[function]

    def _falls_back(self, call: VllmCall, value: ast.expr) -> bool:
        """Whether the value is only passed if it is set, or the caller's class reads the target's default itself."""
        source, written = self._calls.source(call.caller.module), ast.unparse(value)
        node: ast.AST = value if hasattr(value, "lineno") else call.node
        while node is not call.function:
            node = source.parent(node)
            if isinstance(node, ast.If) and ast.unparse(node.test) in (written, f"{written} is not None"):
                return True
        owner = self._calls.node(call.caller.outer) if len(call.caller.path) > 1 else None
        methods = [one for one in getattr(owner, "body", [call.function]) if isinstance(one, syntax.Function)]
        name = self._target.name
        reads = (one for method in methods if f".{name}" in source.source(method) for one in ast.walk(method))
        reads = (one for one in reads if isinstance(one, ast.Attribute) and one.attr == name)
        return any(field_read_by(self._calls, one, call.caller.module) == self._target for one in reads)

    def _mentions(self, slot: Slot) -> str:
        text = self._calls.source(slot.holder.module).source(self._calls.node(slot.holder))
        return "".join(re.findall(rf".*\b{slot.name}\b.*", text))

    def _shadow(self, caller: Holder, path: Path, value: ast.expr) -> Shadow:
        """`path` is the definition to edit. For a flag that is given no default, `value` is its whole call."""
        source = self._calls.source(caller.module)
        search, new = matching.search_in(source, path), ast.Name(NEW_VALUE)
        piece: ast.AST = value if hasattr(value, "lineno") else search.roots[-1]
        changes: dict[int, ast.AST] = {id(value if piece is value else vars(piece)["value"]): new}
        if isinstance(value, ast.Call) and getattr(value.func, "attr", "") == "add_argument":
            changes = {id(value): ast.Call(value.func, value.args, [*value.keywords, ast.keyword("default", new)])}
        elif path == caller.path:  # In a function, a lone `0` would not say what it is.
            piece = source.parent(value)
        while isinstance(piece, ast.expr | ast.keyword) and len(matching.places_of(search, ast.unparse(piece))) != 1:
            piece = source.parent(piece)
        if isinstance(piece, ast.arguments):
            parameter = next(item.nodes[0] for item in parameters_of(piece) if value in item.nodes)
            find, replace = (f"{ast.unparse(parameter)} = {ast.unparse(one)}" for one in (value, new))
        else:
            find, replace = ast.unparse(piece), ast.unparse(copy.deepcopy(piece, dict(changes)))
        line = getattr(value, "lineno", None) or vars(piece)["lineno"]
        return Shadow(_name(caller.module, path), line, f"`{'.'.join(path)}`", ast.unparse(value), find, replace)


def _name(module: str, path: Path) -> str:
    return f"{module}:{'.'.join(path)}"


def _converts_its_inputs(call: VllmCall) -> bool:
    """An entry point's constructor, or a record that passes its fields on. Other code has purposes of its own."""
    values = (keyword.value for keyword in call.node.keywords)
    passes_fields = any(isinstance(one, ast.Attribute) and syntax.dotted(one.value) == "self" for one in values)
    return call.caller.is_entry_point and (call.caller.path[-1] == "__init__" or passes_fields)


def _reads_command_line(call: VllmCall) -> bool:
    """A class method that fills in all the fields from parsed arguments."""
    takes_arguments = any(name.endswith("args") for name in call.parameters)
    return takes_arguments and any(keyword.arg is None for keyword in call.node.keywords)


def _passes_on(call: VllmCall, name: str) -> bool:
    """Through its own `**` parameter."""
    own = None if name in call.parameters else call.function.args.kwarg
    return own is not None and any(not one.arg and syntax.dotted(one.value) == own.arg for one in call.node.keywords)


def _implied_by(flag: ast.Call) -> ast.expr | None:
    """The default of a flag that names none. None if a `**` may hold one."""
    if any(keyword.arg is None for keyword in flag.keywords):
        return None
    actions = [syntax.text_of(keyword.value) for keyword in flag.keywords if keyword.arg == "action"]
    return ast.Constant(actions == ["store_false"] if actions in (["store_true"], ["store_false"]) else None)


def _is_literal(value: ast.expr) -> bool:
    return not any(isinstance(node, ast.Name | ast.Call) for node in ast.walk(value))


class ShadowedDefaults:
    def __init__(self, release: Release, patches: Sequence[Patch]) -> None:
        """`release` has the edits of `patches` in it."""
        self._release = release
        self._setting_names = [patch for patch in patches if not patch.shapes_module]
        self._notes: dict[str, Patch] = {}  # Each goes to the first patch that it concerns.

    def of_field(self, patch: Patch) -> Iterator[Finding]:
        """For a patch that sets a name, if that is a field's."""
        action, target = patch.action, patch.target
        if action.installs and not action.creates_target and target.key is None and len(target.path) > 1:
            cls = owner_of(target, self._release).symbol
            if cls and field_of(Calls(self._release.resolver), cls, target.name):
                reference = patch.replacement
                using = {own_name(reference): str(reference)} if reference and not action.decorates else {}
                code = next(iter(using), "YOUR_VALUE") if reference else as_python(patch.value)
                yield from self._findings(patch, Slot(Holder(cls.module, cls.path), target.name), code, using)

    def of_edits(self, patch: Patch, defaults: Sequence[Default]) -> Iterator[Finding]:
        for owner, name, code in defaults:
            using = {name: str(one) for name, one in patch.using if f"{using_variable(patch)}.{name}" in code}
            slot = Slot(Holder(patch.target.module, tuple(owner)), name)
            yield from self._findings(patch, slot, code.replace(f"{using_variable(patch)}.", ""), using)

    def _findings(self, patch: Patch, slot: Slot, code: str, using: dict[str, str]) -> Iterator[Finding]:
        shadows = [one for one in self._unedited(slot) if not _is_same(one.code, code) and not self._is_set(one, slot)]
        default = f"the new default of `{slot.name}`"
        for shadow in filter(lambda shadow: shadow.code, shadows):
            message = f"{default} does not arrive through {shadow.caller}, which passes its own `{shadow.code}`"
            fix = as_yaml(shadow.target, using, find=shadow.find, replace=shadow.replace.replace(NEW_VALUE, code))
            where = Related("passed from", self._release.resolver.location(_module(shadow), shadow.line))
            yield Finding("no-effect", message, f"add this patch: {fix}", related=(where,))
        if computing := [shadow.caller.strip("`") for shadow in shadows if not shadow.code]:
            message = f"{default} does not apply where the value is computed: in {listed(dict.fromkeys(computing))}"
            if self._notes.setdefault(message, patch) is patch:
                yield Finding("no-effect", message, "edit that code too, if it should", own_severity="note")

    def _unedited(self, slot: Slot) -> list[Shadow]:
        """Those of upstream's that the edits leave as they are."""
        if not is_vllm(slot.holder.module):
            return []
        upstream = self._release.upstream
        stock, read = _traced(upstream, slot)
        edited = [text for one in read if (text := self._release.resolver.text(one)) != upstream.resolver.text(one)]
        if not stock or not edited:
            return stock
        known = {shadow._replace(line=0, find="", replace="") for shadow in stock}
        shadows = _traced(self._release, slot, *edited)[0]
        return [shadow for shadow in shadows if shadow._replace(line=0, find="", replace="") in known]

    def _is_set(self, shadow: Shadow, slot: Slot) -> bool:
        """Whether a patch gives the caller's field a value, or the caller a replacement that speaks of the name."""
        for patch in (patch for patch in self._setting_names if patch.target.name in shadow.target):
            symbol = self._release.target(patch.target, patch).symbol
            if symbol is None or not f"{shadow.target}.".startswith(f"{symbol}."):
                continue
            own = self._release.own_code(patch.replacement, patch).symbol if patch.replacement else None
            if symbol.kind not in ("function", "class") or own is None:
                return True
            if re.search(rf"\b{slot.name}\b", "\n".join(self._release.resolver.lines_of(own))):
                return True
        return False


def _traced(release: Release, slot: Slot, *edited: str) -> tuple[list[Shadow], list[str]]:
    """With the modules that were read. `edited` has the texts of those that patches change."""

    def trace() -> object:
        calls = Calls(release.resolver)
        return Trace(calls, slot).shadows(), sorted(calls.sources)

    shadows, read = remember(("shadows", release.resolver.trees["vllm"].identity, repr(slot), *edited), trace)
    return [Shadow(*fields) for fields in shadows], read


def _module(shadow: Shadow) -> str:
    return shadow.target.partition(":")[0]


def _is_same(first: str, second: str) -> bool:
    with suppress(*syntax.UNPARSABLE):
        return Shapes().same(syntax.parse(first), syntax.parse(second))
    return False
