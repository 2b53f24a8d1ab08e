"""A merged function must run as the one with both sides' changes does, unless the merge is refused."""

import re
from collections import Counter
from contextlib import contextmanager
from itertools import product
from types import SimpleNamespace
from typing import NamedTuple
from zlib import crc32

import pytest

from mlu_patcher.check.fixes.copies.merging import _of_function
from mlu_patcher.merge.planning import MergeConflict
from mlu_patcher.merge.statements import Side
from mlu_patcher.pycode.text import OverlapError
from tests.merge.changed_functions import OURS, THEIRS, Case, Editor, Incompatible
from tests.merge.test_merging import function

INPUTS = [
    {"tokens": tokens, "eager": eager, "cached": cached, "fails": fails}
    for (tokens, fails), eager, cached in product([(2, False), (3, False), (7, False), (6, True)], (0, 1), (0, 1))
]


def rebased(base, ours, theirs):
    """As the command merges a function."""
    try:
        return _of_function(None, *(Side(text).definition_at(1) for text in (base, ours, theirs)), lambda name: False)
    except (OverlapError, SyntaxError) as error:  # The command reports these as conflicts too.
        raise MergeConflict(str(error)) from error


class Failure(Exception):
    """What some of the calls raise."""


class Run(NamedTuple):
    result: object  # Or the class of its exception.
    attributes: dict
    trace: list  # Each call, as its callee, its arguments and its result.


class Callees(dict):
    """The globals of a function. Each logs its calls, and gives a number that depends on all of its arguments."""

    def __init__(self, fails):
        self.trace, self._fails = [], fails

    def __missing__(self, name):
        if not re.fullmatch(r"(?!spare)[a-z]+\d+_\w+", name):
            raise KeyError(name)
        return lambda *arguments, **keywords: self._call(name, [*enumerate(arguments), *sorted(keywords.items())])

    def _call(self, name, arguments):
        result = crc32(repr((name, arguments)).encode())
        self.trace.append((name, repr(arguments), result))
        if self._fails and name.endswith("_old") and crc32(name.encode()) % 4 == 0:
            raise Failure
        if name.startswith("context"):
            return self._context(name)
        return [result, result + 1] if name.startswith("each") else result

    @contextmanager
    def _context(self, name):
        try:
            yield
        finally:
            self.trace.append((name, "left", None))


def runs_of(text):
    code, runs = compile(text, "<forward>", "exec"), []
    for inputs in INPUTS:
        callees, model = Callees(inputs["fails"]), SimpleNamespace(size=inputs["tokens"] + 1, step=5)
        exec(code, callees)
        forward = callees["forward"]
        names = forward.__code__.co_varnames[1 : forward.__code__.co_argcount]
        try:
            result = forward(model, *(inputs.get(name.partition("_")[0], crc32(name.encode())) for name in names))
        except (Failure, NameError) as error:
            result = Failure if isinstance(error, Failure) else NameError
        runs.append(Run(result, vars(model), callees.trace))
    return runs


def in_any_order(runs):
    """Two calls that share no variable may run in either order. One that fails would tell the orders apart."""
    return [run._replace(trace=Counter(run.trace)) for run in runs if run.result is not Failure]


def lacks_a_variable(runs):
    return any(run.result is NameError for run in runs)


def skipped_clean_ups(runs):
    """The locks that are not released as often as they are acquired."""
    skipped = set()
    for run in (run for run in runs if run.result is not Failure):
        taken, freed = (Counter(one[1] for one in run.trace if one[0].startswith(verb)) for verb in ("acq", "rel"))
        skipped.update(taken - freed, freed - taken)
    return skipped


def passes_between_the_sides(runs, new_calls):
    """Whether a call that one side has added is given the result of one that the other has added."""
    for run in runs:
        results = {OURS: set(), THEIRS: set()}
        for name, arguments, result in run.trace:
            if (side := name.partition("_")[2]) in results and name in new_calls:
                if results[OURS if side == THEIRS else THEIRS].intersection(re.findall(r"\d+(?=\))", arguments)):
                    return True
                results[side].add(str(result))
    return False


def reason_to_refuse(case, readings, apart):
    """`readings` are the runs with both changes, and `apart` those with one side's."""
    if not readings:
        return "the changes exclude each other"
    in_enough = all if case.has_a_rewrite else any
    if in_enough(skipped_clean_ups(runs) - skipped_clean_ups(apart) for runs in readings):
        return "a clean-up is skipped"
    if not case.has_a_rewrite and any(in_any_order(runs) != in_any_order(readings[0]) for runs in readings):
        return "the order matters"
    if all(map(lacks_a_variable, readings)):
        return "a variable is not set"
    if all(passes_between_the_sides(runs, case.new_calls) for runs in readings):
        return "a new line reads the other side's value"
    return ""


