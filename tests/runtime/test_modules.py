"""Whole modules as targets, at run time and in `check`."""

import pytest

from tests.support.edits import edit
from tests.support.world import codes, entry

MINE = """
    import builtins
    from .helper import WHO
    builtins.runs = getattr(builtins, "runs", 0) + 1
    class Pool: ...
    def size(): return 1
    if __name__ == "__main__": print("RESULT")
"""


def module(name, replacement=".mine", **keys):
    return {"target": f"vllm.{name}", "replacement": replacement, **keys}


@pytest.fixture(autouse=True)
def toy(world):
    world.install(
        {
            "memory.cumem": "import libcuda\nclass Pool: ...",
            "memory.other": "WHO = 'vllm'",
            "memory.kept": "WHO = 'vllm'",
            "worker": "from vllm.memory.cumem import Pool\nfrom .memory import cumem",
        }
    )
    world.write({"patches/helper.py": "WHO = 'mine'"})


def test_one_module_under_all_its_names(world):
    wrap = entry("memory.cumem:size", "more", "wrap") | {"replacement": ".wraps:more"}
    world.patch(module("memory.cumem"), module("gone.deeper.old", action="add"), wrap, code=MINE)
    world.write({"patches/wraps.py": "import vllm.gone.deeper.old\ndef more(original): return lambda: original() + 1"})
    world.run("""
        import builtins, pickle
        assert states() == ["pending"] * 3
        import vllm.worker, vllm.memory.cumem as cumem
        from vllm.gone.deeper import old
        assert vllm.worker.cumem is cumem is old and (cumem.WHO, cumem.size(), builtins.runs) == ("mine", 2, 1)
        assert type(pickle.loads(pickle.dumps(cumem.Pool()))) is vllm.worker.Pool
        assert states() == ["applied"] * 3
        assert "its module has been imported" in error_of(mlu_patcher.disabled("vllm.memory.cumem").__enter__)
    """)
    assert [patch["findings"] for patch in world.check()] == [[]] * 3
    world.cli("status")


def test_a_package_brings_its_submodules_and_leaves_the_others(world):
    world.patch(module("memory", ".pool"))
    world.write({"patches/pool/__init__.py": "from . import other", "patches/pool/other.py": "WHO = 'mine'"})
    world.write({"patches/pool/cumem.py": "class Pool: ..."})
    world.run("""
        from vllm.memory import kept
        import sys, vllm.memory.other, vllm.worker
        assert (vllm.memory.other.WHO, vllm.memory.kept.WHO) == ("mine", "vllm")
        assert sys.modules["vllm.memory.other"] is sys.modules[vllm.memory.__name__ + ".other"]
    """)


def test_a_new_package_with_new_modules(world):
    world.patch(module("fresh", action="add"), module("fresh.inner", ".helper", action="add"), code="")
    world.run(
        "from vllm.fresh import inner; import vllm; assert inner.WHO == 'mine' and not hasattr(vllm.fresh, 'absent')"
    )


def test_an_import_cycle_through_the_served_module(world):
    world.install({"early": "import vllm.memory.cumem as cumem\nfrom vllm.memory.cumem import Pool"})
    world.patch(module("memory.cumem"), code="class Pool: ...\nimport vllm.early\nLATER = 1")
    world.run("import vllm.memory.cumem; assert vllm.early.cumem.LATER == 1")


def test_python_m(world):
    world.patch(module("tool", action="add"), code=MINE.replace("from .helper import WHO", ""))
    assert world.python("-m", "vllm.tool").stdout == "RESULT\n"


@pytest.mark.parametrize(
    ("patches", "imported", "code", "words"),
    [
        ([module("memory.other", action="add")], "memory.other", "target-exists", "already exists"),
        ([module("memory.other.WHO")], "memory", "target-missing", "did you mean `vllm.memory.other:WHO`?"),
        (
            [module("memory.other.new", action="add")],
            "memory",
            "target-missing",
            "did you mean `vllm.memory.other:new`?",
        ),
        (
            [edit("memory.other.WHO", ("'vllm'", "1"))],
            "memory",
            "target-missing",
            "did you mean `vllm.memory.other:WHO`?",
        ),
        ([module("memory.other", ".mine.size")], "memory.other", "replacement-missing", "did you mean `.mine:size`?"),
        ([module("memory.other"), module("memory.other", ".helper")], "memory", "conflict", "already patched"),
        (
            [module("memory.other"), edit("memory.other:WHO", ("'vllm'", "1"))],
            "memory.other",
            "conflict",
            "already patched",
        ),
    ],
)
def test_check_and_the_runtime_refuse_alike(world, patches, imported, code, words):
    world.patch(*patches, code=MINE)
    message = world.run(f"print(error_of(lambda: __import__('vllm.{imported}')))").stdout
    assert code in message and words in message
    (finding,) = world.check()[-1]["findings"]
    assert finding["code"] == code and words in finding["message"] + finding["help"]


def test_too_late_and_going_without(world):
    world.patch(module("memory.other"), code=MINE, discovered=False)
    world.run("""
        with mlu_patcher.applied("patches"):
            from vllm.memory import other
            assert other.WHO == "mine"
        from vllm.memory import other
        assert other.WHO == "vllm"
        assert "imported already" in error_of(lambda: mlu_patcher.apply("patches"))
    """)
    world.patch(module("memory.other"), code="1 / 0")
    world.run(
        "from vllm.memory import other; assert (other.WHO, states()) == ('vllm', ['failed'])",
        MLU_PATCHER_ON_ERROR="warn",
    )


def test_check_knows_what_vllm_needs_of_the_module_and_when_it_has_changed(world):
    world.publish("0.11.0", {"memory.cumem": "import libcuda\nclass Old: ..."})
    world.patch(module("memory.cumem", based_on="0.11.0"), code="def f():\n    from vllm.memory import absent")
    (patch,) = world.check()
    assert codes(patch) == ["kind-mismatch", "upstream-changed", "import-missing"]
    assert (
        "`Pool` (in `vllm.worker`)" in patch["findings"][0]["message"] and "+class Pool" in patch["findings"][1]["diff"]
    )


def test_a_module_need_not_have_a_name_whose_import_an_edit_drops(world):
    dropping = {"target": "vllm.worker", "edits": [{"find": "from vllm.memory.cumem import Pool", "replace": ""}]}
    world.patch(module("memory.cumem"), dropping, code="")
    assert codes(world.check()[0]) == []
