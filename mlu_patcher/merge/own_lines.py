"""Whether the copy's own lines and upstream's changes still mean in the merged code what each meant by itself."""

import ast
from collections import defaultdict
from collections.abc import Hashable, Iterator
from difflib import SequenceMatcher

from mlu_patcher.merge.flow import OUTSIDE, RESULT, Flow, Read, Step, flow_of, returns_otherwise
from mlu_patcher.merge.planning import MergeConflict, align

_EXITS = ("Return", "Continue", "Break", "Raise")


def require_independent(base: ast.AST, ours: ast.AST, theirs: ast.AST, merged: ast.AST) -> None:
    """Of four versions of one function. Raises MergeConflict if the two changes depend on each other."""
    versions = _Versions(*map(flow_of, (base, ours, theirs, merged)))
    reasons = [
        *versions.mixed_reads(),
        *versions.lost_settings(),
        *versions.taken_variables(),
        *versions.new_exits(),
        *versions.partly_taken(),
        *versions.split_pairs(),
    ]
    if returns_otherwise(base, theirs):
        reasons += versions.old_results()
    if reasons:
        raise MergeConflict(reasons[0])


def kept_removals(base: ast.AST, ours: ast.AST, theirs: ast.AST) -> list[tuple[Step, Step]]:
    """Each step that upstream has removed and that lives on in the copy, in whatever block, with the copy's version."""
    old, mine, new = map(flow_of, (base, ours, theirs))
    staying, upstreams = _counterparts(old, new), _counterparts(mine, new)
    pairs = _counterparts(old, mine).items()
    return [(was, own) for was, own in pairs if was not in staying and own not in upstreams and was.kind != "arg"]


