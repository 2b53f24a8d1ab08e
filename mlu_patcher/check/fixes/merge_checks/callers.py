"""Whether merges leave the code around them working: the attributes that they share, and their callers."""

import ast
from collections.abc import Iterator
from functools import cache

from mlu_patcher.analysis.code import statement_of
from mlu_patcher.analysis.copies import Stale
from mlu_patcher.analysis.files.facts import Block
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.members import declarer_of, vllm_member
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check.fixes.merge_checks import Merge, on_self, uses_in
from mlu_patcher.check.fixes.merge_checks.name_clashes import ClassesOfCopy, other_meanings
from mlu_patcher.check.rules.attribute_missing import constructors
from mlu_patcher.manifest.errors import short_path
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.attributes import AttributeUse
from mlu_patcher.pycode.shapes import Shapes


class Surroundings:
    def __init__(self, upgrade: Upgrade) -> None:
        self._upgrade, self._new = upgrade, upgrade.new
        self._unset: set[tuple[object, str]] = set()  # What vLLM's constructors now set, and the plugin's do not.
        for finding in constructors.newly_set(upgrade):
            assert finding.location is not None
            self._unset.add((finding.location.file, syntax.last_name(finding.name)))

    def problems(self, merge: Merge, merges: list[Merge]) -> Iterator[str]:
        """Why one of a file's merges cannot be made along with the others."""
        gained = {name for other in merges for name in _from_the_start(other)}
        yield from self._missing_attributes(merge, gained)
        yield from self._other_meanings(merge)
        yield from self._lost(merge, merges, gained)
        yield from self._callers(merge, merges)
        yield from self._switched(merge)
        yield from _not_passed_on(merge)

    def _missing_attributes(self, merge: Merge, gained: set[str]) -> Iterator[str]:
        owner, upstream = self._owners(merge)
        for name in sorted(on_self(merge.after, is_write=False) - on_self(merge.before, is_write=False) - gained):
            if _uses_of(name, merge.after)[0].is_write:
                continue
            if owner and upstream and declarer_of(self._new.resolver, upstream, name):
                is_unset = (merge.stale.copy.file.path, name) in self._unset
                if is_unset or not declarer_of(self._new.resolver, owner, name):
                    yield f"upstream's new code uses `self.{name}`, which your class lacks"
                elif self._lacks_the_override(owner, upstream, name):
                    yield f"upstream's new code uses its own `self.{name}`, where your class has only a base's"

    def _other_meanings(self, merge: Merge) -> Iterator[str]:
        cls, (owner, upstream) = _class_around(merge), self._owners(merge)
        if cls and owner and upstream:
            yield from other_meanings(merge, ClassesOfCopy(cls, owner, upstream), self._upgrade)

    def _lacks_the_override(self, owner: Symbol, upstream: Symbol, name: str) -> bool:
        resolver = self._new.resolver
        ours, theirs = (resolver.classes.member(cls, name).symbol for cls in (owner, upstream))
        if not (ours and theirs and theirs.kind == "function" and is_vllm(ours.module)):
            return False
        bases = {str(base) for base in resolver.classes.source_ancestors(owner)}
        return str(declarer_of(resolver, upstream, name)) not in bases

    def _lost(self, merge: Merge, merges: list[Merge], gained: set[str]) -> Iterator[str]:
        file, cls, (owner, _) = merge.stale.copy.file, _class_around(merge), self._owners(merge)
        classes = self._new.resolver.classes.source_ancestors(owner) if owner else []
        bases = classes if owner and is_vllm(owner.module) else classes[1:]  # A free function's `self` is vLLM's.
        still_set = {name for other in merges for name in on_self(other.after, is_write=True)}
        for name in sorted(on_self(merge.before, is_write=True) - still_set - gained):
            going = sum(len(_uses_of(name, other.before)) - len(_uses_of(name, other.after)) for other in merges)
            is_used = len(_uses_of(name, "\n".join(file.code_of(cls)) if cls else file.text)) > going
            if is_used and not any(declarer_of(self._new.resolver, base, name) for base in bases):
                yield f"upstream no longer sets `self.{name}`, which your code uses"

    def _switched(self, merge: Merge) -> Iterator[str]:
        """A class says with such a flag what it supports, and what holds for upstream's may not for the copy."""
        block, (owner, _) = merge.stale.copy.block, self._owners(merge)
        if owner is None or block is None or block.kind != "class":
            return
        for name in sorted(_flags(merge.after) - _members(merge.before)):
            if vllm_member(self._new.resolver, owner, name):
                yield f"upstream now sets the flag `{name}`, which may not hold for your class"

    def _callers(self, merge: Merge, merges: list[Merge]) -> Iterator[str]:
        """A function that vLLM calls must follow vLLM. One that only the plugin calls must suit its callers."""
        file, block = merge.stale.copy.file, merge.stale.copy.block
        if block is None or block.kind != "function":
            return
        if takes_the_same_calls(merge) or self._is_called_by_vllm(merge, block):
            return
        name, merged = _name_in_calls(block), _merged_functions(merges)
        for other in self._files_that_may_call(name, file):
            for line in unsuited_calls(name, merge, other):
                is_merged_too = other is file and any(function.holds_any([line]) for function in merged)
                if not is_merged_too:
                    yield f"upstream has changed how it is called, and {short_path(other.path)} has a call of your own"

    def _files_that_may_call(self, name: str, source: PythonFile) -> Iterator[PythonFile]:
        for file in self._upgrade.project.files.values():
            if file is source or any(one.module == source.module or one.name == name for one in file.facts.imports):
                yield file

    def _is_called_by_vllm(self, merge: Merge, block: Block) -> bool:
        cls = _class_around(merge)
        symbol = self._new.symbol_of(merge.stale.copy.file, cls) if cls else None
        overrides = symbol is not None and vllm_member(self._new.resolver, symbol, block.path[-1]) is not None
        return overrides or any(one.block in (block, cls) for one in self._upgrade.stand_ins(self._new))

    def _owners(self, merge: Merge) -> tuple[Symbol | None, Symbol | None]:
        """The class of `self` in the copy, and in the original. A free function takes the original's place."""
        copy, original = merge.stale.copy, merge.stale.new.symbols[0]
        path = original.path[:-1] if original.kind == "function" else original.path
        upstream = self._new.resolver.resolve(original.module, path).symbol
        if copy.block is None or upstream is None or upstream.kind != "class":
            return None, None
        if merge.stale.is_delegate:
            return upstream, upstream
        for stand_in in self._upgrade.stand_ins(self._new):
            if stand_in.block is copy.block and stand_in.owner.kind == "class":
                return stand_in.owner, upstream
        cls = _class_around(merge)
        return self._new.symbol_of(copy.file, cls) if cls else upstream, upstream


