"""The page of recipes, taken from the page itself."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.real_vllm.environment import uv_install
from tests.support.git import git
from tests.support.world import ROOT, write_files

SCRIPTS = Path(__file__).with_name("scripts")
PAGE = (ROOT / "docs/recipes.md").read_text("utf-8")
# Each process says what it has got, in a hidden file, which the digest leaves out.
WITNESS = {
    "set.yaml": """
        patches:
          - target: vllm.v1.engine.core:EngineCore.__init__
            using: {note: .notes:note}
            edits: [{find: self.vllm_config = vllm_config, after: 'note("engine", vllm_config)'}]
          - target: vllm.model_executor.models.gpt2:GPT2Model.__init__
            using: {note: .notes:note}
            edits: [{append: 'note("worker", vllm_config, type(self.h[0].mlp.act).__name__)'}]
    """,
    "notes.py": """
        import json, multiprocessing, pathlib
        from vllm.utils import random_uuid

        def note(role, config, *more):
            name = multiprocessing.current_process().name
            seen = [config.cache_config.mlu_level, config.model_config.architecture, random_uuid()[:7] == "worker-"]
            pathlib.Path(__file__).with_name(f".{role}.json").write_text(json.dumps([name, *seen, *more]))
    """,
}


@pytest.fixture
def recipes(tmp_path):
    files = dict(re.findall(r"```(?:yaml|python)\n# (recipes/\S+)\n(.*?)```", PAGE, re.DOTALL))
    return write_files(tmp_path, files) / "recipes"


def shell(vllm, commands, folder, **variables):
    variables = vllm.variables(PATH=f"{vllm.folder / 'bin'}{os.pathsep}{os.environ['PATH']}", **variables)
    result = subprocess.run(["sh", "-ec", commands], cwd=folder, env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_they_pass_check_and_do_what_they_say(vllm, recipes):
    shell(vllm, "mlu-patcher check recipes --strict", recipes.parent)
    assert vllm.run(SCRIPTS / "recipes.py", vllm.model(), "--help", MLU_PATCHER_PATH=recipes) == "['applied']"


def test_a_served_engine_and_its_workers_get_them(vllm, recipes, tmp_path):
    witness = write_files(tmp_path / "witness", WITNESS)
    flags = '--mlu-level 2 --hf-overrides {"architectures":["MluGPT2LMHeadModel"]} --distributed-executor-backend mp'
    variables = {"MLU_PATCHER_PATH": f"{recipes}{os.pathsep}{witness}", "INSPECT_IN_SUBPROCESS": "1"}
    service = vllm.serve((flags, {}), **variables)
    assert service.text, service.log
    engine, worker = (json.loads((witness / f".{role}.json").read_text()) for role in ("engine", "worker"))
    assert engine[0].startswith("EngineCore") and engine[1:] == [2, "MluGPT2LMHeadModel", False]
    assert "Worker" in worker[0] and worker[1:] == [2, "MluGPT2LMHeadModel", True, "ReLU"]


def test_the_pytest_recipe(vllm, recipes):
    uv_install(vllm.python, "--target", recipes.parent / "tools", "pytest")
    assert "1 passed" in shell(vllm, "python -m pytest recipes/test_ids.py", recipes.parent, PYTHONPATH="tools")


def test_the_backport(vllm, tmp_path):
    repo, name = tmp_path / "repo", "vllm/utils/math_utils.py"
    (repo / name).parent.mkdir(parents=True)
    file = Path(shutil.copy(vllm.site_packages / name, repo / name))
    git(repo, "init", "-q")
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "Before")
    file.write_text(
        re.sub(r"(def cdiv\(.*?)(    return )", r"\1    b = b or 1\n\2", file.read_text(), count=1, flags=re.DOTALL)
    )
    git(repo, "commit", "-qam", "The fix")
    commands = next(block for block in re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL) if "format-patch" in block)
    commands += 'MLU_PATCHER_PATH=backports python -c "from vllm.utils.math_utils import cdiv; print(cdiv(7, 0))"'
    assert shell(vllm, commands, tmp_path, VLLM_REPO=repo, FIX="HEAD").endswith("\n7\n")


KERNELS = {
    "0.11.2": ("vllm.v1.sample.rejection_sampler:expand_kernel", "tl.load(input_ptr + req_idx)"),
    "0.36.0": ("vllm.v1.worker.gpu.sample.gumbel:_temperature_kernel", "logits / temperature"),
}


def test_a_triton_kernel_runs_as_edited(vllm, tmp_path):
    target, find = KERNELS[vllm.version]
    patch = {
        "target": target,
        "using": {"tenfold": ".mine:tenfold"},
        "edits": [{"find": find, "replace": f"tenfold({find}) + 1"}],
    }
    helper = "import triton\nimport triton.language as tl\n\n@triton.jit\ndef tenfold(x):\n    return x * 10\n"
    write_files(tmp_path, {"set.yaml": json.dumps({"patches": [patch]}), "mine.py": helper})
    # With no device visible, vLLM does not insist on a driver for Triton.
    variables = {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": vllm.triton()}
    assert vllm.run(SCRIPTS / "triton_kernel.py", target, MLU_PATCHER_PATH=tmp_path, **variables) == "[31, 31]"
