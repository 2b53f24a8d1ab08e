"""What the plugin's other code relies on in a copy: how it is called, what it sets, and which settings it reads."""

import ast
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property

from mlu_patcher.analysis import code
from mlu_patcher.analysis.calls import parameters_for_callers, shifts_of
from mlu_patcher.analysis.copies import Stale
from mlu_patcher.analysis.files.facts import Block
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.members import attributes_in, own_member, vllm_ancestors, vllm_member
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.analysis.originals import Copy
from mlu_patcher.analysis.own_code import CALLED_BY_CLASS, OwnCall, OwnCode
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check.fixes.copies.merging import Merge
from mlu_patcher.check.fixes.copies.units import Link
from mlu_patcher.manifest.errors import short_path
from mlu_patcher.merge.flow import Flow, flow_of, global_reads, returns_otherwise
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.attributes import attribute_uses


class OwnUses:
    """Crashes are left to the verification of the draft. These are the faults that would run."""

    def __init__(
        self, upgrade: Upgrade, own: OwnCode, copies: list[Copy], stales: Sequence[Stale], merges: Mapping[int, Merge]
    ) -> None:
        self._upgrade, self._own, self._resolver, self._merges = upgrade, own, upgrade.new.resolver, merges
        self._copies = {(copy.file, copy.path): copy for copy in copies}
        self._positions = {(stale.copy.file, stale.copy.path): index for index, stale in enumerate(stales)}
        self._calls = cache(lambda file, name: list(own.calls(file, [name])))
        self.links: list[Link] = []  # Between a function that is called otherwise and the copies that call it.

    def problems(self, merge: Merge) -> Iterator[str]:
        copy = merge.stale.copy
        cls = self._own.class_of_self(copy.file, copy.block) if copy.block else None
        if copy.block and copy.block.kind == "function":
            yield from self._callers(merge, copy.block)
            yield from _ignored_parameters(merge)
        elif cls:
            yield from self._new_members(merge, cls)
        yield from self._unread_names(merge)
        if cls:
            yield from self._unread_members(merge, cls)
        yield from self._redefined(merge, cls)

    def _callers(self, merge: Merge, block: Block) -> Iterator[str]:
        """A call that is upstream's follows with its own copy. One of the plugin's would get other values."""
        file, name = merge.stale.copy.file, block.path[-1]
        function = self._upgrade.new.symbol_of(file, block)
        if function is None or not is_called_otherwise(merge):
            return
        before = parameters_for_callers(self._resolver, function)
        after = syntax.signature_of(merge.merged.node.args)
        after = after.without_self() if len(before) < len(function.definition.signature) else after
        has_other_results = returns_otherwise(merge.ours.node, merge.merged.node)
        word = block.path[-2] if name in CALLED_BY_CLASS and block.path[1:] else name
        for other in (one for one in self._upgrade.project.files.values() if word in one.text):
            for one in self._calls(other, name):
                is_affected = has_other_results or any(shifts_of(one.call, before, after))
                if not is_affected or all(str(callee.function) != str(function) for callee in one.callees):
                    continue
                caller = self._copy_with(one)
                if caller is None:
                    where = f"{short_path(other.path)}:{one.call.line}"
                    what = "returns" if has_other_results else "takes"
                    yield f"upstream has changed what it {what}, and {where} has a call of your own"
                elif (other, caller.path) in self._positions:
                    self.links.append((self._positions[file, tuple(block.path)], self._positions[other, caller.path]))

    def _copy_with(self, one: OwnCall) -> Copy | None:
        """The copy that holds a call, if its original has the same statement."""
        blocks = (block for block in one.file.blocks_at(one.call.line) if block.kind == "function")
        copy = next(filter(None, (self._copies.get((one.file, tuple(block.path))) for block in blocks)), None)
        if copy is None or copy.block is None:
            return None
        ours = code.statement_of(one.file.code_of(copy.block)) or ast.Pass()
        with_it = {step.key for step in Flow(ours).steps if ast.unparse(one.node) in step.text}
        return copy if with_it <= {step.key for step in Flow(self._original_of(copy)).steps} else None

    def _original_of(self, copy: Copy) -> ast.AST:
        assert self._upgrade.old is not None
        old = self._upgrade.old.release.upstream
        symbol = old.target(copy.original).symbol
        return (code.statement_of(old.resolver.lines_of(symbol)) if symbol and symbol.path else None) or ast.Pass()

    def _new_members(self, merge: Merge, cls: Symbol) -> Iterator[str]:
        """One that vLLM reads says what the class supports, and one that a base of the plugin's has hides that."""
        had, stale = set(syntax.bound_names(merge.ours.node.body)), merge.stale
        is_a_fork = (stale.copy.file, ()) in self._copies or stale.copy.path[-1] == stale.copy.original.name
        for node in merge.merged.node.body:
            for name in sorted(set(syntax.bound_names([node])) - had):
                inherited, value = self._resolver.classes.member(cls, name).symbol, getattr(node, "value", None)
                if inherited and not is_vllm(inherited.module) and self._is_own_member(inherited, stale):
                    yield f"upstream's new `{name}` would hide your own, in `{inherited.path[-2]}`"
                elif vllm_member(self._resolver, cls, name):
                    if isinstance(value, ast.Constant) and isinstance(value.value, bool):
                        yield f"upstream now sets the flag `{name}`, which may not hold for your class"
                    elif not is_a_fork:
                        yield f"`{stale.copy.original.name}` has gained `{name}`, which your class may or may not want"

    def _unread_names(self, merge: Merge) -> Iterator[str]:
        """Upstream may stop using something in whose place the copy's file has put its own."""
        stale = merge.stale
        others = [one for one in self._merges.values() if one.stale.copy.file is stale.copy.file]
        for name in sorted(global_reads(merge.ours.node) - global_reads(merge.merged.node)):
            has_moved = (name in global_reads(one.merged.node) - global_reads(one.ours.node) for one in others)
            if self._is_own_name(name, stale) and not any(has_moved):
                yield f"upstream no longer uses `{name}`, of which your file has its own"

    def _is_own_name(self, name: str, stale: Stale) -> bool:
        old = stale.old.release.resolver
        ours = self._resolver.reference(stale.copy.file.module, name).symbol
        theirs = old.reference(stale.old.symbols[0].module, name).symbol
        if ours is None or theirs is None or is_vllm(ours.module) or str(ours) == str(theirs):
            return False
        if "external" in (ours.kind, theirs.kind) or "module" in (ours.kind, theirs.kind):
            return str(ours).replace(":", ".") != str(theirs).replace(":", ".") and not str(ours).startswith("typing")
        # To import it from the plugin was a choice, even if the same text stands there.
        is_imported = ours.module != stale.copy.file.module
        return is_imported or not code.same_code(self._resolver.lines_of(ours), old.lines_of(theirs))

    def _unread_members(self, merge: Merge, cls: Symbol) -> Iterator[str]:
        """A setting or an override of the plugin's would be passed by."""
        unread = _member_reads(merge.ours.node).keys() - _member_reads(merge.merged.node).keys()
        family = self._own.family_of(cls) if unread else []
        near = [one for one in self._merges.values() if one.stale.copy.file.module in {c.module for c in family}]
        moved = {name for one in near for name in _member_reads(one.merged.node) - _member_reads(one.ours.node)}
        for name in sorted(unread - moved):
            if any(name in self._newly_read_by(base, merge.stale) for base in vllm_ancestors(self._resolver, cls)):
                continue
            for member in filter(None, (own_member(self._resolver, one, name) for one in family)):
                if self._is_own_member(member, merge.stale):
                    yield f"upstream no longer reads `{name}` here, and your `{member.path[-2]}` has its own"

    def _newly_read_by(self, base: Symbol, stale: Stale) -> set[str]:
        """By methods that vLLM's class has gained, to which the read may have moved."""
        old = stale.old.release.resolver
        earlier = old.resolve(base.module, base.path).symbol
        had = earlier.definition.members["names"] if earlier and earlier.kind == "class" else {}
        methods = (
            own_member(self._resolver, base, name) for name in base.definition.members["names"] if name not in had
        )
        return {name for one in methods if one for name in attributes_in(self._resolver.lines_of(one)).read}

    def _is_own_member(self, member: Symbol, stale: Stale) -> bool:
        """Whether it differs from what the original's class had under that name."""
        old, original = stale.old.release.resolver, stale.old.symbols[0]
        path = original.path[:-1] if original.kind == "function" else original.path
        theirs = old.resolve(original.module, (*path, member.path[-1])).symbol
        return theirs is None or not code.same_code(self._resolver.lines_of(member), old.lines_of(theirs))

    def _redefined(self, merge: Merge, cls: Symbol | None) -> Iterator[str]:
        """An attribute or a constant that gets another value, where own lines in other functions read it."""
        is_function = isinstance(merge.ours.node, syntax.Function)
        before, after = (_values_set(flow, is_function=is_function) for flow in _changed_parts(merge))
        changed = {name for name in before.keys() & after.keys() if before[name] != after[name]}
        file, family = merge.stale.copy.file, self._own.family_of(cls) if cls and changed else []
        functions = [(file, block) for block in file.facts.blocks] if changed and not merge.stale.copy.block else []
        for one in family:
            holder = self._upgrade.project.files[one.module]
            functions += [(holder, block) for block in holder.facts.blocks if tuple(block.path[:-1]) == one.path]
        for holder, block in functions:
            if block.kind == "function" and block is not merge.stale.copy.block and not block.is_local:
                for name in sorted(changed & self._own_reads(holder, block, of_members=cls is not None)):
                    yield f"upstream has changed what `{name}` holds, and own lines of `{block.path[-1]}` read it"

    def _own_reads(self, file: PythonFile, block: Block, *, of_members: bool) -> set[str]:
        reads = _member_reads if of_members else _name_reads
        copy, ours = self._copies.get((file, tuple(block.path))), code.statement_of(file.code_of(block)) or ast.Pass()
        return set(reads(ours) - (reads(self._original_of(copy)) if copy else Counter()))

    @cached_property
    def _replaced(self) -> set[str]:
        """The names that the plugin's copies have wherever their originals have others, as `npu` for `cuda`."""
        found: set[str] = set()
        for merge in self._merges.values():
            if isinstance(merge.ours.node, syntax.Function):
                found.update(_replaced_words(flow_of(merge.base.node), flow_of(merge.ours.node)))
        return found

    def touched_by(self, merge: Merge) -> list[str]:
        """The names in the changed code that the plugin has replaced in any copy, or has its own version of."""
        before, after = (flow.steps for flow in _changed_parts(merge))
        had = {step.key for step in before}
        come = [step for step in after if step.key not in had]
        words = {word for step in come for word in code.words_of([step.text])} & self._replaced
        names = {name.partition(".")[0] for step in come for name in step.names} & global_reads(merge.merged.node)
        return sorted({*words, *(name for name in names if self._is_own_name(name, merge.stale))})