def _name_in_calls(function: Block) -> str:
    """A constructor is called by its class's name."""
    *outer, name = function.path
    return outer[-1] if outer and name == "__init__" else name


def _merged_functions(merges: list[Merge]) -> list[Block]:
    blocks = (merge.stale.copy.block for merge in merges if merge.before != merge.after)
    return [block for block in blocks if block and block.kind == "function"]


def _from_the_start(merge: Merge) -> set[str]:
    """The attributes that the merged code gives every object."""
    block = merge.stale.copy.block
    is_constructor = block is not None and merge.stale.copy.original.path[-1:] in (("__init__",), ("__post_init__",))
    return on_self(merge.after, is_write=True) if is_constructor else _members(merge.after)


def _not_passed_on(merge: Merge) -> Iterator[str]:
    """An override that calls the original would swallow a new parameter."""
    block = merge.stale.copy.block
    if block and block.kind == "function" and _uses_of(block.path[-1], merge.after, "super()"):
        old, new = (syntax.parse(text).body[0] for text in (merge.before, merge.after))
        had = {node.arg for node in ast.walk(old) if isinstance(node, ast.arg)}
        used = {node.id for node in ast.walk(new) if isinstance(node, ast.Name)}
        for node in ast.walk(new):
            if isinstance(node, ast.arg) and node.arg not in had | used:
                yield f"upstream's new parameter `{node.arg}` would not reach the method that yours calls"


def _class_around(merge: Merge) -> Block | None:
    file, block = merge.stale.copy.file, merge.stale.copy.block
    classes = [one for one in file.blocks_at(block.line) if one.kind == "class"] if block else []
    return classes[-1] if classes else None


def _uses_of(name: str, text: str, owner: str = "self") -> list[AttributeUse]:
    return [use for use in uses_in(text) if (use.owner, use.name) == (owner, name)]


