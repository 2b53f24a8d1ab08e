"""Aligning two lists."""

import random
from functools import cache
from types import SimpleNamespace

from mlu_patcher.merge.planning import align


@cache
def most_in_common(first, second):
    if not (first and second):
        return 0
    if first[0] == second[0]:
        return 1 + most_in_common(first[1:], second[1:])
    return max(most_in_common(first[1:], second), most_in_common(first, second[1:]))


def test_as_many_items_as_possible_are_kept_in_order():
    rng = random.Random(0)
    for _ in range(300):
        first, second = ("".join(rng.choices("abcd", k=rng.randrange(12))) for _ in range(2))
        pairs = align(*([SimpleNamespace(key=key) for key in side] for side in (first, second)), lambda *_: 0)
        assert len(pairs) == most_in_common(first, second)
        assert all(first[one] == second[other] for one, other in pairs.items())
        assert list(pairs.values()) == sorted(set(pairs.values()))
