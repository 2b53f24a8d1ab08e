"""The plugin's calls and overrides of a copy that a merge gives other parameters or another result."""

import ast
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import takewhile

from mlu_patcher.analysis import code
from mlu_patcher.analysis.calls import parameters_for_callers, refusals_by, shifts_of
from mlu_patcher.analysis.copies import Stale
from mlu_patcher.analysis.files.facts import Block, Call
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.members import own_member
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.analysis.own_code import CALLED_BY_CLASS, OwnCode
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check.fixes.copies.merging import Merge
from mlu_patcher.check.fixes.copies.own_parts import OwnParts, name_reads
from mlu_patcher.check.fixes.copies.units import Link
from mlu_patcher.edits.definitions import decorator_names
from mlu_patcher.manifest.errors import short_path
from mlu_patcher.merge.flow import Read, returns_otherwise
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import is_builtin
from mlu_patcher.pycode.signatures import Signature


class OwnCalls:
    def __init__(self, upgrade: Upgrade, own: OwnCode, parts: OwnParts, stales: Sequence[Stale]) -> None:
        self._upgrade, self._own, self._parts, self._resolver = upgrade, own, parts, upgrade.new.resolver
        self._positions = {(stale.copy.file, stale.copy.path): index for index, stale in enumerate(stales)}
        self._calls = cache(lambda file, name: list(own.calls(file, [name])))
        self.links: list[Link] = []  # Between a function that is called otherwise and the copies that call it.

    def problems(self, merge: Merge) -> Iterator[str]:
        file, block = merge.stale.copy.file, merge.stale.copy.block
        function = self._upgrade.new.symbol_of(file, block) if block and block.kind == "function" else None
        if block and function:
            yield from self._overrides(merge, block)
            if is_called_otherwise(merge):
                yield from self._callers(merge, block, function)
                yield from self._uses_as_a_value(function)
                if block.path[-1] == "__init__":
                    yield from self._calls_through_variables(merge)
            yield from _ignored_parameters(merge)
        elif block and (cls := self._upgrade.new.symbol_of(file, block)) and cls.kind == "class":
            yield from self._fields(merge, cls)

    def _fields(self, merge: Merge, cls: Symbol) -> Iterator[str]:
        """A dataclass takes its fields in their order, and those of a subclass after them."""
        before, after = _fields_of(merge.ours.node), _fields_of(merge.merged.node)
        if before == after or own_member(self._resolver, cls, "__init__"):
            return
        settled = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(before, after, strict=False))))
        for one in self._own.subclasses_of(cls):
            statement = code.statement_of(self._resolver.lines_of(one))
            own = _fields_of(statement) if statement and str(one) != str(cls) else {}
            if any(after.values()) and not any(before.values()) and not all(own.values()):
                yield f"upstream's new field has a default, and one of your `{one.path[-1]}`, after it, has none"
            for file, call in self._made_by_position(one, settled):
                where = f"{short_path(file.path)}:{call.lineno}"
                yield f"upstream has changed its fields, and {where} passes them by position"

    def _made_by_position(self, cls: Symbol, count: int) -> Iterator[tuple[PythonFile, ast.Call]]:
        """The plugin's own calls of it with more than `count` such arguments."""
        files = self._upgrade.project.files.values()
        for file in (one for one in files if cls.path[-1] in one.words and not one.facts.problem):
            for node in syntax.walk(syntax.parse_shared(file.text)):
                if not isinstance(node, ast.Call) or len(node.args) <= count:
                    continue
                if str(self._own.own_class(file, node.func)) == str(cls) and not self._parts.copy_with(file, node):
                    yield file, node

    def _overrides(self, merge: Merge, block: Block) -> Iterator[str]:
        """Merged callers would call a subclass's method as they now call this one."""
        name, cls = block.path[-1], self._own.class_of_self(merge.stale.copy.file, block)
        before, after = (syntax.signature_of(one.node.args) for one in (merge.ours, merge.merged))
        has_other_results = _gives_otherwise(merge)
        if cls is None or is_vllm(cls.module) or name == "__init__" or not (before != after or has_other_results):
            return
        for subclass in (one for one in self._own.subclasses_of(cls) if str(one) != str(cls)):
            override = own_member(self._resolver, subclass, name)
            if override is None or override.kind != "function":
                continue
            signature = override.definition.signature
            fits = signature == after or (signature.of_kind("*") and signature.of_kind("**"))
            is_a_stale_copy = (self._upgrade.project.files.get(override.module), override.path) in self._positions
            if not is_a_stale_copy and (has_other_results or not fits):
                what = "returns" if has_other_results else "takes"
                yield f"upstream has changed what it {what}, and your `{subclass.path[-1]}` overrides it"

    def _callers(self, merge: Merge, block: Block, function: Symbol) -> Iterator[str]:
        """A call that is upstream's follows with its own copy. One of the plugin's would get other values."""
        file, name = merge.stale.copy.file, block.path[-1]
        before = parameters_for_callers(self._resolver, function)
        after = syntax.signature_of(merge.merged.node.args)
        after = after.without_self() if len(before) < len(function.definition.signature) else after
        has_other_results = _gives_otherwise(merge)
        replaced = _replaced_parameters(merge, before, after)
        word = block.path[-2] if name in CALLED_BY_CLASS and block.path[1:] else name
        for other in (one for one in self._upgrade.project.files.values() if word in one.text):
            for one in self._calls(other, name):
                given = {parameter.name for parameter in before[: len(one.node.args)]}
                is_affected = has_other_results or any(shifts_of(one.call, before, after)) or given & replaced
                if not is_affected or all(str(callee.function) != str(function) for callee in one.callees):
                    continue
                caller = self._parts.copy_with(other, one.node)
                if caller is None:
                    where = f"{short_path(other.path)}:{one.call.line}"
                    what = "returns" if has_other_results else "takes"
                    yield f"upstream has changed what it {what}, and {where} has a call of your own"
                elif (other, caller.path) in self._positions:
                    self.links.append((self._positions[file, tuple(block.path)], self._positions[other, caller.path]))

    def _uses_as_a_value(self, function: Symbol) -> Iterator[str]:
        """Its calls cannot be found then. One that is handed to vLLM is called by vLLM, in the new way."""
        name, stand_ins = function.path[-1], self._upgrade.stand_ins(self._upgrade.new)
        if any((one.file.module, tuple(one.block.path)) == (function.module, function.path) for one in stand_ins):
            return
        files = self._upgrade.project.files.values()
        for file in (one for one in files if not function.path[1:] and name in one.words and not one.facts.problem):
            is_it = str(self._resolver.reference(file.module, name).symbol) == str(function)
            for node in _not_called(syntax.parse_shared(file.text), name) if is_it else ():
                if self._parts.copy_with(file, node) is None:
                    where = f"{short_path(file.path)}:{node.lineno}"
                    yield f"upstream has changed how it is called, and {where} passes it on"

    def _calls_through_variables(self, merge: Merge) -> Iterator[str]:
        """A class may be handed around. A call that names its parameters, and ceases to fit them, may be of it."""
        before, after = (syntax.signature_of(one.node.args).without_self() for one in (merge.ours, merge.merged))
        names, position = {one.name for one in before}, self._positions[merge.stale.copy.file, merge.stale.copy.path]
        files = self._upgrade.project.files.values()
        for file in (one for one in files if not one.facts.problem and names & one.words):
            for node, call in _of_variables(file):
                did_fit = names.intersection([*call.keywords, *call.positional]) and not any(refusals_by(call, before))
                if not (did_fit and any([*refusals_by(call, after), *shifts_of(call, before, after)])):
                    continue
                caller = self._parts.copy_with(file, node)
                if caller and (file, caller.path) in self._positions:
                    self.links.append((position, self._positions[file, caller.path]))
                elif caller is None:
                    yield f"upstream has changed what it takes, and {short_path(file.path)}:{node.lineno} may call it"