def _flags(text: str) -> set[str]:
    """The attributes that a class's body sets to True or False."""
    cls = syntax.parse(text).body[0]
    assignments = (node for node in getattr(cls, "body", ()) if isinstance(node, ast.Assign | ast.AnnAssign))
    flags = [one for one in assignments if isinstance(one.value, ast.Constant) and isinstance(one.value.value, bool)]
    return set(syntax.bound_names(flags))


@cache
def _members(text: str) -> set[str]:
    classes = [node for node in syntax.parse(text).body if isinstance(node, ast.ClassDef)]
    return {name for cls in classes for name in syntax.bound_names(cls.body)}


def takes_the_same_calls(merge: Merge) -> bool:
    """It has only gained optional parameters at the end, and returns as many values as it did."""
    old, new = _functions(merge)
    before, after = syntax.signature_of(old.args), syntax.signature_of(new.args)
    keeps_its_parameters = after[: len(before)] == before and all(one.optional for one in after[len(before) :])
    return keeps_its_parameters and _returned_counts(old) == _returned_counts(new)


def unsuited_calls(name: str, merge: Merge, file: PythonFile) -> Iterator[int]:
    """The lines of the file's calls of this name that would fail or mean something else."""
    if name not in file.text:
        return
    if file.facts.problem:  # Nothing is known of its calls.
        yield 1
        return
    old, new = _functions(merge)
    for node in ast.walk(syntax.parse_shared(file.text)):
        if isinstance(node, ast.Call) and _callee(node) == name and not _suits_both(node, old, new):
            yield node.lineno


def needs_the_new_signature(merge: Merge, callee: Stale) -> bool:
    """Whether the merge makes a call that suits a function as upstream now has it, and not the plugin's copy of it."""
    block = callee.copy.block
    if block is None or block.kind != "function":
        return False
    name = block.path[-1]
    shapes = Shapes()
    had = set(map(shapes.of, _calls_of(name, merge.before)))
    calls = [call for call in _calls_of(name, merge.after) if shapes.of(call) not in had]
    if not calls:
        return False
    new, old, own = map(statement_of, (callee.new.lines, callee.old.lines, callee.copy.file.code_of(block)))
    if not (isinstance(new, syntax.Function) and isinstance(old, syntax.Function) and isinstance(own, syntax.Function)):
        return False
    return any(not _suits_both(call, new, old) and not _suits_both(call, new, own) for call in calls)


def _calls_of(name: str, text: str) -> list[ast.Call]:
    """But for those on `super()`, which the resolver follows."""
    calls = [node for node in ast.walk(syntax.parse(text)) if isinstance(node, ast.Call)] if name in text else []
    return [call for call in calls if _callee(call) == name and not ast.unparse(call.func).startswith("super()")]


def _suits_both(call: ast.Call, old: syntax.Function, new: syntax.Function) -> bool:
    keywords = {keyword.arg for keyword in call.keywords}
    is_spelled_out = None not in keywords and not any(isinstance(one, ast.Starred) for one in call.args)
    if not is_spelled_out or _returned_counts(old) != _returned_counts(new):
        return False
    before, after = syntax.signature_of(old.args), syntax.signature_of(new.args)
    by_position = len(call.args) + sum(one.name in ("self", "cls") for one in before[:1])
    lost = {one.name for one in before} - {one.name for one in after}
    newly_required = [one for one in after if not one.optional and one not in before and one.name not in keywords]
    return before[:by_position] == after[:by_position] and not lost & keywords and not newly_required


def _callee(call: ast.Call) -> str:
    """A Triton kernel is called as `name[grid](...)`."""
    function = call.func.value if isinstance(call.func, ast.Subscript) else call.func
    return function.attr if isinstance(function, ast.Attribute) else getattr(function, "id", "")


def _functions(merge: Merge) -> tuple[syntax.Function, syntax.Function]:
    old, new = (syntax.parse(text).body[0] for text in (merge.before, merge.after))
    assert isinstance(old, syntax.Function) and isinstance(new, syntax.Function)
    return old, new


def _returned_counts(function: syntax.Function) -> set[int]:
    returned = [node.value for node in syntax.walk_scope(function.body) if isinstance(node, ast.Return)]
    return {len(value.elts) for value in returned if isinstance(value, ast.Tuple)}