class _Versions:
    def __init__(self, base: Flow, ours: Flow, theirs: Flow, merged: Flow) -> None:
        self._base, self._ours, self._theirs, self._merged = base, ours, theirs, merged
        self._in_ours, self._in_theirs = _counterparts(merged, ours), _counterparts(merged, theirs)
        self._in_base = _counterparts(ours, base)

    def _is_own(self, step: Step) -> bool:
        """For a step of the merged code: whether the copy has added or changed it."""
        mine = self._in_ours.get(step)
        return mine is not None and _differs(mine, self._in_base) and _differs(step, self._in_theirs)

    def _is_upstreams(self, step: Step) -> bool:
        return _differs(step, self._in_ours)

    def mixed_reads(self) -> Iterator[str]:
        """A read that one side has made must get its value from where it does on that side."""
        for step in self._merged.steps:
            mine, theirs = self._in_ours.get(step), self._in_theirs.get(step)
            for read in sorted(step.reads):
                is_mine, is_theirs = (one is not None and read in one.reads for one in (mine, theirs))
                if mine and is_mine and not is_theirs:
                    yield from self._own_read(step, mine, read)
                elif theirs and is_theirs and not is_mine:
                    yield from self._new_read(step, theirs, read, was_read=bool(mine and read.name in mine.sources))
                elif mine and is_mine:
                    yield from self._shared_read(step, mine, read.name)
        for name in sorted(self._merged.end.sources):
            yield from self._shared_read(self._merged.end, self._ours.end, name)

    def _own_read(self, step: Step, mine: Step, read: Read) -> Iterator[str]:
        sources = _that_matter(step, read)
        is_changed = any(self._is_upstreams(one) and (one.kind != "arg" or _may_be_none(one)) for one in sources)
        if is_changed or {self._in_ours.get(one) for one in sources} != _that_matter(mine, read):
            yield f"upstream has changed what `{read.name}` holds, and your own `{step.excerpt}` reads it"

    def _new_read(self, step: Step, theirs: Step, read: Read, *, was_read: bool) -> Iterator[str]:
        sources = _that_matter(step, read)
        if own := [one for one in self._merged.steps if one in sources and self._is_own(one) and one.kind != "arg"]:
            yield f"upstream's `{step.excerpt}` uses `{read.name}` in a new way, and your `{own[0].excerpt}` sets it"
        elif not was_read and {self._in_theirs.get(one) for one in sources} != _that_matter(theirs, read):
            yield f"upstream's `{step.excerpt}` reads `{read.name}`, which your copy does not set as upstream does"

    def _shared_read(self, step: Step, mine: Step, name: str) -> Iterator[str]:
        """Both may change what sets a name, each in its own place. Upstream may not add a rival to the copy's."""
        sources = step.sources.get(name, set())
        own = [one for one in self._merged.steps if one in sources and self._is_own(one) and one.sets]
        rivals = [one for one in self._merged.steps if one in sources and one not in self._in_ours and one.sets]
        for first in (one for one in own if one.kind != "arg"):
            for rival in (one for one in rivals if one.sets & first.sets):
                what = name if name == RESULT else f"`{name}`"
                yield f"upstream's new `{rival.excerpt}` gives {what} in place of your own `{first.excerpt}`"
        were_before = mine.sources.get(name, set())
        for first in (one for one in own if self._in_ours[one] not in were_before):
            yield f"after upstream's change, your own `{first.excerpt}` would give `{name}` to other code"
        unset = OUTSIDE in sources - mine.sources.get(name, {OUTSIDE})
        if unset and OUTSIDE not in self._in_theirs.get(step, step).sources.get(name, {OUTSIDE}):
            yield f"the merged code would use `{name}` without setting it"

    def lost_settings(self) -> Iterator[str]:
        """What an own line sets must still be read, if it was."""
        were_read, are_read = _with_a_reader(self._ours), _with_a_reader(self._merged)
        still_read = {self._in_ours.get(step) for step in are_read}
        for step in self._ours.steps:
            if step in were_read and step not in still_read and step.sets and _differs(step, self._in_base):
                yield f"after upstream's change, nothing would read your own `{step.excerpt}`"

    def taken_variables(self) -> Iterator[str]:
        """A new line may not set a variable that the other side has introduced, or has done away with."""
        flows = self._base, self._ours, self._theirs
        old, mine, new = ({name for step in flow.steps for name in step.sets} - {RESULT} for flow in flows)
        variables = {name for name in old if "." not in name}
        for step in self._merged.steps:
            if step not in self._in_ours:
                for name in sorted((step.sets & mine) - old):
                    yield f"upstream's new code sets `{name}`, which is a variable of your own"
                for name in sorted((step.sets & variables) - mine):
                    yield f"upstream's new code sets `{name}`, which your copy has renamed or dropped"
            elif self._is_own(step):
                for name in sorted((step.sets & variables) - new):
                    yield f"your own `{step.excerpt}` sets `{name}`, which upstream has renamed or removed"

    def new_exits(self) -> Iterator[str]:
        """One between two own lines would skip the second, such as the clean-up after a set-up."""
        steps = self._merged.steps
        own = [(place, step) for place, step in enumerate(steps) if step.kind != "arg" and self._is_own(step)]
        for place, step in enumerate(steps):
            if step.kind not in _EXITS or step in self._in_ours:
                continue
            left = step.loop if step.kind in ("Continue", "Break") else None
            around = [(at, one) for at, one in own if one.function is step.function and _is_inside(one, left)]
            added = [one for at, one in around if at > place and self._in_ours[one] not in self._in_base]
            for skipped in (one for one in added if step.kind == "Return" and one.sets & step.sources.keys()):
                yield f"upstream's new `{step.excerpt}` would skip your own `{skipped.excerpt}`"
            if added and around[0][0] < place:
                first = around[0][1]
                yield f"upstream's new `{step.excerpt}` comes between your `{first.excerpt}` and `{added[0].excerpt}`"

    def partly_taken(self) -> Iterator[str]:
        """A change may lie partly in code that the copy has dropped. The rest must not depend on that."""
        old, mine, new, merged = (one.names for one in (self._base, self._ours, self._theirs, self._merged))
        had, kept = {step.key for step in self._base.steps}, set(self._in_theirs.values())
        dropped = [step for step in self._theirs.steps if step not in kept and step.key not in had]
        taken = [step for step in self._merged.steps if self._is_upstreams(step)]
        for step in dropped:
            for name in step.names:
                gained = merged[name] - mine[name]
                if gained and gained != new[name] - old[name] and merged[name] != new[name]:
                    yield f"part of upstream's change to `{name}`, `{step.excerpt}`, is in code that you have dropped"
            for name in sorted(step.sets - {RESULT}):
                if any(name in one.names for one in taken):
                    yield f"part of upstream's change to `{name}`, `{step.excerpt}`, is in code that you have dropped"

    def split_pairs(self) -> Iterator[str]:
        """Two actions that one side has added may be a set-up and its clean-up. Neither may run without the other."""
        steps, in_base = self._merged.steps, _counterparts(self._theirs, self._base)
        own = [one for one in steps if self._is_own(one) and self._in_ours[one] not in self._in_base]
        new = [one for one in steps if one not in self._in_ours and self._in_theirs.get(one) not in in_base]
        for added, others, whose, other in ((own, new, "your", "upstream's"), (new, own, "upstream's", "your")):
            actions = list(filter(_is_action, added))
            for step in others:
                skipped = [one for one in actions if _may_skip(step, one, steps)]
                if skipped and (rest := [one for one in actions if one not in skipped]):
                    yield f"{other} `{step.excerpt}` would part {whose} `{rest[0].excerpt}` from `{skipped[0].excerpt}`"
        kept = set(self._in_theirs.values())
        dropped = [one for one in self._theirs.steps if one not in kept and one not in in_base and _is_action(one)]
        if dropped and (taken := next(filter(_is_action, new), None)):
            yield f"upstream's `{taken.excerpt}` may need `{dropped[0].excerpt}`, in code that you have dropped"

    def old_results(self) -> Iterator[str]:
        """For a function whose result upstream has given another form."""
        for step in self._merged.steps:
            if step.kind == "Return" and step.function is None and self._is_own(step):
                yield f"upstream has changed the form of the result, and `{step.excerpt}` is your own"


