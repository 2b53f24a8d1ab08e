"""A file in vllm-mlu's style, through `compat` and after `import --write`."""

import json
import subprocess

from tests.support.world import ROOT, write_files

PLUGIN = """
    from vllm.config.model import ModelConfig
    from mlu_patcher.compat import MluHijackObject

    def vllm__config__model__ModelConfig__is_embedding_task(self):
        return self.runner_type

    def vllm__config__model__ModelConfig__get_head_size(self):
        return self.hf_text_config.hidden_size // 2

    MluHijackObject.apply_hijack(ModelConfig, "is_embedding_task", vllm__config__model__ModelConfig__is_embedding_task)
    MluHijackObject.apply_hijack(
        ModelConfig, ModelConfig.get_head_size, vllm__config__model__ModelConfig__get_head_size
    )
"""
SCRIPT = """
    import sys, mlu_patcher, vendor.model
    from vllm.config.model import ModelConfig
    config = ModelConfig(model=sys.argv[1])
    ours = [record.state for record in mlu_patcher.status() if record.set in ("compat", "manifests")]
    print("RESULT", config.get_head_size(), config.is_embedding_task(), ours)
"""


def test_it_behaves_the_same_both_ways(old_vllm, tmp_path):
    case = json.loads((ROOT / "tests/data/head-size-cases.jsonl").read_text().splitlines()[0])
    write_files(
        tmp_path, {"vendor/__init__.py": "", "vendor/model.py": PLUGIN, "config.json": json.dumps(case["config"])}
    )
    expected = "512 generate ['applied', 'applied']"
    assert old_vllm.run(SCRIPT, tmp_path, PYTHONPATH=tmp_path) == expected
    command = [old_vllm.python, "-m", "mlu_patcher", "import", "vendor", "--out", "manifests", "--write"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert "apply_hijack" not in (tmp_path / "vendor/model.py").read_text()
    assert old_vllm.run(SCRIPT, tmp_path, PYTHONPATH=tmp_path, MLU_PATCHER_PATH=tmp_path / "manifests") == expected
