import json
import sysconfig

import pytest

from tests.support.world import ROOT, entry

TOY = {"a": "ROUTES = []\ndef f(): return 'old'"}
CODE = "from vllm.a import ROUTES\ndef f(): return 'new'\ndef route(routes): routes.append(1)"
FAMILY = """
import multiprocessing, os, sys
def child(function, queue):
    from vllm.a import f
    queue.put((function is f, f()))
if __name__ == "__main__":
    {setup}
    from vllm.a import f
    os.chdir("/")
    context = multiprocessing.get_context({method!r})
    queue = context.SimpleQueue()
    process = context.Process(target=child, args=(f, queue))
    process.start()
    process.join()
    assert process.exitcode == 0 and queue.get() == (True, "new")
"""


@pytest.fixture
def patched(world):
    world.install(TOY)
    world.patch(entry("a:f", "f"), code=CODE)
    return world


@pytest.mark.parametrize("method", ["spawn", "fork"])
@pytest.mark.parametrize(("setup", "path"), [("pass", "patches"), ("mlu_patcher.apply('patches')", None)])
def test_children_have_the_same_patches(patched, method, setup, path):
    patched.run(FAMILY.format(setup=setup, method=method), MLU_PATCHER_PATH=path, MLU_PATCHER_REPORT_DIR="reports")
    processes = json.loads(patched.cli("status", "--from", "reports", "--format", "json").stdout)["processes"]
    assert len(processes) == 2 and len({process["digest"] for process in processes}) == 1


def test_a_changed_helper_changes_the_digest(patched):
    for word in ("one", "two"):
        patched.write(
            {"patches/mine.py": "from .words import WORD\ndef f(): return WORD", "patches/words.py": f"WORD = {word!r}"}
        )
        patched.run("import vllm.a", MLU_PATCHER_REPORT_DIR="reports")
    assert "digests differ" in patched.cli("status", "--from", "reports", exits=1).stdout


def test_status_from_shows_a_displaced_patch(patched):
    patched.run("import vllm.a\nvllm.a.f = print", MLU_PATCHER_REPORT_DIR="reports")
    assert "was displaced" in patched.cli("status", "--from", "reports", exits=1).stdout
    patched.write({"reports/other.json": "[]"})
    assert "other.json is not a report" in patched.cli("status", "--from", "reports", exits=2).stderr
    assert "holds no reports" in patched.cli("status", "--from", "nowhere", exits=2).stderr


def test_one_line_on_stderr(patched):
    result = patched.run("import vllm.a, mlu_patcher._startup as s\ns.load_as_plugin()")
    assert result.stdout == "" and result.stderr.count("\n") == 1 and "1 patch applies" in result.stderr


def test_a_process_without_vllm_loads_nearly_nothing(patched):
    listing = patched.python(
        "-c", "import sys; print([m for m in sys.modules if m[:4] in ('mlu_', 'yaml', 'pyda')])", MLU_PATCHER_PATH=None
    )
    assert sorted(eval(listing.stdout)) == ["mlu_patcher"]


@pytest.mark.parametrize("allowed", ["", "other", "other,mlu_patcher"])
def test_vllm_plugins_does_not_turn_patches_off(patched, allowed):
    patched.run("import vllm.a\nassert vllm.a.f() == 'new'", VLLM_PLUGINS=allowed)
    patched.cli("status", VLLM_PLUGINS=allowed)


def test_the_entry_point_alone(patched):
    """Without `site`, no start-up file runs."""
    path = f"{patched.env['PYTHONPATH']}:{ROOT}:{sysconfig.get_path('purelib')}"
    script = """if True:
        from vllm.a import f
        from importlib.metadata import entry_points
        print(f())
        entry_points(group="vllm.general_plugins")["mlu_patcher"].load()()
        print(f())"""
    assert patched.python("-S", "-c", script, PYTHONPATH=path).stdout == "old\nnew\n"
    assert "start-up file" in patched.python("-S", "-m", "mlu_patcher", "status", PYTHONPATH=path).stdout


def test_late_variables_are_honoured_or_fail_loudly(world):
    world.install(TOY)
    world.patch(entry("a:f", "f", env={"FAST": True}), entry("a:ROUTES", "route", "call", id="route"), code=CODE)
    world.run("""
        import os, vllm.a
        from mlu_patcher._startup import load_as_plugin
        for value, expected in (("1", "new"), ("0", "old")):
            os.environ["FAST"] = value
            load_as_plugin()
            assert vllm.a.f() == expected and vllm.a.ROUTES == [1]
        os.environ["MLU_PATCHER_DISABLE"] += ",route"
        for _ in range(2):
            assert "cannot be undone" in error_of(load_as_plugin)
    """)


def test_status_imports_the_targets_and_keeps_stdout_clean(world):
    world.install({"a": "print('noise')\ndef f(): ..."})
    world.patch(entry("a:f", "f"), entry("a:gone", "f"), code="def f(): ...")
    records = json.loads(world.cli("status", "--format", "json", exits=1).stdout)["patches"]
    assert [record["state"] for record in records if record["set"] == "patches"] == ["applied", "failed"]


def test_all_off_arriving_late_still_fails_for_what_cannot_be_undone(world):
    world.install(TOY)
    world.patch(entry("a:ROUTES", "route", "call"), code=CODE)
    world.run("""
        import os, vllm.a
        from mlu_patcher._startup import load_as_plugin
        os.environ["MLU_PATCHER_DISABLE"] = "all"
        assert "cannot be undone" in error_of(load_as_plugin)
    """)


def test_all_off_works_though_the_patch_for_ray_workers_fails(world):
    world.install({"ray.ray_env": "def __getattr__(name): raise (AttributeError if name[0] == '_' else OSError)"})
    result = world.run("import vllm.ray.ray_env", MLU_PATCHER_DISABLE="all")
    assert "going on without a patch" in result.stderr and "core/ray-variables" in result.stderr
