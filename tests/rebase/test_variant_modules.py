"""The new module of a variant shares state with the old one, repeats no side effect, and leaves no code half old."""

import json

import pytest

from tests.support.upgrade import NEW, OLD, set_up
from tests.support.world import entry

STEPS = """
def steps():
    found = ["start"]
    found.append("cuda")
    found.append("middle")
    found.append("more")
    found.append("old")
    return found
"""
OTHER = "def other():\n    return 0\n"
TOOLS = "def tool(): return 'tool'\n"
BEFORE = {"m": STEPS + OTHER, "tools": TOOLS}
AFTER = {"m": STEPS.replace("old", "new") + OTHER, "tools": TOOLS}
MINE = STEPS.replace('"cuda"', '"mine"')
PATCHES = [entry("m:steps", "steps"), entry("m:other", "other")]


def rebased(world, code, *, before=BEFORE, after=AFTER, patches=PATCHES, files=(), how="--write"):
    """The verdict and the detail of each patch."""
    set_up(world, before, after, {})
    world.patch(*patches, code=code, vllm=f"=={OLD}", based_on=OLD)
    world.write(dict(files))
    done = world.python("-m", "mlu_patcher", "rebase", "patches", "--to", NEW, how, "--format", "json")
    assert done.stdout, done.stderr
    written = world.snapshot("patches")
    world.cli("rebase", "patches", "--to", NEW, how, exits=done.returncode)
    assert world.snapshot("patches") == written
    return [(one["verdict"], one["detail"]) for one in json.loads(done.stdout)["patches"]]


def output(world, expression, modules=AFTER):
    world.install(modules, NEW)
    return world.run(f"from vllm import m\nprint({expression})").stdout.split()


def test_state_and_side_effects_exist_once(world):
    code = "print('loaded')\nSEEN = []\n" + MINE.replace('"mine"', "SEEN.append(1)") + "def other(): return len(SEEN)\n"
    assert [verdict for verdict, _ in rebased(world, code)] == ["variant", "widened"]
    assert output(world, "m.steps()[-1], m.other()") == ["loaded", "new", "1"]


def test_side_effects_are_kept_though_nothing_is_shared(world):
    rebased(world, "print('loaded')\n" + MINE, patches=PATCHES[:1])
    assert output(world, "m.steps()[-1]") == ["loaded", "new"]


def test_a_variable_that_is_rebound_moves_with_all_of_its_users(world):
    counting = MINE.replace("    return", "    global count\n    count += 1\n    return")
    outcomes = rebased(world, "count = 0\n" + counting + "def other(): return count\n")
    assert [verdict for verdict, _ in outcomes] == ["variant", "variant"]
    assert output(world, "m.steps()[-1], m.other()") == ["new", "1"]


def test_a_module_that_no_longer_loads_is_copied_whole_and_once(world):
    code = "from vllm.tools import tool\nprint('loaded')\nSEEN = []\n" + MINE.replace('"mine"', "SEEN.append(tool())")
    after = {**AFTER, "tools": "", "kit": TOOLS}
    rebased(world, code + "def other(): return SEEN[0]\n", after=after)
    assert output(world, "m.steps()[-1], m.other()", after) == ["loaded", "new", "tool"]


def test_a_saved_original_stays_the_original(world):
    code = "from vllm import m\nfrom vllm.tools import tool\nsaved = m.other\n" + MINE
    rebased(world, code + "def other(): return saved(), steps()[-1]\n")
    assert output(world, "*m.other()") == ["0", "new"]


