"""`rebase --in-place --markers`."""

import re
from textwrap import indent

import pytest

from tests.check.rules.test_copies import CHANGED, RANK, SCHEDULE
from tests.rebase.test_in_place import COMMAND, rebased
from tests.support.upgrade import RELEASES


def conflict(yours, upstream):
    return f"<<<<<<< yours\n{yours}=======\n{upstream}>>>>>>> upstream\n"


def marked(world, old, new, plugin):
    rebased(world, old, new, plugin, exits=1)
    world.cli(*COMMAND, "--markers", exits=1)
    return world.read("plug/a.py")


def test_a_conflict_is_left_or_marked(world):
    plugin = SCHEDULE.replace("break", "return None")
    outcome = rebased(world, SCHEDULE, CHANGED, plugin, exits=1)
    assert (world.read("plug/a.py"), outcome["files"]) == (plugin, [])
    world.cli(*COMMAND, "--markers", exits=1)
    line = "            return None\n"
    assert world.read("plug/a.py") == plugin.replace(line, conflict(line, "            continue\n"))
    assert "it has conflict markers" in world.python("-m", "mlu_patcher", "check", "plug", *RELEASES).stdout


@pytest.mark.parametrize(("heading", "margin"), [("class Queue:\n", "    "), ("", "")], ids=["class", "file"])
def test_a_class_or_a_file_is_marked_between_its_definitions(world, heading, margin):
    def source(limit, *functions):
        return heading + indent("\n".join([functions[0], f"limit = {limit}\n", *functions[1:]]), margin)

    dropped, own, new_rank = "def drop(self): ...\n", "def own(self): ...\n", RANK.replace("2 **", "3 **")
    old, new = source(1, SCHEDULE, RANK, dropped), source(2, CHANGED, new_rank, dropped.replace("...", "return 1"))
    mine = SCHEDULE.replace("break", "return None")
    expected = source(8, mine, new_rank, own)
    conflicts = [("limit = 8", "limit = 2"), ("            return None", "            continue")]
    if heading:  # The methods of one class are left together.
        line = RANK.split("\n")[3]
        expected = source(8, mine, RANK, own)
        conflicts.append((line, line.replace("2 **", "3 **")))
    for yours, upstream in conflicts:
        expected = expected.replace(f"{margin}{yours}\n", conflict(f"{margin}{yours}\n", f"{margin}{upstream}\n"))
    assert marked(world, old, new, source(8, mine, RANK, own)) == expected


def test_a_merge_that_git_would_make_is_marked_where_it_is_not_safe(world):
    new = RANK.replace("scores, temp", "scores, floor=0, temp").replace("_value):", "_value=1):")
    plugin = RANK + "rank([1], 2)\n"
    yours, upstream = (text.lstrip("\n").partition("\n")[0] + "\n" for text in (RANK, new))
    assert marked(world, RANK, new, plugin) == plugin.replace(yours, conflict(yours, upstream))


def queue(limit, between=""):
    return "class Queue:\n" + indent(f"{SCHEDULE}{between}limit = {limit}\n{RANK}", "    ")


def test_a_conflict_is_marked_after_a_method_of_the_copys_own_and_in_its_indentation(world):
    plugin = queue(8, "def own(self): ...\n").replace("    ", "\t")
    yours = "\tdef own(self): ...\n\tlimit = 8\n"
    assert marked(world, queue(1), queue(2), plugin) == plugin.replace(yours, conflict(yours, "\tlimit = 2\n"))


@pytest.mark.parametrize(("old", "new"), [(queue(1), "Queue = make()\n"), (SCHEDULE, "schedule = lambda *all: None\n")])
def test_an_original_that_has_become_an_assignment(world, old, new):
    assert f"=======\n{new}>>>>>>> upstream\n" in marked(world, old, new, old)


def test_of_several_definitions_only_the_copy_is_marked_and_with_the_closest(world):
    other = "def schedule(self): ...\n"
    new = f"import os\nif os.name:\n{indent(CHANGED, '    ')}else:\n{indent(other, '    ')}"
    line = "            return None\n"
    plugin = "def unrelated(): ...\n" + other + SCHEDULE.replace("            break\n", line)
    text = marked(world, SCHEDULE, new, plugin)
    assert SCHEDULE.replace("            break\n", conflict(line, "            continue\n")) in text
    assert re.sub(r"(?s)<<<<<<< yours\n(.*?)=======.*?upstream\n", r"\1", text).endswith(plugin)