@lru_cache(maxsize=1024)
def _of_variables(file: PythonFile) -> list[tuple[ast.Call, Call]]:
    """The calls of something that has no name of its own there, such as a parameter or an item of a table."""

    def has_no_name(callee: ast.expr) -> bool:
        if isinstance(callee, ast.Name):
            return callee.id not in file.facts.names and not is_builtin(callee.id)
        return not isinstance(callee, ast.Attribute)

    calls = (node for node in syntax.walk(syntax.parse_shared(file.text)) if isinstance(node, ast.Call))
    return [(node, Call.of(node)) for node in calls if has_no_name(node.func)]


def _not_called(tree: ast.Module, name: str) -> Iterator[ast.Name]:
    """A kernel is called as in `kernel[grid](...)`."""
    nodes = list(syntax.walk(tree))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    called.update(node.value for node in nodes if isinstance(node, ast.Subscript | ast.Attribute))
    for node in nodes:
        if isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load) and node not in called:
            yield node


def _fields_of(cls: ast.AST) -> dict[str, bool]:
    """Each with whether it has a default."""
    fields = (node for node in getattr(cls, "body", ()) if isinstance(node, ast.AnnAssign))
    return {ast.unparse(one.target): bool(one.value) for one in fields if "ClassVar" not in ast.unparse(one.annotation)}


def _replaced_parameters(merge: Merge, before: Signature, after: Signature) -> set[str]:
    """Those whose place has gone to one with another name, which is also used in another way."""
    old, new = ({read for step in flow.steps for read in step.reads} for flow in merge.changed_parts)

    def uses(name: str, reads: set[Read]) -> set[tuple[str, str]]:
        return {(one.name.removeprefix(name), one.way) for one in reads if one.name.partition(".")[0] == name}

    pairs = ((was.name, now.name) for was, now in zip(before, after, strict=False) if was.name != now.name)
    return {was for was, now in pairs if uses(was, old) != uses(now, new)}


def _gives_otherwise(merge: Merge) -> bool:
    """Whether a caller has to take its result in another way."""
    before, after = merge.ours.node, merge.merged.node
    is_a_property = [any("property" in name for name in decorator_names(one)) for one in (before, after)]
    return type(before) is not type(after) or is_a_property[0] != is_a_property[1] or returns_otherwise(before, after)


def is_called_otherwise(merge: Merge) -> bool:
    """Unless a function has only gained optional parameters at the end, and returns its values as it did."""
    before, after = (syntax.signature_of(one.node.args) for one in (merge.ours, merge.merged))
    keeps_its_parameters = after[: len(before)] == before and all(one.optional for one in after[len(before) :])
    return not keeps_its_parameters or _gives_otherwise(merge)


def unused_parameters(merge: Merge) -> list[str]:
    """Those that a function has gained, and does not read."""
    had, read = {one.arg for one in syntax.parameters_of(merge.ours.node)}, name_reads(merge.merged.node)
    return [one.arg for one in syntax.parameters_of(merge.merged.node) if one.arg not in had and not read[one.arg]]


def _ignored_parameters(merge: Merge) -> Iterator[str]:
    """A copy must not accept an argument and pass over it, where its original acts on it."""
    for name in (name for name in unused_parameters(merge) if name_reads(merge.theirs.node)[name]):
        yield f"upstream's new parameter `{name}` would have no effect in your copy"