def _differs(step: Step, counterparts: dict[Step, Step]) -> bool:
    return step not in counterparts or counterparts[step].key != step.key


def _may_be_none(parameter: Step) -> bool:
    return parameter.text.endswith(" None")


def _is_action(step: Step) -> bool:
    """Whether it is run for an effect that outlasts the function. Logging does not count."""
    is_call = step.kind == "Expr" and not step.text.startswith("logger.")
    return is_call or any("." in name for name in step.sets)


def _may_skip(step: Step, other: Step, steps: list[Step]) -> bool:
    """As a test above it does, or an exit before it. To raise is no ordinary exit: any call may do that."""
    if step.kind not in _EXITS or step.kind == "Raise":
        return step in other.tests
    left = None if step.kind == "Return" else step.loop
    return other.function is step.function and _is_inside(other, left) and steps.index(step) < steps.index(other)


def _that_matter(step: Step, read: Read) -> set[Step]:
    """The sources of a read. To add to a list, or call on a part of `self`, it does not matter who else has."""
    sources = step.sources.get(read.name, set())
    is_a_service = read.way == "call" and read.name.startswith("self.")
    if is_a_service or step.changes & {read.name, read.name.rpartition(".")[0]}:
        return {one for one in sources if one.sets}
    # What is called on a module, as in `torch.cuda.synchronize()`, does not change what its functions mean.
    is_global = not any(one.sets for one in sources)
    return {OUTSIDE} if is_global else sources


def _with_a_reader(flow: Flow) -> set[Step]:
    return {source for step in [*flow.steps, flow.end] for sources in step.sources.values() for source in sources}


def _is_inside(step: Step, loop: Step | None) -> bool:
    around = step.loop
    while around is not None and around is not loop:
        around = around.loop
    return around is loop


def _counterparts(first: Flow, second: Flow) -> dict[Step, Step]:
    """For each step of the first, the one that it is in the second: the same, changed, or in another place."""
    keys = [{step.key for step in flow.steps} for flow in (first, second)]

    def likeness(one: Step, other: Step) -> float:
        if one.kind != other.kind or one.key in keys[1] or other.key in keys[0]:
            return 0
        if one.kind == "arg":
            return float(one.sets == other.sets)
        ratio = SequenceMatcher(None, one.words, other.words, autojunk=False).ratio()
        return (1 + ratio) / 2 if one.sets and one.sets == other.sets else ratio

    found = {first.steps[one]: second.steps[other] for one, other in align(first.steps, second.steps, likeness).items()}
    taken = set(found.values())
    free: dict[Hashable, list[Step]] = defaultdict(list)
    for step in (step for step in second.steps if step not in taken):
        free[step.key].append(step)
    for step in (step for step in first.steps if step not in found and free[step.key]):
        found[step] = free[step.key].pop(0)
    return {OUTSIDE: OUTSIDE, first.end: second.end, **found}
