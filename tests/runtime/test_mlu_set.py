"""The machines on which the shipped `mlu` set applies. `tests/real_vllm` shows what it does there."""

import pytest

PLATFORMS = """
    class Platform:
        device_type, device_name = {!r}, {!r}
        def is_cpu(self): return {}
    current_platform = Platform()
"""
MODEL = "class ModelConfig:\n    def get_head_size(self): ..."


@pytest.mark.parametrize(
    ("platform", "state"),
    [
        (None, "applied"),
        (("", None, False), "applied"),
        (("mlu", "mlu", False), "applied"),
        (("cpu", "zen", True), "applied"),
        (("cpu", "cpu", False), "applied"),
        (("cpu", "spyre", False), "skipped"),
        (("cuda", "cuda", False), "skipped"),
        (("cuda", "rocm", False), "skipped"),
        (("tpu", "tpu", False), "skipped"),
        (("xpu", "xpu", False), "skipped"),
        (("npu", "npu", False), "skipped"),
    ],
)
def test_it_follows_the_platform_on_a_release_to_come(world, platform, state):
    platforms = {"platforms": PLATFORMS.format(*platform)} if platform else {}
    world.install({"config.model": MODEL, **platforms}, version="0.99.0")
    script = f"""
        from vllm.config.model import ModelConfig
        assert hasattr(ModelConfig, "is_embedding_task") == {state == "applied"}
        assert [one.state for one in mlu_patcher.status() if "config.model:" in one.target] == [{state!r}] * 2
    """
    assert "WARNING" not in world.run(script, MLU_PATCHER_DISABLE="core").stderr


def test_a_target_that_has_moved_is_reported_without_making_vllm_choose(world):
    world.install({"platforms": "def __getattr__(name): raise SystemExit('chosen')"}, version="0.99.0")
    told = world.run("import vllm, sys; assert 'vllm.platforms' not in sys.modules", MLU_PATCHER_DISABLE="core").stderr
    assert "is_embedding_task" in told and "target-missing" in told