def outcome_of(case):
    """Fails for a wrong merge."""
    apart = runs_of(case.texts[1]) + runs_of(case.texts[2])
    if lacks_a_variable(apart):
        return "a side is broken by itself"
    try:
        readings = list(map(runs_of, case.with_both_changes()))
    except Incompatible:
        readings = []
    reason = reason_to_refuse(case, readings, apart)
    try:
        merge = rebased(*case.texts)
    except MergeConflict:
        return reason or "refused"
    runs, shown = runs_of(merge.after), "\n".join([f"Seed {case.seed}", *case.texts, merge.after])
    assert not lacks_a_variable(runs) and skipped_clean_ups(runs) <= skipped_clean_ups(apart), shown
    if merge.dropped_changes and runs not in readings:
        return "merged in part"  # Upstream has new code in a part that the copy has dropped, and the command says so.
    assert not reason, f"{reason}. {shown}"
    assert runs in readings, shown
    return "merged"


def test_a_merged_function_runs_as_the_one_with_both_changes():
    outcomes = Counter(outcome_of(Case(seed)) for seed in range(160))
    assert outcomes["merged"] > 90 and outcomes["merged in part"] < 4, outcomes


@pytest.mark.parametrize("is_the_copys", [True, False])
@pytest.mark.parametrize(
    ("change", "other", "reason"),
    [
        (Editor.add_variable, Editor.redefine_variable, "a new line reads the other side's value"),
        (Editor.add_set_up_and_clean_up, Editor.add_exit, "a clean-up is skipped"),
    ],
)
def test_changes_that_depend_on_each_other_are_refused(change, other, reason, is_the_copys):
    sides = ([change], [other]) if is_the_copys else ([other], [change])
    outcomes = Counter(outcome_of(Case(seed, *sides, most=1)) for seed in range(30))
    assert outcomes[reason] and outcomes["merged"], outcomes


MERGES = {
    "a new assignment to a variable that the copy has renamed": (
        "x = load(a)\nstep(1)\nreturn finish(x)",
        "y = load(a)\nstep(1)\nreturn finish(y)",
        "x = load(a)\nx = pad(2)\nstep(1)\nreturn finish(x)",
        "y = load(a)\ny = pad(2)\nstep(1)\nreturn finish(y)",
    ),
    "a removed assignment to a variable that the copy has renamed": (
        "x = load(a)\nx = pad(2)\nreturn finish(x)",
        "y = load(a)\ny = pad(2)\nreturn finish(y)",
        "x = load(a)\nreturn finish(x)",
        "y = load(a)\nreturn finish(y)",
    ),
    "an exit before both of a pair": (
        "load(a)\nstep(a)",
        "if own:\n    return\nload(a)\nstep(a)",
        "load(a)\nlock()\nstep(a)\nunlock()",
        "if own:\n    return\nload(a)\nlock()\nstep(a)\nunlock()",
    ),
}
CONFLICTS = {
    "the copy's assignment to a parameter that upstream has renamed": (
        "def f(a):\n    first(1)\n    load(2)\n    step(a)",
        "def f(a):\n    first(1)\n    a = own(3)\n    use(a)\n    load(2)\n    step(a)",
        "def f(b):\n    first(1)\n    load(2)\n    step(b)",
        "which upstream has renamed",
    ),
    "a removed call that the copy has changed": (
        "load(a, dim=1)\nstep(a)",
        "load(a, dim=1, own=2)\nstep(a)",
        "step(a)",
        "which you changed",
    ),
    "a removed branch that the copy has added to": (
        "if a:\n    load(a)\nstep(a)",
        "if a:\n    own(1)\n    load(a)\nstep(a)",
        "step(a)",
        "which you changed",
    ),
    "the copy's exit within upstream's pair": (
        "load(a)\nstep(a)",
        "load(a)\nif own:\n    return\nstep(a)",
        "lock()\nload(a)\nstep(a)\nunlock()",
        "would part",
    ),
    "upstream's test above half of the copy's pair": (
        "first(1)\nload(a)\nstep(a)",
        "lock()\nfirst(1)\nload(a)\nunlock()\nstep(a)",
        "first(1)\nif a:\n    load(a)\n    step(a)",
        "would part",
    ),
    "half of upstream's pair in a dropped part": (
        "load(a)\nstep(a)\nreturn a",
        "return a",
        "load(a)\nlock()\nstep(a)\nunlock()\nreturn a",
        "in code that you have dropped",
    ),
}


@pytest.mark.parametrize("name", MERGES)
def test_merges(name):
    *versions, expected = map(function, MERGES[name])
    assert rebased(*versions).after.strip() == expected.strip()


@pytest.mark.parametrize("name", CONFLICTS)
def test_conflicts(name):
    *versions, reason = CONFLICTS[name]
    with pytest.raises(MergeConflict, match=reason):
        rebased(*map(function, versions))
