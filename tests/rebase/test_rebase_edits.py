"""`rebase` of edits, of copies whose logic moves, and of backports."""

import re

import pytest

from tests.support.edits import edit
from tests.support.world import entry

OLD = """
    class Config:
        hidden, heads, cores = 64, 4, 2

        def size(self):
            if self.hidden < 0:
                raise ValueError("the hidden size is negative")
            width = self.hidden + 0
            padded = width + 0
            return padded // self.heads
"""
BODY = OLD.partition("def size(self):\n")[2]
DELEGATE = (
    "    from vllm.sizes import Sizes\n    class Config:\n        def size(self):\n            return Sizes().size()\n"
)
HEIR = OLD.replace("Config", "Sizes")
HOISTED = HEIR + "    class Other(Sizes): ...\n    class Config(Sizes):\n        pass\n"
TO_THE_BASE = HOISTED.replace("def size", "def _size").replace("pass", "def size(self): return self._size()")
HALVE = ("self.heads", "self.heads * self.cores")
CLAMP = {"find": "width = self.hidden + 0", "after": "width = min(width, 32)"}
CHECK = "if self.hidden < 0:\n  raise ValueError('the hidden size is negative')"
UNCHECKED = re.sub(r" *(if|raise) .*\n", "", OLD)
CLAMPED = OLD.replace("padded = width", "width = min(width, 32)\n            padded = width")
BRANCHED = OLD.replace(
    "if self.hidden",
    """if width := self.cores // 8:
                width = min(width, 32)
                padded = width + 0
                return padded
            if self.hidden""",
)
COPY = "def size(self):\n" + re.sub(r"(?m)^        ", "", BODY).replace("self.heads", "(self.heads * self.cores)")

