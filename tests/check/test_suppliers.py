"""Names that are there only if another patch or file runs."""

import pytest

from tests.support.edits import edit
from tests.support.upgrade import RELEASES, check_as_marked, set_up
from tests.support.world import codes, entry

X = {"env": {"X": True}}
CODE = """
    def given(*_): ...
    def imports():
        from vllm.k import two
    def imports_a_module():
        import vllm.fresh
    def run(self): return self.sync()
    def decorate(original): return original
"""
ADD = entry("k:two", "given", "add")
# A user, and the patch that supplies what it uses.
PAIRS = [
    (entry("m:f", "imports"), ADD),
    (entry("m:f", "imports"), edit("k", {"append": "two = 2"})),
    (entry("m:f", "imports_a_module"), {"target": "vllm.fresh", "action": "add", "replacement": ".fresh"}),
    (entry("m:Runner.run", "run"), entry("m:Runner.sync", "given", "add")),
    (entry("k:two", "decorate", "wrap"), ADD),
    (edit("m:f", ("1", "k.two()")), ADD),
    (edit("m:f", ("1", "extra()")), entry("m:extra", "given", "add")),
    (edit("m:f", ("1", "os.getpid()")), edit("m", {"append": "import os"})),
]


@pytest.fixture(autouse=True)
def toy(world):
    world.install({"k": "one = 1", "m": "from vllm import k\ndef f(): return 1\nclass Runner:\n    def run(self): ..."})


def found_for(world, user, *others):
    world.patch(*others, user, code=CODE)
    world.write({"patches/fresh.py": ""})
    return [(one["severity"], one["code"]) for one in world.check()[-1]["findings"]]


@pytest.mark.parametrize(("user", "supplier"), PAIRS)
def test_a_supplier_that_may_be_off_is_a_warning(world, user, supplier):
    assert found_for(world, user, {**supplier, **X}) == [("warning", "unresolved")]
    assert found_for(world, {**user, **X}, {**supplier, **X}) == []


def test_a_supplier_that_is_needed_through_another_patch_is_sure(world):
    between = entry("k:one", value=2, id="between", needs=["supplier"])
    assert found_for(world, {**PAIRS[0][0], "needs": ["between"]}, {**ADD, **X, "id": "supplier"}, between) == []


def test_a_later_edit_that_may_be_off_does_not_surely_bring_an_import(world):
    user, supplier = PAIRS[-1]
    for guard, expected in ((X, ["unresolved"]), ({}, [])):
        world.patch(user, {**supplier, **guard})
        assert codes(world.check()[0]) == expected


def test_a_name_that_nothing_supplies_is_reported_once(world):
    assert found_for(world, PAIRS[0][0], {**PAIRS[3][1], **X}) == [("error", "import-missing")]


@pytest.mark.parametrize("stub", ["import sys\nsys.modules['vllm.k'] = sys", "import vllm.k\nvllm.k.two = 2"])
def test_a_file_supplies_a_name_only_if_it_is_loaded(world, stub):
    set_up(world, {"k": "", "m": "def f(): ..."}, {"k": "", "m": "def f(): ..."}, {})
    world.write({"patches/stub.py": stub})
    for more, expected in (("", ["unresolved"]), ("    from . import stub\n", [])):
        world.patch(PAIRS[0][0], code=CODE + more)
        assert codes(world.check("patches", *RELEASES)[0]) == expected


def test_a_file_that_another_patch_loads_runs_under_that_ones_guards(world):
    world.write({"patches/stub.py": "import sys\nsys.modules['vllm.k'] = sys\ndef run(self): ..."})
    user, loader = PAIRS[0][0], {"target": "vllm.m:Runner.run", "replacement": ".stub:run"}
    assert found_for(world, user, {**loader, **X}) == [("warning", "unresolved")]
    assert found_for(world, {**user, **X}, loader, {**PAIRS[3][1], "env": {"Y": True}}) == []


def test_a_stub_of_the_tests_serves_only_those(world):
    uses = "from vllm.k import one{0}\nfrom vllm.m import two{0}\n"
    plugin = {
        "a.py": uses.format("  # -> error import-missing"),
        "tests/test_a.py": uses.format(""),
        "tests/conftest.py": """
            import sys, vllm.m
            sys.modules["vllm.k"] = sys  # -> warning import-missing
            vllm.m.two = 2  # -> error target-missing
        """,
    }
    check_as_marked(world, {"k": "one = 1", "m": "two = 2"}, {"m": ""}, plugin)
