"""The package as users get it: outside the checkout."""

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


def run(*command, cwd, **variables):
    result = subprocess.run(command, cwd=cwd, env={**os.environ, **variables}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def copy_of_checkout(folder):
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "tests")
    return shutil.copytree(ROOT, folder, ignore=unwanted)


def new_environment(folder):
    run(sys.executable, "-m", "venv", "env", cwd=folder)
    return folder / "env/bin"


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
    shutil.rmtree(checkout)

    assert "19 patches against vLLM 0.11.2" in run(tools / "mlu-patcher", "check", "--vllm", "0.11.2", cwd=tmp_path)
    write_files(tmp_path, toy_files("0.11.2", TOY))
    script = "from vllm.config.model import ModelConfig; print(ModelConfig().is_embedding_task())"
    assert run(tools / "python", "-c", script, cwd=tmp_path) == "True\n"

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