# The patch, the next release, the verdict with words of its detail, and the size there afterwards.
CASES = {
    "still matches": (edit("m:Config.size", HALVE), {"m": OLD.replace("< 0", "<= 0")}, "widened", 8),
    "moved": (
        edit("m:Config.size", HALVE),
        {"m": "from vllm.n import Config", "n": OLD},
        "variant .*move to `vllm.n:",
        8,
    ),
    "delegates": (
        edit("m:Config.size", HALVE),
        {"m": DELEGATE, "sizes": HEIR},
        "variant .*into `vllm.sizes:Sizes.size`",
        8,
    ),
    "calls a method": (
        edit("m:Config.size", HALVE),
        {
            "m": OLD.replace(
                "def size(self):", "def size(self):\n            return self._size()\n        def _size(self):"
            )
        },
        "variant .*into `vllm.m:Config._size`",
        8,
    ),
    "a copy delegates": (
        entry("m:Config.size", "size"),
        {"m": DELEGATE, "sizes": HEIR},
        "variant .*into `vllm.sizes:",
        8,
    ),
    "another self": (
        edit("m:Config.size", HALVE),
        {"m": DELEGATE, "sizes": HEIR.replace("cores", "chips")},
        "manual",
        16,
    ),
    "a copy's other self": (
        entry("m:Config.size", "size"),
        {"m": DELEGATE, "sizes": HEIR.replace("cores", "chips")},
        "manual",
        16,
    ),
    "its anchor changed": (
        edit(
            "m:Config.size",
            ("padded = width + 0\nreturn padded // self.heads", "padded = width + 0\nprint()\nreturn 8"),
        ),
        {
            "m": OLD.replace("padded = width + 0", "padded = width + 0\n            extra = 1").replace(
                "// self.heads", "// self.heads + 0"
            )
        },
        "manual",
        16,
    ),
    "merges": (
        edit(
            "m:Config.size",
            (
                "width = self.hidden + 0\npadded = width + 0\nreturn padded // self.heads",
                "width = self.hidden + 0\npadded = width + 0\nreturn 8",
            ),
        ),
        {"m": OLD.replace("self.hidden + 0", "int(self.hidden)")},
        "variant .*merged",
        8,
    ),
    "upstream has it": (
        edit("m:Config.size", HALVE),
        {"m": OLD.replace("self.heads", "(self.heads * self.cores)")},
        "obsolete",
        8,
    ),
    "upstream has it in another branch": (
        edit("m:Config.size", CLAMP),
        {"m": OLD.replace("raise Val", "width = min(width, 32)\n                raise Val")},
        "manual",
        16,
    ),
    "upstream has the new value elsewhere": (
        edit("m:Config.size", ("self.heads", "8")),
        {"m": OLD.replace("// self.heads", "// 4").replace("< 0", "< 8")},
        "manual",
        16,
    ),
    "upstream has it beside a helper's call": (
        edit(
            "m:Config.size",
            CLAMP,
            ("self.heads", "same(self.heads)"),
            using={"same": "builtins:int"},
            ignore=["upstream-changed"],
        ),
        {"m": CLAMPED},
        "variant .*drops",
        8,
    ),
    "what it deletes has only moved": (
        edit("m:Config.size", (CHECK, "")),
        {
            "m": OLD.replace("def size(self):", "def check(self):").replace(
                "            width =", "        def size(self):\n            self.check()\n            width ="
            )
        },
        "manual",
        16,
    ),
    "upstream takes its variable": (
        edit("m:Config.size", {"find": "padded = width + 0", "after": "cut = 2"}),
        {
            "m": OLD.replace("width = self", "cut = 0\n            width = self").replace(
                "// self.heads", "// self.heads - cut"
            )
        },
        "manual",
        16,
    ),
    "a miss that it ignores": (
        edit("m:Config.size", HALVE, ignore=["edit-missing"]),
        {"m": OLD.replace("// self.heads", "// 4")},
        "manual",
        16,
    ),
    "upstream has the insertion": (edit("m:Config.size", CLAMP), {"m": CLAMPED}, "obsolete", 8),
    "upstream has a part": (edit("m:Config.size", CLAMP, HALVE), {"m": CLAMPED}, "variant .*drops", 4),
    "upstream has deleted it": (
        edit("m:Config", ("padded = width + 0", ""), ("padded // self.heads", "width // 8")),
        {"m": OLD.replace("padded = width + 0", "").replace("padded // self.heads", "width // 8")},
        "obsolete",
        8,
    ),
    "one more match than its count": (
        edit("m:Config.size", {"find": "self.hidden", "count": 2, "replace": "32"}),
        {"m": OLD.replace("            return", "            padded = max(padded, self.hidden)\n            return")},
        "manual",
        16,
    ),
    "its one match is repeated": (
        edit("m:Config.size", HALVE),
        {"m": OLD.replace("if self.hidden", "if self.cores: return 64 // self.heads\n            if self.hidden")},
        "manual",
        16,
    ),
    "reworded and moved is not deleted": (
        edit("m:Config.size", (CHECK, "")),
        {"m": UNCHECKED.replace("            return", "            assert self.hidden >= 0\n            return")},
        "manual",
        16,
    ),
    "nor is it beside a line that upstream has taken": (
        edit("m:Config.size", (CHECK + "\nwidth = self.hidden + 0", "width = 32")),
        {
            "m": UNCHECKED.replace("self.hidden + 0", "32").replace(
                "            return", "            assert self.hidden >= 0\n            return"
            )
        },
        "manual",
        8,
    ),
    "nor does a merge take it as deleted": (
        edit("m:Config.size", (CHECK + "\nwidth = self.hidden + 0", "width = 32"), HALVE),
        {
            "m": UNCHECKED.replace("self.hidden + 0", "32").replace(
                "            return", "            assert self.hidden >= 0\n            return"
            )
        },
        "manual",
        8,
    ),
    "upstream has a part, and the rest merges": (
        edit("m:Config.size", CLAMP, (CHECK, CHECK.replace("< 0", "< 1"))),
        {"m": CLAMPED.replace("is negative", "is below zero")},
        "variant .*merged",
        8,
    ),
    "upstream has only deleted it": (edit("m:Config.size", (CHECK, "")), {"m": UNCHECKED}, "obsolete", 16),
    "upstream has it, with a neighbour, in a new branch": (
        edit("m:Config.size", CLAMP),
        {"m": BRANCHED},
        "manual",
        16,
    ),
    "and has another line in its place": (
        edit("m:Config.size", CLAMP),
        {"m": BRANCHED.replace("self.hidden + 0", "self.hidden + 0\n            assert width")},
        "manual",
        16,
    ),
    "hoisted into a base": (edit("m:Config.size", HALVE), {"m": HOISTED}, "manual", 16),
    "delegates to a base": (edit("m:Config.size", HALVE), {"m": TO_THE_BASE}, "manual", 16),
    "a copy delegates to a base": (entry("m:Config.size", "size"), {"m": TO_THE_BASE}, "manual", 16),
    "reworded is not deleted": (
        edit(
            "m:Config.size",
            ("self.hidden + 0", "32"),
            ("if self.hidden < 0:\n  raise ValueError('the hidden size is negative')", ""),
        ),
        {"m": OLD.replace("self.hidden + 0", "32").replace("is negative", "is below zero")},
        "manual",
        8,
    ),
}


