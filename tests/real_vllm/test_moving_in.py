"""A file in vllm-mlu's style, through `compat`, and through `import`, `shrink` and `rebase`."""

import ast
import json
import os
import subprocess
from textwrap import dedent

from tests.real_vllm.environment import uv_install
from tests.support.world import ROOT, World, write_files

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
    from torch_cpu_shortcuts import inspect_models_in_this_process
    inspect_models_in_this_process()
    config = ModelConfig(model=sys.argv[1])
    ours = [record.state for record in mlu_patcher.status() if record.set in ("compat", "manifests")]
    print("RESULT", config.get_head_size(), config.is_embedding_task(), ours)
"""
COPY = "vllm__config__model__ModelConfig__get_head_size"
# Its divisor is not the shipped patch's, so that the test can tell which of them ran.
VENDOR = """\
from vllm.config.model import ModelConfig
from mlu_patcher.compat import MluHijackObject

def head_count(config):
    return getattr(config, "num_heads", config.num_attention_heads) // 2

{copy}

MluHijackObject.apply_hijack(ModelConfig, ModelConfig.get_head_size, {name})
"""
CHIP_PLUGIN = {
    "pyproject.toml": """
        [project.entry-points."vllm.platform_plugins"]
        chip = "chip:platform"
        [project.entry-points."vllm.general_plugins"]
        chip = "chip.patches:apply"
    """,
    "chip/__init__.py": "def platform(): return 'chip.device.ChipPlatform'",
    "chip/device.py": """
        import torch_chip
        from vllm.platforms import Platform, PlatformEnum
        class ChipPlatform(Platform):
            _enum, device_name, device_type, dispatch_key = PlatformEnum.OOT, "chip", "cpu", "CPU"
            count = torch_chip.device_count()
    """,
    "chip/patches.py": """
        import os
        def put(owner, name, value): setattr(owner, name, value)
        def capped(original):
            def __post_init__(self):
                self.n = min(self.n, 2)
                original(self)
            return __post_init__
        def round_down(x, y): return 0
        def apply():
            from vllm import ModelRegistry, SamplingParams
            from vllm.utils import math_utils
            ModelRegistry.register_model("ChipModel", "chip.model:ChipModel")
            put(SamplingParams, "__post_init__", capped(SamplingParams.__post_init__))
            put(SamplingParams, "chip", True)
            if os.getenv("CHIP_IDS") == "1":
                put(math_utils, "round_down", round_down)
    """,
}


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


def test_a_copy_goes_through_import_shrink_and_rebase_with_no_person(old_vllm, tmp_path):
    """The copy is made here from vLLM's own file, as a vendor would make it."""
    source = (old_vllm.site_packages / "vllm/config/model.py").read_text()
    function = next(node for node in ast.walk(ast.parse(source)) if getattr(node, "name", "") == "get_head_size")
    copy = dedent("\n".join(source.split("\n")[function.lineno - 1 : function.end_lineno]))
    above, last = copy.replace("def get_head_size", f"def {COPY}").rsplit("\n\n", 1)
    copy = f"{above}\n    '''\n    Modified by the vendor.\n    '''\n{last}"
    copy = copy.replace("// self.hf_text_config.num_attention_heads", "// head_count(self.hf_text_config)")
    write_files(tmp_path, {"vendor/__init__.py": "", "vendor/model.py": VENDOR.format(copy=copy, name=COPY)})
    world = World(tmp_path)
    world.env = dict(os.environ)
    world.cli("import", "vendor", "--out", "manifests", "--vllm", "0.11.2", "--write")
    assert "1 of 1 replacement shrink" in world.cli("shrink", "manifests", "--write").stdout
    assert COPY not in world.read("vendor/model.py") and "Modified by the vendor" in world.read(
        "manifests/0010_model.yaml"
    )
    assert "1 variant" in world.cli("rebase", "manifests", "--to", "0.14.0", "--write").stdout
    world.cli("check", "manifests", "--vllm", "0.11.2", "--vllm", "0.14.0", "--strict")

    # 0.14.0's own code runs on the dependencies of 0.11.2.
    uv_install(old_vllm.python, "--no-deps", "--target", tmp_path / "0.14.0", "vllm==0.14.0")
    case = next(
        line
        for line in (ROOT / "tests/data/head-size-cases.jsonl").read_text().splitlines()
        if "qwen2-num-heads" in line
    )
    write_files(tmp_path, {"config.json": json.dumps(json.loads(case)["config"])})
    script = """
        import sys, vllm
        from vllm.config.model import ModelConfig
        from torch_cpu_shortcuts import inspect_models_in_this_process
        inspect_models_in_this_process()
        print("RESULT", vllm.__version__, ModelConfig(model=sys.argv[1]).get_head_size())
    """
    for version, path in (("0.11.2", tmp_path), ("0.14.0", f"{tmp_path}{os.pathsep}{tmp_path / '0.14.0'}")):
        seen = old_vllm.run(script, tmp_path, PYTHONPATH=path, MLU_PATCHER_PATH=tmp_path / "manifests")
        assert seen == f"{version} 256"


def test_a_plugin_for_other_hardware_starts_and_converts_by_a_run(old_vllm, tmp_path):
    write_files(tmp_path, CHIP_PLUGIN)
    command = [old_vllm.python, "-m", "mlu_patcher", "import", "chip", "--out", "manifests", "--write", "--probe"]
    script = f"import subprocess; subprocess.run({[*map(str, command), '--stub', 'torch_chip']}, cwd={str(tmp_path)!r})"
    assert "Converted 3 sites into 3 patches; 1 left" in old_vllm.log_of(script, CHIP_IDS="1")
    assert "put(" not in (tmp_path / "chip/patches.py").read_text().partition("def apply")[2]
    script = """
        from vllm.sampling_params import SamplingParams
        from vllm.utils.math_utils import round_down
        print("RESULT", SamplingParams(n=5).n, SamplingParams.chip, round_down(7, 4))
    """
    variables = {"PYTHONPATH": tmp_path, "MLU_PATCHER_PATH": tmp_path / "manifests"}
    assert old_vllm.run(script, **variables) == "2 True 4"
