"""Names of vLLM's in a plugin's strings."""

from tests.support.upgrade import NEW, check_as_marked, set_up

OLD_VLLM = {
    "envs": 'environment_variables = {"VLLM_KERNEL": 1, "VLLM_PORT": 2, "OTHER_PATH": 3}',
    "arg_utils": """
        from dataclasses import dataclass
        @dataclass
        class EngineArgs:
            graph_sizes: int = 0
            from_field: bool = False
        def add(parser):
            parser.add_argument("--spill-space")
            parser.add_argument("--model")
    """,
    "m": """
        class GateClip: ...
        class Norm: ...
        class Worker:
            def drop_weights(self): ...
            def sleep(self): ...
        METHODS = {"old_quant": 1, "moving_key": 2}
    """,
}


def changed(text):
    for old, new in {
        "VLLM_KERNEL": "VLLM_KERNELS",
        "OTHER_PATH": "X",
        "graph_sizes": "sizes",
        "from_field": "other",
        "spill-space": "host-bytes",
        "GateClip": "GateWithClip",
        "drop_weights": "release",
        '"old_quant": 1, "moving_key": 2}': "}  # No old_quant.",
    }.items():
        text = text.replace(old, new)
    return text


NEW_VLLM = {**{name: changed(text) for name, text in OLD_VLLM.items()}, "elsewhere": 'KEY = "moving_key"'}


def test_names_that_the_baseline_had(world):
    plugin = """
        import os
        from vllm.arg_utils import EngineArgs
        os.environ["VLLM_KERNEL"] = "1"  # -> warning name-missing
        os.environ["VLLM_PORT"] = os.getenv("OTHER_PATH") or "VLLM_NEVER_THERE"
        FLAGS = "--spill-space=4"  # -> warning name-missing
        MORE = ["--model", "--no-from-field"]  # -> warning name-missing
        OPERATORS = {"GateClip": 1, "Norm": 2}  # -> warning name-missing
        def use(llm, method):
            llm.collective_rpc("drop_weights")  # -> warning name-missing
            return method in ("old_quant", "moving_key")  # -> warning name-missing
        def make():
            options = {"graph_sizes": 8}  # -> warning name-missing
            return EngineArgs(**options)  # -> error call-mismatch
        def make_carefully():
            options = dict(graph_sizes=8)
            options.pop("graph" + "_sizes")
            return EngineArgs(**options)
    """
    findings = check_as_marked(world, OLD_VLLM, NEW_VLLM, plugin)
    assert len(findings) == 8 and findings[0]["suggestions"] == ["VLLM_KERNELS"]


def test_names_that_match_nothing_need_no_baseline(world):
    set_up(world, OLD_VLLM, NEW_VLLM, "")
    code = """
        import os
        class Own:
            def own_method(self): ...
        def sleep(self, llm=None, op=None):
            os.environ["VLLM_KERNEL"] = os.environ["VLLM_PORT"] = os.environ["VLLM_OWN"] = os.getenv("VLLM_OWN")
            llm.collective_rpc("drop_weights"), llm.collective_rpc("release"), llm.collective_rpc("own_method")
            op.register_oot(Own, name="GateClip"), op.register_oot(Own, name="Norm")
            return ["vllm", "serve", "--model", "--spill-space"], ["git", "--no-pager"], "any_word"
    """
    world.patch({"target": "vllm.m:Worker.sleep", "replacement": ".mine:sleep"}, code=code)
    (patch,) = world.check("--vllm", NEW)
    assert {one["name"] for one in patch["findings"]} == {"VLLM_KERNEL", "drop_weights", "GateClip", "--spill-space"}
