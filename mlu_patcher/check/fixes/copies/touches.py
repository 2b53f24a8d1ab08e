"""The merges that touch what the plugin has changed on purpose, such as its device or library names."""

import keyword
import re
from collections.abc import Iterator
from itertools import product

from mlu_patcher.check.fixes.copies.merging import Merge
from mlu_patcher.check.fixes.copies.own_parts import OwnParts
from mlu_patcher.merge.flow import global_reads

_WORD = re.compile(r"\w+")  # In strings too.
_ASSIGNED = re.compile(r"^ *(\w+)(?:: [^=]+)? = ", re.MULTILINE)


def replaced_words(parts: OwnParts) -> set[str]:
    """Those that the plugin's copies have wherever their originals have others, as `npu` for `cuda`."""
    found: set[str] = set()
    for copy in parts.copies.values():
        if copy.block and copy.block.kind == "function":
            found.update(_replaced_in(parts.original_lines(copy), copy.file.code_of(copy.block)))
    return found


def touched_by(merge: Merge, replaced: set[str], parts: OwnParts) -> list[str]:
    """The names in the changed code that the plugin has replaced in any copy, or has its own version of."""
    before, after = (flow.steps for flow in merge.changed_parts)
    had = {step.key for step in before}
    come = [step for step in after if step.key not in had]
    words = {word for step in come for word in _WORD.findall(step.text)} & replaced
    names = {name.partition(".")[0] for step in come for name in step.names} & global_reads(merge.merged.node)
    return sorted({*words, *(name for name in names if parts.is_own_name(name, merge.stale))})


def _replaced_in(original: list[str], copy: list[str]) -> Iterator[str]:
    """Of lines that differ in one word, that word as it was and as it is. A variable's name says nothing."""
    theirs, ours = ({tuple(_WORD.findall(line.partition("#")[0])) for line in lines} for lines in (original, copy))
    plain = {"self", *keyword.kwlist, *_ASSIGNED.findall("\n".join([*original, *copy]))}
    for was, words in product(theirs - ours, ours - theirs):
        if len(was) == len(words) > 2 and was[0] not in ("def", "async"):
            pairs = {pair for pair in zip(was, words, strict=True) if pair[0] != pair[1]}
            if len(pairs) == 1 and all(word.isidentifier() and word not in plain for word in min(pairs)):
                yield from min(pairs)
