"""Whether merges leave the code around them working: the attributes that they share, and their callers."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import chain

from mlu_patcher import syntax
from mlu_patcher.authoring.upgrading.needs import Draft
from mlu_patcher.check.code.comparison import Comparison
from mlu_patcher.check.code.copies.stale import Stale
from mlu_patcher.check.code.members import attributes_in, declarer_of, vllm_member
from mlu_patcher.check.code.reading.facts import Block
from mlu_patcher.check.code.reading.plugin import PythonFile
from mlu_patcher.check.code.rules import constructors
from mlu_patcher.manifest.problems import short_path
from mlu_patcher.source.read.code import without_prose
from mlu_patcher.source.read.symbols import Symbol

_TELLING_NAME = re.compile(r"\.(_?[a-z]+_\w+)|(?<![\w.])(?<!def )(_?[a-z]+_\w+)\(")


class Neighbours:
    def __init__(self, comparison: Comparison) -> None:
        self._comparison, self._now = comparison, comparison.now
        self._unset: set[tuple[object, str]] = set()  # What vLLM's constructors now set, and the plugin's do not.
        for finding in constructors.findings(comparison):
            assert finding.location is not None
            self._unset.add((finding.location.file, syntax.last_name(finding.name)))

    def first_misfit(self, drafts: list[Draft], stales: list[Stale]) -> tuple[Draft, str] | None:
        """Of one file's merges, one that cannot be made with the others, and why. `stales` are all of the file's."""
        gained = {name for draft in drafts for name in _from_the_start(draft)}
        merged = [draft.stale for draft in drafts]
        unmerged = [stale for stale in stales if not any(stale is other for other in merged)]
        for draft in (draft for draft in drafts if draft.before != draft.after):
            reasons = chain(
                self._lacking(draft, gained),
                self._lost(draft, drafts, gained),
                self._callers(draft, drafts),
                _not_passed_on(draft),
                _halves(draft, drafts, unmerged),
            )
            if reason := next(reasons, None):
                return draft, reason
        return None

    def _lacking(self, draft: Draft, gained: set[str]) -> Iterator[str]:
        owner, upstream = self._owners(draft)
        for name in sorted(_attributes(draft.after)[1] - _attributes(draft.before)[1] - gained):
            sets_it_first = re.search(rf"\bself\.{name}\b(\s*(:[^=\n]+)?=[^=])?", draft.after)
            if sets_it_first and sets_it_first[1]:
                continue
            if owner and upstream and declarer_of(self._now.resolver, upstream, name):
                is_unset = (draft.stale.copy.file.path, name) in self._unset
                if is_unset or not declarer_of(self._now.resolver, owner, name):
                    yield f"upstream's new code uses `self.{name}`, which your class lacks"

    def _lost(self, draft: Draft, drafts: list[Draft], gained: set[str]) -> Iterator[str]:
        file, cls, (owner, _) = draft.stale.copy.file, _class_around(draft), self._owners(draft)
        bases = self._now.resolver.classes.source_ancestors(owner)[1:] if owner else []
        still_set = {name for other in drafts for name in _attributes(other.after)[0]}
        for name in sorted(_attributes(draft.before)[0] - still_set - gained):
            use = re.compile(rf"\bself\.{name}\b")
            going = sum(len(use.findall(other.before)) - len(use.findall(other.after)) for other in drafts)
            is_used = len(use.findall("\n".join(file.code_of(cls)) if cls else file.text)) > going
            if is_used and not any(declarer_of(self._now.resolver, base, name) for base in bases):
                yield f"upstream no longer sets `self.{name}`, which your code uses"

    def _callers(self, draft: Draft, drafts: list[Draft]) -> Iterator[str]:
        """A function that vLLM calls must follow vLLM. One that only the plugin calls must suit its callers."""
        file, block = draft.stale.copy.file, draft.stale.copy.block
        if (
            block is None
            or block.kind != "function"
            or takes_the_same_calls(draft)
            or self._is_called_by_vllm(draft, block)
        ):
            return
        name = block.path[-2] if block.path[-1] == "__init__" and len(block.path) > 1 else block.path[-1]
        merged = [one.stale.copy.block for one in drafts if one.before != one.after or one is draft]
        functions = [one for one in merged if one and one.kind == "function"]
        for other in self._comparison.plugin.files.values():
            may_call_it = other is file or any(
                one.module == file.module or one.name == name for one in other.facts.imports
            )
            for line in _calls_of(name, other) if may_call_it else ():
                if other is not file or not any(function.holds_any([line]) for function in functions):
                    yield f"upstream has changed how it is called, and {short_path(other.path)} has a call of your own"

    def _is_called_by_vllm(self, draft: Draft, block: Block) -> bool:
        cls = _class_around(draft)
        symbol = self._now.symbol_of(draft.stale.copy.file, cls) if cls else None
        overrides = symbol is not None and vllm_member(self._now.resolver, symbol, block.path[-1]) is not None
        return overrides or any(one.block in (block, cls) for one in self._comparison.stand_ins(self._now))

    def _owners(self, draft: Draft) -> tuple[Symbol | None, Symbol | None]:
        """The class of `self` in the copy, and in the original. A free function takes the original's place."""
        copy, original = draft.stale.copy, draft.stale.new.symbols[0]
        path = original.path[:-1] if original.kind == "function" else original.path
        upstream = self._now.resolver.resolve(original.module, path).symbol
        if copy.block is None or upstream is None or upstream.kind != "class":
            return None, None
        for stand_in in self._comparison.stand_ins(self._now):
            if stand_in.block is copy.block and stand_in.owner.kind == "class":
                return stand_in.owner, upstream
        cls = _class_around(draft)
        return self._now.symbol_of(copy.file, cls) if cls else upstream, upstream


