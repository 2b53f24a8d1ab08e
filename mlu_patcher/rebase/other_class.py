"""Upstream's new code that would mean something else in the copy's class than it does in its own."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from mlu_patcher.analysis import code
from mlu_patcher.analysis.files.facts import Block
from mlu_patcher.analysis.members import attributes_in, declarer_of, own_member
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.rebase.needs import Draft

_ON_SUPER = re.compile(r"\bsuper\(\s*\)\s*\.(\w+)")
_PRIVATE = re.compile(r"\.(__\w*[^_\W]_?)\b")


class ClassesOfCopy(NamedTuple):
    written_in: Block
    of_self: Symbol  # Another, if the method is assigned to one of vLLM's classes.
    upstreams: Symbol


def other_meanings(draft: Draft, classes: ClassesOfCopy, upgrade: Upgrade) -> Iterator[str]:
    yield from _inside_a_subclass(draft, classes, upgrade)
    yield from _own_members(draft, classes, upgrade)


def _inside_a_subclass(draft: Draft, classes: ClassesOfCopy, upgrade: Upgrade) -> Iterator[str]:
    """Python takes the meaning of `super()` and of a private name from the class that they are written in."""
    resolver, upstreams = upgrade.new.resolver, classes.upstreams
    if str(upstreams) not in map(str, resolver.classes.source_ancestors(classes.of_self)):
        return
    for name in _new_in(draft, _ON_SUPER):
        if is_vllm(classes.of_self.module) or own_member(resolver, upstreams, name):
            yield f"upstream's new `super().{name}` would mean something else in your class"
    if classes.written_in.path[-1] != upstreams.path[-1]:
        for name in _new_in(draft, _PRIVATE):
            yield f"upstream's new code uses `{name}`, which is private to its class"


def _own_members(draft: Draft, classes: ClassesOfCopy, upgrade: Upgrade) -> Iterator[str]:
    """A member that the plugin's class had before vLLM's did is no version of that one."""
    new, baseline, original = upgrade.new.resolver, draft.stale.old.release.resolver, draft.stale.old.symbols[0]
    earlier = baseline.resolve(original.module, original.path[: len(classes.upstreams.path)]).symbol
    if earlier is None or earlier.kind != "class":
        return
    before, after = (attributes_in(text.split("\n"))[1] for text in (draft.before, draft.after))
    for name in sorted(after - before):
        declarer = declarer_of(new, classes.of_self, name)
        if declarer is None or is_vllm(declarer.module) or declarer_of(baseline, earlier, name):
            continue
        ours, theirs = own_member(new, declarer, name), new.classes.member(classes.upstreams, name).symbol
        if ours and theirs and not code.same_code(new.lines_of(ours), new.lines_of(theirs)):
            yield f"upstream's new code uses its new `self.{name}`, and your class has one of its own"


def _new_in(draft: Draft, pattern: re.Pattern[str]) -> list[str]:
    before, after = (Counter(pattern.findall(code.without_prose(text))) for text in (draft.before, draft.after))
    return sorted(after - before)
