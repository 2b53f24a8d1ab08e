"""vllm-ascend from the package index, against its own vLLM and the next."""

import pytest

from tests.support.ascend import download_ascend
from tests.support.upgrade import result_of

pytestmark = pytest.mark.index

# Each was looked up in both releases' source.
BROKEN = {
    ("0.11.0", "0.11.1"): [
        ("import-missing", "ops/register_custom_ops.py", "vllm.utils:direct_register_custom_op"),
        ("import-missing", "worker/model_runner_v1.py", "vllm.utils:cdiv"),
        ("copy-stale", "worker/model_runner_v1.py", "vllm.v1.worker.gpu_model_runner:GPUModelRunner._update_states"),
    ],
    ("0.13.0", "0.14.0"): [
        ("import-missing", "attention/mla_v1.py", "vllm.attention.backends.utils:PAD_SLOT_ID"),
        ("call-mismatch", "kv_offload/npu.py", "vllm.v1.kv_offload.spec:OffloadingSpec.__init__"),
        ("abstract-missing", "kv_offload/cpu_npu.py", "vllm.v1.kv_offload.worker.worker:OffloadingHandler.wait"),
        ("attribute-missing", "worker/v2/states.py", "vllm.v1.worker.gpu.states:RequestState._make_buffer"),
        ("copy-stale", "core/recompute_scheduler.py", "vllm.v1.core.sched.scheduler:Scheduler.schedule"),
    ],
}


@pytest.mark.parametrize(("own", "following"), BROKEN)
def test_vllm_ascend_is_clean_on_its_own_vllm_and_broken_by_the_next(online, own, following):
    download_ascend(own, online.root)
    on_its_own = result_of(online, "vllm_ascend", "--based-on", own, "--vllm", own)["findings"]
    assert [one["code"] for one in on_its_own] == ["not-followed"] * len(on_its_own) and len(on_its_own) < 10
    findings = result_of(online, "vllm_ascend", "--based-on", own, "--vllm", following)["findings"]
    found = {(one["code"], one["file"].removeprefix("vllm_ascend/"), one["name"]) for one in findings}
    assert set(BROKEN[own, following]) <= found
