"""A line that one side adds must run when its neighbour does, however the other side has rearranged the branches."""

import random
from contextlib import suppress
from itertools import count, product
from textwrap import indent

import pytest

from mlu_patcher.merge.planning import MergeConflict
from tests.merge.test_merging import merged

FLAGS = "abcd"


def draw_block(chance, numbers, depth):
    """A list of lines and of `if` statements. Such a statement is a list of tests with their blocks; None is `else`."""
    block = []
    for _ in range(chance.randint(1, 2)):
        if depth and chance.random() < 0.6:
            tests = [*chance.sample(FLAGS, chance.randint(1, 2)), *[None] * chance.randint(0, 1)]
            block.append([(test, draw_block(chance, numbers, depth - 1)) for test in tests])
        else:
            block.append(line(next(numbers)))
    return block


def line(number):
    return f"x{number} = step{number}(ran, {number})"


def blocks_in(block):
    yield block
    for statement in block:
        for _, inner in statement if isinstance(statement, list) else ():
            yield from blocks_in(inner)


def text_of(block):
    lines = []
    for statement in block:
        if isinstance(statement, str):
            lines.append(statement)
            continue
        for position, (test, inner) in enumerate(statement):
            heading = "else" if test is None else f"{'elif' if position else 'if'} {test}"
            lines.append(f"{heading}:\n{indent(text_of(inner), '    ')}")
    return "\n".join(lines)


def function_of(block):
    return f"def f(ran, {', '.join(FLAGS)}):\n{indent(text_of(block), '    ')}\n"


def rearrange(chance, root, numbers):
    """Adds, removes or exchanges branches, or turns an `if` round."""
    statements = [one for block in blocks_in(root) for one in block if isinstance(one, list)]
    if not statements:
        return
    branches = chance.choice(statements)
    tested = sum(test is not None for test, _ in branches)
    how = chance.choice(["add", "remove", "exchange", "turn"])
    if how == "remove" and tested > 1:
        del branches[chance.randrange(len(branches))]
    elif how == "exchange" and tested > 1:
        branches[:2] = branches[1::-1]
    elif how == "turn" and (tested, len(branches)) == (1, 2):
        branches[:] = [(f"not {branches[0][0]}", branches[1][1]), (None, branches[0][1])]
    else:
        unused = [flag for flag in FLAGS if flag not in dict(branches)]
        branches.insert(chance.randint(0, tested), (chance.choice(unused), [line(next(numbers))]))


def runs_of(text):
    """The numbers of the lines that run, for each way to set the flags."""
    names = {f"step{number}": lambda ran, number: ran.add(number) for number in range(100)}
    exec(text, names)
    for flags in product([False, True], repeat=len(FLAGS)):
        ran = set()
        names["f"](ran, *flags)
        yield ran


@pytest.mark.parametrize("added_by", ["the copy", "upstream"])
def test_an_added_line_stays_with_its_neighbour(added_by):
    merges = 0
    for seed in range(300):
        base, adding, rearranging = (draw_block(random.Random(seed), count(), 2) for _ in range(3))
        chance = random.Random(seed)
        rearrange(chance, rearranging, count(80))
        block, position = chance.choice(
            [(block, place) for block in blocks_in(adding) for place, one in enumerate(block) if isinstance(one, str)]
        )
        neighbour = int(block[position].split()[0][1:])
        block.insert(position + chance.randint(0, 1), line(99))
        sides = (adding, rearranging) if added_by == "the copy" else (rearranging, adding)
        with suppress(MergeConflict):
            result = merged(*map(function_of, (base, *sides)))
            expected = [ran | {99} if neighbour in ran else ran for ran in runs_of(function_of(rearranging))]
            assert list(runs_of(result)) == expected, (seed, *map(function_of, (base, *sides)), result)
            merges += 1
    assert merges > 150
