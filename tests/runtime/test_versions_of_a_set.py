"""The digest covers all of a set's files, and a process runs the version that it has the digest of."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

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


LONE = """
def f():
    "For vllm and its models."
    from . import helper
    from .deep.er import g
    return open("tuning/table.yaml"), importlib.import_module(".by_name", __package__), "models"
"""


def test_a_lone_manifest_has_the_files_that_it_or_they_name(world):
    world.install(TOY)
    world.patch(entry("a:f", "f"), code=LONE)
    world.env["MLU_PATCHER_PATH"] += "/set.yaml"
    seen = [digest(world)]
    world.write({"patches/vllm.log": "", "patches/vllm/x.py": "", "patches/models/weights": ""})
    assert digest(world) == seen[0]
    for file in ("tuning/table.yaml", "deep/er.py", "helper.py", "by_name.py"):
        world.write({f"patches/{file}": ""})
        seen.append(digest(world))
    assert len(set(seen)) == 5


def test_a_package_that_comes_on_the_path_after_vllm_counts(world):
    world.install(TOY)
    world.patch({"target": "vllm.a:f", "replacement": "late:f"})
    script = "import sys, vllm\nsys.path.append('lib')\nimport vllm.a"
    for number in (1, 2):
        world.write({"lib/late.py": f"def f(): return {number}"})
        world.run(script, MLU_PATCHER_REPORT_DIR="reports")
    assert "digests differ" in world.cli("status", "--from", "reports", exits=1).stdout


@pytest.mark.parametrize("link", ["current", "zzz"])
def test_a_set_with_a_link_to_its_own_folder_and_the_services_log(world, link):
    world.install(TOY)
    world.write({"patches/v1/set.yaml": "patches: [{target: 'vllm.a:f', replacement: '.mine:f'}]"})
    world.write({"patches/v1/mine.py": "def f(): return 'v1'"})
    (world.root / "patches" / link).symlink_to("v1")
    (world.root / "patches/v1/up").symlink_to("..")
    with (world.root / "patches/server.log").open("w") as log:
        command = [sys.executable, "-c", "import vllm.a; assert vllm.a.f() == 'v1'"]
        subprocess.run(
            command, env={**world.env, "MLU_PATCHER_PATH": str(world.root / "patches")}, stderr=log, check=True
        )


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


def test_a_module_that_a_later_version_brings_or_changes_stays_out(world):
    world.install(TOY)
    code = "import os, sys\nsys.path.append(os.path.dirname(__file__))\nfrom beside import NAME\n"
    code += "try:\n    from .new import NAME\nexcept ImportError:\n    pass\ndef f(): return NAME"
    world.patch(entry("b:f", "f"), code=code)
    world.write({"patches/beside.py": "NAME = 'v1'"})
    world.run("""
        import pathlib, vllm
        for name in ("new", "beside"):
            pathlib.Path(f"patches/{name}.py").write_text("NAME = 'v2'")
        import vllm.b
        assert vllm.b.f() == "v1"
    """)


def test_bytecode_of_a_version_with_the_same_size_and_time_is_not_run(world):
    world.install(TOY)
    for number in (1, 2):
        world.patch(entry("a:f", "f"), code=f"def f(): return {number}")
        os.utime(world.root / "patches/mine.py", (1e9, 1e9))
        world.run(f"import vllm.a\nassert vllm.a.f() == {number}")
    assert list(world.root.glob("patches/__pycache__/mine*.pyc"))


def test_a_zipped_package_counts(world):
    world.install(TOY)
    world.patch({"target": "vllm.a:f", "replacement": "zipped.fix:f"})
    world.env["PYTHONPATH"] += f":{world.root}/code.zip"
    seen = set()
    for number in (1, 2):
        with zipfile.ZipFile(world.root / "code.zip", "w") as archive:
            archive.writestr("zipped/__init__.py", "")
            archive.writestr("zipped/fix.py", f"def f(): return {number}")
        world.run(f"import vllm.a\nassert vllm.a.f() == {number}")
        seen.add(digest(world))
    assert len(seen) == 2


def test_old_code_is_not_imported_beside_new_data(world):
    world.install(TOY)
    world.write({"patches/table.json": "1"})
    world.patch(entry("b:f", "f"), code="def f(): return open('table.json')")
    world.write({"patches/README.md": "1"})
    world.run("import vllm\nopen('patches/README.md', 'w').close()\nimport vllm.b")
    world.run("""
        import pathlib, vllm
        pathlib.Path("patches/table.json").write_text("2")
        assert "table.json" in error_of(lambda: __import__("vllm.b"))
    """)
    script = "import vllm\nopen('patches/table.json', 'w').close()\nimport vllm.b\nassert states() == ['failed']"
    world.run(script, MLU_PATCHER_ON_ERROR="warn")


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
