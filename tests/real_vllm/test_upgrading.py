"""A plugin that runs on the old release, and after one command on the new."""

import json
import subprocess
import sys

from mlu_patcher.analysis.release import Release
from mlu_patcher.manifest.names import parse_target
from mlu_patcher.releases.specs import Releases
from tests.support.world import write_files

FORKED = "vllm.v1.core.sched.utils:check_stop"
PLUGIN = {
    "plug/__init__.py": "",
    "plug/pool.py": """
        from vllm.attention.backends.abstract import AttentionType
        from vllm.v1.core.block_pool import BlockPool

        KIND = AttentionType.DECODER


        class CountingPool(BlockPool):
            def __init__(self, num_gpu_blocks, enable_caching, enable_kv_cache_events=False):
                super().__init__(num_gpu_blocks, enable_caching, enable_kv_cache_events)
                self.handed_out = 0

            def get_new_blocks(self, num_blocks):
                self.handed_out += num_blocks
                return super().get_new_blocks(num_blocks)
    """,
    "plug/patches/set.yaml": """
        vllm: "==0.11.2"
        based_on: "0.11.2"
        patches:
          - target: vllm.attention.backends.abstract:MultipleOf
            edits:
              - append: vendor = "ours"
    """,
}
# It makes each object as the release's own signature asks, as vLLM would.
SCRIPT = """
import inspect, json
from vllm import SamplingParams
from vllm.v1.core.block_pool import BlockPool
from vllm.v1.request import Request
import mlu_patcher
from plug import pool, stopping

def make(cls, like, **values):
    return cls(**{name: value for name, value in values.items() if name in inspect.signature(like).parameters})

blocks = make(pool.CountingPool, BlockPool, num_gpu_blocks=8, enable_caching=False, hash_block_size=16)
blocks.get_new_blocks(3)
stops = []
for max_tokens in (1, 5):
    values = dict(request_id="r", prompt_token_ids=[1], pooling_params=None, eos_token_id=None)
    request = make(Request, Request, sampling_params=SamplingParams(max_tokens=max_tokens), **values)
    request.append_output_token_ids(7)
    stops.append(stopping.check_stop(request, 100))
vendor = inspect.getmodule(pool.AttentionType).MultipleOf.vendor
states = [record.state for record in mlu_patcher.status() if record.set == "patches"]
print("RESULT", json.dumps([blocks.handed_out, pool.KIND, stops, len(stopping.ASKED), vendor, states]))
"""


def fork(version):
    """vLLM's function, with a line of our own."""
    release = Release(Releases().one(version))
    lines = release.resolver.lines_of(release.target(parse_target(FORKED)).symbol)
    body = next(number for number, line in enumerate(lines) if line.endswith(":")) + 1
    imports = "import torch\n\nfrom vllm.v1.request import Request, RequestStatus\n\nASKED = []\n\n\n"
    return imports + "\n".join([*lines[:body], "    ASKED.append(max_model_len)", *lines[body:], ""])


def test_a_plugin_runs_on_the_new_release_after_one_command(old_vllm, new_vllm, tmp_path):
    write_files(tmp_path, {**PLUGIN, "plug/stopping.py": fork(old_vllm.version)})
    variables = {"PYTHONPATH": tmp_path, "MLU_PATCHER_PATH": tmp_path / "plug/patches"}
    expected = [3, "decoder", [True, False], 2, "ours", ["applied"]]
    assert json.loads(old_vllm.run(SCRIPT, **variables)) == expected

    command = ["rebase", "plug", "--in-place", "--based-on", old_vllm.version, "--to", new_vllm.version, "--diff"]
    done = subprocess.run([sys.executable, "-m", "mlu_patcher", *command], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "merged 1 of 1 stale copy" in done.stdout
    assert json.loads(new_vllm.run(SCRIPT, **variables)) == expected
