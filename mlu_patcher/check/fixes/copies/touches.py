"""The merges that touch what the plugin has changed on purpose, such as its device or library names."""

import re
from collections.abc import Iterable, Iterator

from mlu_patcher.check.fixes.copies.merging import Merge
from mlu_patcher.check.fixes.copies.own_parts import OwnParts
from mlu_patcher.merge.flow import Flow, Step, flow_of, global_reads
from mlu_patcher.pycode import syntax


def replaced_words(merges: Iterable[Merge]) -> set[str]:
    """Those that the plugin's copies have wherever their originals have others, as `npu` for `cuda`."""
    functions = (merge for merge in merges if isinstance(merge.ours.node, syntax.Function))
    return {word for one in functions for word in _replaced_in(flow_of(one.base.node), flow_of(one.ours.node))}


def touched_by(merge: Merge, replaced: set[str], parts: OwnParts) -> list[str]:
    """The names in the changed code that the plugin has replaced in any copy, or has its own version of."""
    before, after = (flow.steps for flow in merge.changed_parts)
    had = {step.key for step in before}
    come = [step for step in after if step.key not in had]
    words = {word for step in come for word in _words(step)} & replaced
    names = {name.partition(".")[0] for step in come for name in step.names} & global_reads(merge.merged.node)
    return sorted({*words, *(name for name in names if parts.is_own_name(name, merge.stale))})


def _replaced_in(original: Flow, copy: Flow) -> Iterator[str]:
    """Of statements that differ in one word, that word as it was and as it is. A variable's name says nothing."""
    theirs, ours = ({step.key: step for step in flow.steps} for flow in (original, copy))
    plain = {"True", "False", "None", *(name for flow in (original, copy) for step in flow.steps for name in step.sets)}
    gone = [_words(theirs[key]) for key in theirs.keys() - ours.keys()]
    for words in (_words(ours[key]) for key in ours.keys() - theirs.keys()):
        for was in (was for was in gone if len(was) == len(words) > 1):
            pairs = {pair for pair in zip(was, words, strict=True) if pair[0] != pair[1]}
            if len(pairs) == 1:
                yield from (word for word in pairs.pop() if word.isidentifier() and word not in plain)


def _words(step: Step) -> list[str]:
    """Those in strings too."""
    return re.findall(r"\w+", step.text)
