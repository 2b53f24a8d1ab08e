"""A merge is made only if it lands in its place, and the copy's own lines still mean what they did."""

import pytest

from tests.rebase.cases import MY_PLAN, MY_POOL, PLAN, POOL, Case, before, edited

LOCKED = edited(PLAN, before("limit =", "log.append('lock')"), before("return", "log.append('unlock')"))
GUARD = before("ordered =", "if not lengths:", "    return [], 0")
READS_ORDERED = edited(PLAN, before("return", "log.append(ordered[0])"))
SORTS = edited(PLAN, before("return", "chosen.sort()"))
LOOP = edited(PLAN, before("padding =", "for length in chosen:", "    size = length * 2", "    log.append(size)"))
BRACKETED = edited(PLAN, ("lengths, reverse=True", "\n        (lengths),\n        reverse=(True),\n    "))
NEW_METHOD = (
    "        return taken\n",
    "        self.note(taken)\n        return taken\n\n    @staticmethod\n    def note(taken):\n        taken.sort()\n",
)
ALIGNED = edited(PLAN, ("budget -", "budget * ALIGN -"))

CASES = {
    "a raise between set-up and clean-up": Case(
        PLAN,
        edited(PLAN, before("padding =", "if not chosen:", "    raise ValueError(limit)")),
        LOCKED,
        left="`raise ValueError(limit)` comes between your",
    ),
    "a continue between set-up and clean-up": Case(
        LOOP,
        edited(LOOP, before("    log.append(size)", "    if size > 4:", "        continue")),
        edited(LOOP, before("    size =", "    log.append('in')"), before("padding =", "    log.append('out')")),
        left="`continue` comes between your",
    ),
    "a return before the set-up": Case(PLAN, edited(PLAN, GUARD), LOCKED, becomes=edited(LOCKED, GUARD)),
    "a return of the original's shape": Case(
        PLAN,
        edited(PLAN, GUARD),
        edited(PLAN, ("chosen, padding", "chosen, padding, limit")),
        left="gives the result in place of your own",
    ),
    "a variable of another type": Case(
        PLAN,
        edited(PLAN, ("sorted(lengths, reverse=True)", "set(lengths)")),
        READS_ORDERED,
        left="changed what `ordered` holds",
    ),
    **{
        f"a variable after `{statement}`": Case(
            PLAN, edited(PLAN, before("padding =", statement)), READS_ORDERED, left="changed what `ordered` holds"
        )
        for statement in ("ordered.clear()", "del ordered")
    },
    "a new use of an own value": Case(
        PLAN, SORTS, edited(PLAN, before("padding =", "chosen = tuple(chosen)")), left="in a new way"
    ),
    "a new use of what the copy has dropped": Case(
        PLAN,
        edited(PLAN, ("chosen, padding", "chosen, padding + len(log)")),
        edited(PLAN, ('    log.append(("planned", len(chosen)))\n', ""), (", log)", ")")),
        left="reads `log`, which your copy does not set",
    ),
    "an own constant that would go unread": Case(
        "ALIGN = 1\n" + ALIGNED,
        "def align():\n    return 1\n" + edited(ALIGNED, ("ALIGN", "align()")),
        "ALIGN = 4\n" + ALIGNED,
        left="no longer uses `ALIGN`",
    ),
    "brackets are no change": Case(
        PLAN,
        edited(PLAN, (", reverse=True", "")),
        edited(BRACKETED, ('"planned"', '"mine"')),
        becomes=edited(BRACKETED, ('"planned"', '"mine"'), ("        reverse=(True),\n", "")),
    ),
    "a line and the method below it": Case(
        POOL, edited(POOL, NEW_METHOD), MY_POOL, becomes=edited(MY_POOL, NEW_METHOD)
    ),
    "a change in a line that the copy shares": Case(
        PLAN, SORTS, MY_PLAN, becomes=edited(MY_PLAN, before("return", "chosen.sort()"))
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_change_beside_own_lines(batch, name):
    batch.verify(name)
