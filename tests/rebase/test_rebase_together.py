"""Replacements that use one another are carried together, and entries that share keys stay apart."""

from textwrap import dedent

import pytest

OLD = dedent("""
    class Job:
        def work(self):
            steps = ["start"]
            steps.append("cuda")
            steps.append("middle")
            steps.append("more")
            steps.append("old-work")
            return steps

        @staticmethod
        def launch():
            steps = Job().work()
            steps.append("a")
            steps.append("b")
            steps.append("old-launch")
            return steps
""")
MINE = "from vllm.m import Job\n" + OLD.replace("class Job", "class MyJob(Job)").replace("cuda", "mine")
THROUGH_A_HELPER = MINE.replace("Job().work()", "make().work()") + "\ndef make():\n    return MyJob()\n"
MANIFEST = """
    patches:
      - &base
        target: vllm.m:Job.work
        vllm: "==0.11.2"
        based_on: "0.11.2"
        replacement: .mine:MyJob.work
        reason: >
          Faster 🚀
      - <<: *base
        target: vllm.m:Job.launch
        replacement: .mine:MyJob.launch
"""


def set_up(world, new, code, manifest=MANIFEST):
    world.publish("0.11.2", {"m": OLD})
    world.publish("0.12.0", {"m": new})
    world.write({"patches/set.yaml": manifest, "patches/mine.py": code})


def launched(world, module, version):
    world.install({"m": module}, version)
    return world.run("from vllm.m import Job\nprint(*Job.launch())", MLU_PATCHER_PATH="patches").stdout.strip()


@pytest.mark.parametrize(
    ("changed", "code", "last_step"),
    [
        pytest.param("old-", MINE.replace(" Job().work()", " MyJob().work()"), "new-launch", id="both merged"),
        pytest.param("old-w", THROUGH_A_HELPER, "old-launch", id="one merged, and reached through a helper"),
    ],
)
def test_methods_of_one_class_stay_in_one_class(world, changed, code, last_step):
    new = OLD.replace(changed, changed.replace("old", "new"))
    set_up(world, new, code)
    world.cli("rebase", "--to", "0.12.0", "--write")

    assert sorted(path.name for path in world.snapshot("patches")) == ["mine.py", "mine__v0_12_0.py", "set.yaml"]
    assert launched(world, new, "0.12.0") == f"start mine middle more new-work a b {last_step}"
    assert launched(world, OLD, "0.11.2") == "start mine middle more old-work a b old-launch"
    assert "Nothing to write" in world.cli("rebase", "--to", "0.12.0", "--write").stdout


def test_if_one_cannot_move_none_does(world):
    manifest = MANIFEST + "        vllm: null\n        based_on: null\n"
    set_up(world, OLD.replace("old-work", "new-work"), THROUGH_A_HELPER, manifest)
    before = world.snapshot("patches")
    output = world.cli("rebase", "--to", "0.12.0", "--write", exits=1).stdout
    assert "have to move together" in output and "2 manual" in output
    assert world.snapshot("patches") == before


def test_a_method_that_needs_a_person_is_told_where_its_class_went(world):
    set_up(world, OLD.replace("cuda", "rocm").replace("launch():", "launch() -> list:"), MINE)
    output = world.cli("rebase", "--to", "0.12.0", exits=1).stdout
    assert "fix it in `.mine__v0_12_0`, which has the new `MyJob`" in output


def test_shrink_keeps_a_copy_whose_edits_another_entry_would_inherit(world):
    set_up(world, OLD, MINE)
    before = world.snapshot("patches")
    assert "shares keys with others through an anchor" in world.cli("shrink", "--write").stdout
    assert world.snapshot("patches") == before


def test_new_stays_out_of_an_empty_manifest_that_has_guards(world):
    world.publish("0.11.2", {"m": OLD})
    world.write({"patches/m.yaml": "env: {OFF: true}\npatches: []\n"})
    world.cli("new", "vllm.m:Job.work", "--vllm", "0.11.2")
    assert "Job.work" in world.read("patches/m_more.yaml") and "Job.work" not in world.read("patches/m.yaml")
