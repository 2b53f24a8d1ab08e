"""The digest covers all of a set's files, and a process runs the version that it has the digest of."""

import re
import shutil

import pytest

from tests.support.world import entry

TOY = {"a": "def f(): return 'vllm'", "b": "def f(): return 'vllm'"}


def digest(world, **variables):
    return re.search(r"; digest (\w+)", world.run("import vllm", **variables).stderr)[1]


def test_the_start_up_line_names_the_sets_and_the_digest_of_the_reports(world):
    world.install(TOY)
    world.patch(entry("a:f", "f"), code="def f(): ...")
    line = world.run("import vllm", MLU_PATCHER_REPORT_DIR="patches/reports").stderr
    assert "sets: patches (1); digest " in line
    assert digest(world, MLU_PATCHER_REPORT_DIR="patches/reports") in line
    assert line.split()[-1] in world.cli("status", "--from", "patches/reports").stdout


@pytest.mark.parametrize("file", ["__init__.py", "by_name/kernel.py", "tuning/table.json", "kernel.so"])
def test_every_file_of_a_set_counts_wherever_the_set_lies(world, file):
    world.install(TOY)
    world.patch(entry("a:f", "f"), code="def f(): ...")
    seen = [digest(world)]
    for text in ("1", "2"):
        world.write({f"patches/{file}": text})
        seen.append(digest(world))
    assert len(set(seen)) == 3
    world.write({"patches/.hidden": "", "patches/__pycache__/x.pyc": "", "patches/mine.py": "def f(): ..."})
    world.write({"patches/set.yaml": "# A comment.\n" + world.read("patches/set.yaml")})
    shutil.copytree(world.root / "patches", world.root / "other/name")
    assert digest(world, MLU_PATCHER_PATH="other/name") == seen[-1]


def test_the_python_of_a_replacements_package_counts(world):
    world.install(TOY)
    world.write({"site/plugin/__init__.py": "", "site/plugin/fix.py": "def f(): ..."})
    world.patch({"target": "vllm.a:f", "replacement": "plugin.fix:f"})
    before = digest(world)
    world.write({"site/plugin/built/kernel.so": ""})
    assert digest(world) == before
    world.write({"site/plugin/by_name.py": ""})
    assert digest(world) != before


def test_a_lone_manifest_has_the_files_that_it_or_they_name(world):
    world.install(TOY)
    world.patch(entry("a:f", "f"), code="def f(): return open('table.json'), __import__('deep.er')")
    world.env["MLU_PATCHER_PATH"] += "/set.yaml"
    seen = [digest(world)]
    world.write({"patches/server.log": "", "patches/unrelated/x.py": ""})
    assert digest(world) == seen[0]
    for file in ("table.json", "deep/er.py"):
        world.write({f"patches/{file}": ""})
        seen.append(digest(world))
    assert len(set(seen)) == 3


CHANGES = {
    "rewritten": "Path(file).write_text('def f(): return \"v2\"')",
    "deleted": "Path(file).unlink()",
    "folder deleted": "shutil.rmtree(Path(file).parent)",
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(
    ("module", "file"), [(".late.s", "patches/late/s.py"), ("plugin.late.s", "site/plugin/late/s.py")]
)
def test_a_process_keeps_the_version_that_it_started_with(world, change, module, file):
    world.install(TOY)
    world.write({file: 'def f(): return "v1"', "site/plugin/__init__.py": ""})
    world.patch(entry("a:f", "f"), {"target": "vllm.b:f", "replacement": f"{module}:f"}, code="def f(): return 'v1'")
    result = world.run(f"""
        import inspect, shutil, vllm.a
        from pathlib import Path
        file = {file!r}
        {CHANGES[change]}
        import vllm.b
        assert vllm.a.f() == vllm.b.f() == "v1" and "v1" in inspect.getsource(vllm.b.f)
    """)
    assert "has changed since this process read it" in result.stderr
    if change == "rewritten":  # In the same second and with the same size, which is all that bytecode knows.
        world.run("import vllm.b\nassert vllm.b.f() == 'v2'")


def test_old_code_is_not_imported_beside_new_data(world):
    world.install(TOY)
    world.write({"patches/table.json": "1"})
    world.patch(entry("b:f", "f"), code="def f(): ...")
    world.run("""
        import pathlib, vllm
        pathlib.Path("patches/table.json").write_text("2")
        assert "table.json" in error_of(lambda: __import__("vllm.b"))
    """)


def test_a_set_that_changes_while_it_is_read_is_read_again(world):
    world.install(TOY)
    world.patch(entry("a:f", "f"), code="def f(): return 'v1'")
    world.run("""
        from pathlib import Path
        from mlu_patcher.runtime import planner
        read_set, swaps = planner.read_set, [1]
        def read_and_swap(patch_set):
            patches = read_set(patch_set)
            if patch_set.name == "patches" and swaps and swaps.pop():
                Path("patches/mine.py").write_text("def f(): return 'v2'")
                Path("patches/more.yaml").write_text("patches: [{target: 'vllm.b:f', replacement: '.mine:f'}]")
            return patches
        planner.read_set = read_and_swap
        import vllm.a, vllm.b
        assert vllm.a.f() == vllm.b.f() == "v2"
    """)
