"""The package as users get it: outside the checkout."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.world import ROOT, toy_files, write_files

pytestmark = pytest.mark.index
TOY = {
    "config.model": "class ModelConfig:\n    runner_type = 'pooling'\n    def get_head_size(self): ...",
    "envs": "def compute_hash(): ...",
    "ray.ray_env": "",
    "v1.worker.worker_base": "",
}


def run(*command, cwd, status=0, **variables):
    result = subprocess.run(command, cwd=cwd, env={**os.environ, **variables}, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout


def copy_of_checkout(folder):
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "tests")
    return shutil.copytree(ROOT, folder, ignore=unwanted)


def new_environment(folder):
    run(sys.executable, "-m", "venv", "env", cwd=folder)
    return folder / "env/bin"


def an_edit_applies(tools, folder):
    manifest = (
        "patches: [{target: 'vllm.config.model:ModelConfig.runner_type', edits: [{find: '\"pooling\"', replace: 7}]}]"
    )
    write_files(folder, {"mine/edit.yaml": manifest})
    script = "from vllm.config.model import ModelConfig; print(ModelConfig.runner_type)"
    assert run(tools / "python", "-c", script, cwd=folder, MLU_PATCHER_PATH="mine") == "7\n"


def a_plugin_is_checked(tools, folder):
    """Only ty can tell the class of `thing`, so this finding shows that it was installed too."""
    thing = "class Thing:\n    def {}(self): ...\ndef make() -> Thing: ..."
    write_files(folder / "old", toy_files("0.1.0", {"things": thing.format("run")}))
    write_files(folder / "new", toy_files("0.2.0", {"things": thing.format("stop")}))
    write_files(folder, {"plug/__init__.py": "from vllm.things import make\nfor thing in [make()]:\n    thing.run()"})
    command = [tools / "mlu-patcher", "check", "plug", "--based-on", "./old", "--vllm", "./new", "--format", "json"]
    [result] = json.loads(run(*command, cwd=folder, status=1))["results"]
    assert [(finding["code"], finding["line"]) for finding in result["findings"]] == [("attribute-missing", 3)]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_install_use_and_uninstall(tmp_path, source):
    checkout, tools = copy_of_checkout(tmp_path / "checkout"), new_environment(tmp_path)
    if source == "wheel":
        run(sys.executable, "-m", "uv", "build", "-q", cwd=checkout)
        requirement = next(checkout.glob("dist/*.whl"))
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        for step in (["init"], ["add", "."], ["commit", "-m", "all"]):
            run("git", *identity, *step, cwd=checkout)
        requirement = f"git+{checkout.as_uri()}"
    run(tools / "pip", "install", "-q", requirement, cwd=tmp_path)
    assert " 0 errors" in run(tools / "mlu-patcher", "check", "--vllm", "0.11.2", cwd=checkout)
    shutil.rmtree(checkout)

    (package,) = (tmp_path / "env").glob("lib/*/site-packages/mlu_patcher")
    command = [tools / "mlu-patcher", "check", package / "_core", package / "_mlu", "--vllm", "0.11.2"]
    assert " 0 errors" in run(*command, cwd=tmp_path)
    write_files(tmp_path, toy_files("0.11.2", TOY))
    script = "from vllm.config.model import ModelConfig; print(ModelConfig().is_embedding_task())"
    assert run(tools / "python", "-c", script, cwd=tmp_path) == "True\n"

    an_edit_applies(tools, tmp_path)
    a_plugin_is_checked(tools, tmp_path / "plugin")

    run(tools / "pip", "uninstall", "-qy", "mlu-patcher", cwd=tmp_path)
    assert not list((tmp_path / "env").rglob("*mlu?patcher*"))


def test_a_patch_added_to_an_editable_checkout_needs_no_reinstall(tmp_path):
    checkout, tools = copy_of_checkout(tmp_path / "checkout"), new_environment(tmp_path)
    run(tools / "pip", "install", "-qe", checkout, cwd=tmp_path)
    write_files(tmp_path, toy_files("0.11.2", TOY))
    manifest = "patches: [{target: 'vllm.config.model:ModelConfig.extra', action: add, replacement: '.extra:extra'}]"
    write_files(checkout / "patches", {"extra.yaml": manifest, "extra.py": "def extra(self): return 'added'"})
    script = "from vllm.config.model import ModelConfig; print(ModelConfig().extra())"
    assert run(tools / "python", "-c", script, cwd=tmp_path) == "added\n"