@pytest.mark.parametrize(
    ("code", "files", "words"),
    [
        ("import atexit\n@atexit.register" + MINE, {}, "a second `steps` might repeat what line 2 does"),
        ("TABLE = {}\n" + MINE + "TABLE['a'] = steps\n", {}, "hands the old `steps` to other code"),
        (
            "mode = 0\ndef choose():\n    global mode\n    mode = 1\n" + MINE.replace('"mine"', "mode"),
            {},
            "uses the variable `mode` too",
        ),
        (
            "from .helper import again\n" + MINE.replace('"mine"', "again"),
            {"patches/helper.py": "def again():\n    from .mine import steps\n    return steps()\n"},
            "the old `steps` of patches/mine.py, through another file",
        ),
    ],
)
def test_what_cannot_be_copied_safely_needs_a_person(world, code, files, words):
    [(verdict, detail)] = rebased(world, code, patches=PATCHES[:1], files=files)
    assert verdict == "manual" and words in detail
    assert not list(world.root.glob("patches/*__v*"))


@pytest.mark.parametrize(
    ("setter", "verdict"),
    [
        ("from . import mine\ndef other(): mine.MODE = 1\n", "manual"),
        ("def other():\n    from . import mine as settings\n    setattr(settings, 'MODE', 1)\n", "manual"),
        ("from . import mine\ndef other(): mine.UNUSED = other.MODE = 1\n", "variant"),
    ],
)
def test_a_variable_that_another_file_sets_is_not_frozen(world, setter, verdict):
    patches = [PATCHES[0], {"target": "vllm.m:other", "replacement": ".user:other"}]
    code = "MODE = UNUSED = 0\n" + MINE.replace('"mine"', "MODE")
    (found, detail), _ = rebased(world, code, patches=patches, files={"patches/user.py": setter})
    assert found == verdict and ("sets its `MODE`" in detail) == (verdict == "manual")


def test_a_patch_in_another_file_is_not_widened_onto_the_old_code(world):
    patches = [PATCHES[0], {"target": "vllm.m:other", "replacement": ".user:other"}]
    files = {"patches/user.py": "from .mine import steps\ndef other(): return steps()\n"}
    assert [verdict for verdict, _ in rebased(world, MINE, patches=patches, files=files)] == ["variant", "manual"]


@pytest.mark.parametrize("how", ["--write", "--in-place"])
class TestBothModes:
    def test_one_copy_for_two_targets_that_now_differ(self, world, how):
        twin = STEPS.replace("def steps", "def twin")
        before, after = {"m": STEPS + twin}, {"m": STEPS.replace("old", "one") + twin.replace("old", "two")}
        patches = [entry("m:steps", "steps"), entry("m:twin", "steps")]
        outcomes = rebased(world, MINE, before=before, after=after, patches=patches, how=how)
        assert all(verdict == "manual" and "two targets" in detail for verdict, detail in outcomes)

    def test_a_name_that_upstream_now_takes_from_elsewhere(self, world, how):
        user = "from vllm.tools import tool\n" + STEPS.replace('"start"', "tool()")
        before = {"m": user, "tools": TOOLS}
        after = {**before, "m": user.replace("tools", "kit").replace("old", "new"), "kit": "def tool(): return 2\n"}
        code = user.replace("cuda", "mine")
        [(verdict, detail)] = rebased(world, code, before=before, after=after, patches=PATCHES[:1], how=how)
        assert verdict == "manual" and "upstream's `tool` is now `vllm.kit:tool`" in detail

    @pytest.mark.parametrize(
        ("helper", "is_obsolete"), [("from vllm.tools import tool\n", True), ("tool = str\n", False)]
    )
    def test_a_copy_is_obsolete_only_if_its_names_are_upstreams_too(self, world, how, helper, is_obsolete):
        user = STEPS.replace('"start"', "tool()")
        before, after = (
            {"m": "from vllm.tools import tool\n" + text, "tools": TOOLS}
            for text in (user, user.replace("old", "fixed"))
        )
        code = helper + user.replace("old", "fixed")
        [(verdict, _)] = rebased(world, code, before=before, after=after, patches=PATCHES[:1], how=how)
        assert verdict in (["obsolete"] if is_obsolete else ["variant", "moved"])
