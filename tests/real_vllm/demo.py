"""`make demo`: one model's head size on real vLLM, without and with the patches."""

import tempfile
from pathlib import Path

from tests.real_vllm.environment import real_vllm
from tests.support.world import ROOT

if __name__ == "__main__":
    vllm, script = real_vllm("0.11.2"), Path(__file__).with_name("scripts") / "head_sizes.py"
    cases = (ROOT / "tests/data/head-size-cases.jsonl").read_text().splitlines()
    print("\nA Qwen2 config with hidden_size 1024, num_attention_heads 16 and num_heads 8, on real vLLM 0.11.2:")
    with tempfile.TemporaryDirectory() as folder:
        (case := Path(folder, "case.jsonl")).write_text(next(line for line in cases if '"qwen2-num-heads"' in line))
        for label, disabled in (("without the patches", "all"), ("with the patches", "")):
            size = vllm.run(script, case, MLU_PATCHER_DISABLE=disabled).strip("[]").split(",")[0]
            print(f"  head size {label}: {size}")