def size_on(world, version, modules):
    world.install(modules, version)
    return int(world.run("from vllm.m import Config; print(Config().size())").stdout)


@pytest.mark.parametrize("case", CASES)
def test_verdicts(world, case):
    patch, new, verdict, size = CASES[case]
    world.publish("0.11.2", {"m": OLD})
    world.publish("0.12.0", new)
    world.patch({**patch, "vllm": "==0.11.2", "based_on": "0.11.2"}, code=COPY)
    old_size = size_on(world, "0.11.2", {"m": OLD})
    output = world.cli("rebase", "--to", "0.12.0", "--write", exits=verdict == "manual").stdout
    assert re.search(f"^{verdict}", output, re.MULTILINE), output
    assert (size_on(world, "0.12.0", new), size_on(world, "0.11.2", {"m": OLD})) == (size, old_size)
    assert "Nothing to write" in world.cli("rebase", "--to", "0.12.0", exits=verdict == "manual").stdout
    checked = world.python("-m", "mlu_patcher", "check", "--vllm", "0.12.0").stdout
    assert ("warning[unported]" in checked) == (verdict == "manual"), checked


@pytest.mark.parametrize("how", ["--write", "--in-place"])
@pytest.mark.parametrize("guard", ["==0.11.2", ">=0.11"])
def test_an_obsolete_patch_ends_and_leaves_the_rest_of_its_change_whole(world, how, guard):
    world.publish("0.11.2", {"m": OLD})
    for version in ("0.12.0", "0.13.0"):
        world.publish(version, {"m": CLAMPED})
    patches = [edit("m:Config.size", CLAMP, id="clamp"), edit("m:Config.size", HALVE, has="vllm.m:Config")]
    world.patch(*patches, vllm=guard, based_on="0.11.2", all_or_none=True)
    for version in ("0.12.0", "0.13.0"):
        output = world.cli("rebase", "patches", "--to", version, how).stdout
        assert ("obsolete" in output) == (version == "0.12.0"), output
        world.cli("check", "--vllm", version, "--strict")
    assert world.read("patches/set.yaml").count("unported") == 1 and size_on(world, "0.13.0", {"m": CLAMPED}) == 4


