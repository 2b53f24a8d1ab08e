"""The merges that touch the plugin's device, or what else it has changed on purpose, such as library names."""

import ast
import keyword
import re
from collections.abc import Iterator
from itertools import product

from mlu_patcher.analysis.code import without_prose, words_of
from mlu_patcher.check.fixes.copies.merging import Merge
from mlu_patcher.check.fixes.copies.own_parts import OwnParts
from mlu_patcher.merge.flow import flow_of, global_reads
from mlu_patcher.pycode import syntax

Replaced = tuple[str, str]
_PLATFORM = "current_platform"
_WORD = re.compile(r"\w+")  # In strings too.
_ASSIGNED = re.compile(r"^ *(\w+)(?:: [^=]+)? = ", re.MULTILINE)


def replaced_words(parts: OwnParts) -> set[Replaced]:
    """Each word of the originals with one that the plugin's copies have in its place, as `cuda` with `npu`."""
    found: set[Replaced] = set()
    for copy in parts.copies.values():
        if copy.block and copy.block.kind == "function":
            found.update(_replaced_in(parts.original_lines(copy), copy.file.code_of(copy.block)))
    return found


def touched_by(merge: Merge, replaced: set[Replaced], parts: OwnParts) -> list[str]:
    """The names in the changed code that the plugin has replaced in any copy, or has its own version of."""
    come = merge.added_steps
    words = {word for step in come for word in _WORD.findall(step.text)} & {word for pair in replaced for word in pair}
    names = {name.partition(".")[0] for step in come for name in step.names} & global_reads(merge.merged.node)
    return sorted({*words, *(name for name in names if parts.is_own_name(name, merge.stale))})


def other_devices_in(merge: Merge, replaced: set[Replaced]) -> Iterator[str]:
    """Such as `torch.cuda`, in a file that does without it, of a plugin that writes `torch.npu` for it."""
    names = {name for step in merge.added_steps for name in step.names}
    for was, own in sorted(replaced):
        is_used = any(name.startswith(f"torch.{was}.") for name in names)
        if is_used and f"torch.{was}." not in without_prose(merge.stale.copy.file.text):
            yield f"upstream's new code uses `torch.{was}`, for which your copies have `{own}`"


def new_platform_tests(merge: Merge) -> Iterator[str]:
    """Code that the copy has run on its device may not come to depend on vLLM's question which device there is."""
    before = merge.changed_parts[0]
    resolver, module = merge.stale.new.release.resolver, merge.stale.new.symbols[0].module

    def asks_the_platform(name: str) -> bool:
        if name.startswith(f"{_PLATFORM}."):
            return True
        symbol = resolver.reference(module, name).symbol if name in global_reads(merge.merged.node) else None
        return bool(symbol and symbol.kind == "function" and _PLATFORM in words_of(resolver.lines_of(symbol)))

    had, known = {step.key for step in before.steps}, before.names.keys()
    for node in (one for one in syntax.walk(merge.merged.node) if isinstance(one, ast.If)):
        asked = [name for name in _required_calls(node.test) if name not in known and asks_the_platform(name)]
        if asked and had.intersection(step.key for step in flow_of(ast.Module(node.body, [])).steps):
            yield f"upstream now runs code of your copy only if `{asked[0]}()`, which may not hold for your device"


def _required_calls(test: ast.expr) -> Iterator[str]:
    """Those that must be true for the test to be."""
    if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
        for part in test.values:
            yield from _required_calls(part)
    elif isinstance(test, ast.Call) and (name := syntax.dotted(test.func)):
        yield name


def _replaced_in(original: list[str], copy: list[str]) -> Iterator[Replaced]:
    """Of lines that differ in one word, that word as it was and as it is. A variable's name says nothing."""
    texts = (without_prose("\n".join(lines)) for lines in (original, copy))
    theirs, ours = ({tuple(_WORD.findall(line)) for line in text.split("\n")} for text in texts)
    plain = {"self", *keyword.kwlist, *_ASSIGNED.findall("\n".join([*original, *copy]))}
    for was, words in product(theirs - ours, ours - theirs):
        if len(was) == len(words) > 2 and was[0] not in ("def", "async"):
            pairs = {pair for pair in zip(was, words, strict=True) if pair[0] != pair[1]}
            if len(pairs) == 1 and all(word.isidentifier() and word not in plain for word in min(pairs)):
                yield min(pairs)