def _replaced_words(original: Flow, copy: Flow) -> Iterator[str]:
    """Of statements that differ in one word, that word as it was and as it is."""
    theirs, ours = ({step.key: step for step in flow.steps} for flow in (original, copy))
    gone = [code.words_of([theirs[key].text]) for key in theirs.keys() - ours.keys()]
    for words in (code.words_of([ours[key].text]) for key in ours.keys() - theirs.keys()):
        for was in (was for was in gone if len(was) == len(words) > 2):
            pairs = {pair for pair in zip(was, words, strict=True) if pair[0] != pair[1]}
            if len(pairs) == 1:
                yield from (
                    word for word in pairs.pop() if word.isidentifier() and word not in ("True", "False", "None")
                )


def is_called_otherwise(merge: Merge) -> bool:
    """Unless a function has only gained optional parameters at the end, and returns its values as it did."""
    before, after = (syntax.signature_of(one.node.args) for one in (merge.ours, merge.merged))
    keeps_its_parameters = after[: len(before)] == before and all(one.optional for one in after[len(before) :])
    return not keeps_its_parameters or returns_otherwise(merge.ours.node, merge.merged.node)


def _ignored_parameters(merge: Merge) -> Iterator[str]:
    """A copy must not accept an argument and pass over it, where its original acts on it."""
    had = {one.arg for one in syntax.parameters_of(merge.ours.node)}
    ours, theirs = _name_reads(merge.merged.node), _name_reads(merge.theirs.node)
    for name in (one.arg for one in syntax.parameters_of(merge.merged.node) if one.arg not in had):
        if theirs[name] and not ours[name]:
            yield f"upstream's new parameter `{name}` would have no effect in your copy"


def _name_reads(node: ast.AST) -> Counter[str]:
    return Counter(one.id for one in syntax.walk(node) if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Load))


def _member_reads(node: ast.AST) -> Counter[str]:
    return Counter(use.name for use in attribute_uses([node]) if use.owner in ("self", "cls") and not use.is_write)


def _changed_parts(merge: Merge) -> list[Flow]:
    """The copy before and after. Of a class or a file, only the statements that differ."""
    versions = merge.ours, merge.merged
    if isinstance(merge.ours.node, syntax.Function):
        return [flow_of(one.node) for one in versions]
    shared = set.intersection(*({one.side.key_of(node) for node in one.node.body} for one in versions))
    return [
        Flow(ast.Module([node for node in one.node.body if one.side.key_of(node) not in shared], []))
        for one in versions
    ]


def _values_set(flow: Flow, *, is_function: bool) -> dict[str, set[object]]:
    """The statements that set each attribute of `self`, or each variable of a class or a module."""
    found: dict[str, set[object]] = {}
    for step in (step for step in flow.steps if step.kind == "Assign" and step.function is None):
        for name in step.sets:
            if name.startswith("self.") if is_function else "." not in name:
                found.setdefault(name.removeprefix("self."), set()).add(step.key)
    return found