@pytest.mark.parametrize(
    ("helper", "reference", "others", "verdict"),
    [
        ("from vllm.tools import fit", "vllm.tools:fit", [], "obsolete"),
        ("from math import floor as fit", "math:floor", [], "obsolete"),
        ("LIMIT = 32\n    def fit(width): return min(width, 32)", ".mine:fit", [], "obsolete"),
        ("LIMIT = 32\n    def fit(width): return min(width, LIMIT)", ".mine:limited", [], "manual"),
        ("from vllm.tools import fit", ".mine:fit", [], "manual"),
        ("from vllm.tools import fit", ".mine:fit", [HALVE], "manual"),
    ],
)
def test_an_edit_is_contained_only_if_its_using_names_are_upstreams_too(world, helper, reference, others, verdict):
    tools = "def fit(width): return width"
    world.publish("0.11.2", {"m": OLD, "tools": tools})
    world.publish("0.12.0", {"m": f"\n    {helper}" + OLD.replace("width + 0", "fit(width)"), "tools": tools})
    patch = edit("m:Config.size", ("width + 0", "fit(width)"), *others, using={"fit": reference})
    code = "LIMIT = 16\ndef fit(width): return min(width, 32)\ndef limited(width): return min(width, LIMIT)\n"
    world.patch(patch, code=code, vllm="==0.11.2", based_on="0.11.2")
    assert f"1 {verdict}" in world.cli("rebase", "--to", "0.12.0", exits=verdict == "manual").stdout


@pytest.mark.parametrize(
    ("action", "code"),
    [("replace", "def size(self): return 8"), ("wrap", "def size(old): return lambda self: old(self) // 2")],
)
def test_a_replacement_stays_on_a_class_that_now_inherits_its_target(world, action, code):
    world.publish("0.11.2", {"m": OLD})
    world.publish("0.12.0", {"m": HOISTED})
    world.patch(entry("m:Config.size", "size", action), code=code, vllm="==0.11.2", based_on="0.11.2")
    world.cli("rebase", "patches", "--to", "0.12.0", "--in-place")
    world.install({"m": HOISTED}, "0.12.0")
    world.run("from vllm.m import Config, Other; assert (Config().size(), Other().size()) == (8, 16)")


@pytest.mark.parametrize(("top", "verdict"), [("", "obsolete"), ("\n    from os import sep", "manual")])
def test_only_a_line_outside_functions_rewords_a_deleted_import(world, top, verdict):
    world.publish("0.11.2", {"m": "\n    import os\n    A = 1" + OLD})
    world.publish("0.12.0", {"m": "\n    A = 1" + CLAMPED + top})
    world.patch(edit("m", ("import os", "")), vllm="==0.11.2", based_on="0.11.2")
    assert f"1 {verdict}" in world.cli("rebase", "--to", "0.12.0", exits=verdict == "manual").stdout


def test_a_backport_is_never_merged_away(world):
    fixed = OLD.replace("self.heads", "(self.heads * self.cores)")
    for version, text in (("0.11.2", OLD), ("0.12.0", OLD.replace("< 0", "<= 0")), ("0.13.0", fixed)):
        world.publish(version, {"m": text})
    world.patch(entry("m:Config.size", "size", vllm="<0.13", based_on="0.13.0"), code=COPY)
    before = world.snapshot("patches")
    assert "a merge would undo that" in world.cli("rebase", "--to", "0.12.0", "--write", exits=1).stdout
    assert world.snapshot("patches") == before
    world.patch(
        entry("m:Config.size", "size", vllm=">=0.12", based_on="0.11.2"), code=COPY.replace(" * self.cores", "")
    )
    assert "a merge would undo that" in world.cli("rebase", "--to", "0.13.0", exits=1).stdout  # Nor is a revert.


def test_with_no_baseline_an_insertion_is_not_made_twice(world):
    world.publish("0.12.0", {"m": CLAMPED})
    world.patch(edit("m:Config.size", CLAMP, vllm="==0.11.2"), edit("m:Config", HALVE, vllm="==0.11.2"))
    assert "1 manual, 1 widened" in world.cli("rebase", "--to", "0.12.0", exits=1).stdout