def _halves(draft: Draft, drafts: list[Draft], unmerged: list[Stale]) -> Iterator[str]:
    """Upstream's change may span several functions. One half of it does harm without the other."""
    before, after = _telling_names(draft.before), _telling_names(draft.after)
    for stale in unmerged:
        if stale.copy.block and stale.copy.block.kind == "function":
            old, new = (_telling_names("\n".join(version.lines)) for version in (stale.old, stale.new))
            for name in sorted(((after - before) + (before - after)) & ((new - old) + (old - new))):
                other = stale.copy.block.path[-1]
                yield f"upstream's change to `{name}` goes with that to `{other}`, which is not merged"
    old, new = (
        _telling_names(one.workspace.resolver.text(one.symbols[0].module)) for one in (draft.stale.old, draft.stale.new)
    )
    in_the_file = _telling_names(draft.stale.copy.file.text)
    for name in sorted(after - before):
        going = sum((_telling_names(other.before) - _telling_names(other.after))[name] for other in drafts)
        if new[name] <= old[name] and not before[name] and in_the_file[name] > going:
            yield f"upstream has moved `{name}` here, and your file has it in another place"


@cache
def _telling_names(text: str) -> Counter[str]:
    """Attributes and called functions with a name of several words, which is unlikely to recur by chance."""
    return Counter(map("".join, _TELLING_NAME.findall(without_prose(text))))


def _from_the_start(draft: Draft) -> set[str]:
    """The attributes that the merged code gives every object."""
    block = draft.stale.copy.block
    is_constructor = block is not None and draft.stale.copy.original.path[-1:] in (("__init__",), ("__post_init__",))
    return _attributes(draft.after)[0] if is_constructor else _members(draft.after)


def _not_passed_on(draft: Draft) -> Iterator[str]:
    """An override that calls the original would swallow a new parameter."""
    block = draft.stale.copy.block
    if block and block.kind == "function" and f"super().{block.path[-1]}(" in draft.after:
        old, new = (syntax.parse(text).body[0] for text in (draft.before, draft.after))
        had = {node.arg for node in ast.walk(old) if isinstance(node, ast.arg)}
        used = {node.id for node in ast.walk(new) if isinstance(node, ast.Name)}
        for node in ast.walk(new):
            if isinstance(node, ast.arg) and node.arg not in had | used:
                yield f"upstream's new parameter `{node.arg}` would not reach the method that yours calls"


def _class_around(draft: Draft) -> Block | None:
    file, block = draft.stale.copy.file, draft.stale.copy.block
    classes = [one for one in file.blocks_at(block.line) if one.kind == "class"] if block else []
    return classes[-1] if classes else None


def _calls_of(name: str, file: PythonFile) -> list[int]:
    """A Triton kernel is called as `name[grid](...)`."""
    call = re.compile(rf"(?<!def )(?<!class )\b{name}[(\[]")
    return [number for number, line in enumerate(file.lines, 1) if name in line and call.search(line)]


def takes_the_same_calls(draft: Draft) -> bool:
    """It has only gained optional parameters at the end, and returns as many values as it did."""
    old, new = (syntax.parse(text).body[0] for text in (draft.before, draft.after))
    assert isinstance(old, syntax.Function) and isinstance(new, syntax.Function)
    before, after = syntax.signature_of(old.args), syntax.signature_of(new.args)
    keeps_its_parameters = list(after[: len(before)]) == list(before) and all(
        one.optional for one in after[len(before) :]
    )
    return keeps_its_parameters and _returned_counts(old) == _returned_counts(new)


def _returned_counts(function: syntax.Function) -> set[int]:
    returned = [node.value for node in syntax.walk_scope(function.body) if isinstance(node, ast.Return)]
    return {len(value.elts) for value in returned if isinstance(value, ast.Tuple)}


@cache
def _attributes(text: str) -> tuple[set[str], set[str]]:
    return attributes_in(text.split("\n"))


@cache
def _members(text: str) -> set[str]:
    classes = [node for node in syntax.parse(text).body if isinstance(node, ast.ClassDef)]
    return {name for cls in classes for name in syntax.bound_names(cls.body)}
