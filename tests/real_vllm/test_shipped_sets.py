import json
from pathlib import Path

import pytest

from tests.support.world import ROOT, write_files

SCRIPTS = Path(__file__).with_name("scripts")
CASES = ROOT / "tests/data/head-size-cases.jsonl"
STAND_IN = {"torch_mlu-1.29.0.dist-info/METADATA": "Name: torch_mlu\nVersion: 1.29.0+torch2.9.1\n"}
CHIP = """
    import os
    from vllm.platforms.interface import Platform, PlatformEnum
    class Chip(Platform):
        kind, device_type, device_name = os.environ["CHIP"].split(" ")
        _enum = PlatformEnum[kind]
"""
FIRST_RUNNER = """
        from vllm.v1.sample.rejection_sampler import generate_uniform_probs
        cpu = torch.device("cpu")
        seeded = lambda: {1: torch.Generator().manual_seed(1), 2: torch.Generator().manual_seed(2)}
        generators = seeded()
        first, second = (generate_uniform_probs(5, [2, 0, 3], g, cpu) for g in (generators, seeded()))
        assert first.dtype == torch.float32 and 0 <= first.min() and first.max() < 1
        assert first[2:].equal(second[2:]) and not first[:2].equal(second[:2])
        assert generators[1].get_state().equal(seeded()[1].get_state())

        from vllm.v1.worker.gpu_input_batch import InputBatch
        batch = InputBatch(4, 32, 24, cpu, False, 100, [16], [16])
        slots = batch.block_table[0].slot_mapping
        assert slots.cpu.dtype == slots.gpu.dtype == torch.int32
        assert (slots.np.dtype, len(slots.np)) == (numpy.int32, 24)
        batch.req_id_to_index.update(a=0, b=1, c=2)
        batch.num_prompt_tokens[:], batch.num_computed_tokens_cpu[:] = [5, 5, 5, 5], [5, 4, 9, 0]
        assert batch.split_decodes_and_prefills() == (2, 1)

        from vllm.v1.attention.backends.mla.common import MLACommonBackend
        assert MLACommonBackend.get_supported_head_sizes() == [512, 576]
"""
SECOND_RUNNER = """
        from vllm.v1.worker.gpu.block_table import make_slot_mappings
        cpu = torch.device("cpu")
        slots = make_slot_mappings(2, 40, cpu)
        assert (slots.dtype, slots.shape, slots.stride(0) * 4 % 128) == (torch.int32, (2, 40), 0)

        from vllm.v1.worker.gpu.input_batch import InputBatch, InputBuffers
        batch = InputBatch.make_dummy(3, 6, InputBuffers(4, 24, cpu))
        batch.is_prefilling_np[:] = [False, True, False]
        assert batch.split_decodes_and_prefills() == (2, 1)

        from vllm.model_executor.layers.attention.mla_attention import MLACommonBackend
        assert MLACommonBackend.get_supported_head_sizes() == [320, 512, 576]
"""


@pytest.mark.parametrize(("column", "disabled"), [("patched", ""), ("stock", "all")])
def test_head_sizes(vllm, column, disabled):
    cases = [json.loads(line) for line in CASES.read_text().splitlines()]
    found = vllm.run(SCRIPTS / "head_sizes.py", CASES, MLU_PATCHER_DISABLE=disabled).splitlines()
    expected = [
        [*[c["head_size"][vllm.version][column]] * 2, None if disabled else c["is_embedding_task"]] for c in cases
    ]
    assert list(map(json.loads, found)) == expected


def test_the_device_patches(vllm, tmp_path):
    script = """
        import os, sys, types
        import numpy, torch
        import mlu_patcher, vllm.envs
        assert vllm.envs.MLU_VISIBLE_DEVICES is None
        os.environ["MLU_VISIBLE_DEVICES"] = "0,1"
        assert vllm.envs.MLU_VISIBLE_DEVICES == "0,1"

        import logging
        from vllm.utils import system_utils
        warnings = []
        logging.getLogger(system_utils.__name__).addFilter(lambda record: warnings.append(record.getMessage()))
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "fork"
        assert [system_utils.get_mp_context().get_start_method() for _ in range(2)] == ["spawn"] * 2
        assert len(warnings) == 1, warnings
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "fork"
        context = types.SimpleNamespace(gcs_address="here")
        sys.modules["ray"] = types.SimpleNamespace(get_runtime_context=lambda: context)
        system_utils.is_in_ray_actor = lambda: True
        system_utils._maybe_force_spawn()
        assert os.environ.pop("RAY_ADDRESS") == "here" and sys.modules.pop("ray")

        from vllm.config import ParallelConfig, SpeculativeConfig
        shared = dict(data_parallel_size=2, data_parallel_size_local=2)
        shared.update(data_parallel_master_ip="127.0.0.2", data_parallel_rpc_port=1234)
        draft = SpeculativeConfig.create_draft_parallel_config(ParallelConfig(**shared), 1)
        assert {name: getattr(draft, name) for name in shared} == shared and draft._data_parallel_master_port_list
        try:
            method = SpeculativeConfig(num_speculative_tokens=1).method
        except ValueError as error:
            method = str(error)
        assert "must be present for mtp" in method, method
        assert SpeculativeConfig(num_speculative_tokens=1, method="ngram").method == "ngram"
    """
    script += FIRST_RUNNER if vllm.version == "0.11.2" else SECOND_RUNNER
    script += """
        records = [r for r in mlu_patcher.status() if r.set == "mlu"]
        off = {r.id for r in records} - {r.id for r in records if r.state == "applied"}
        print("RESULT", sorted(name.partition(":")[2] for name in off))
    """
    ended = ["make_slot_mappings"] if vllm.version == "0.11.2" else ["BlockTable.__init__", "generate_uniform_probs"]
    assert vllm.run(script, PYTHONPATH=write_files(tmp_path, STAND_IN)) == str(ended)


def test_the_set_follows_vllms_platform_and_never_makes_it_choose_sooner(vllm, tmp_path):
    """Each forked child has another platform, or starts by importing another module, with the set off and on."""
    write_files(tmp_path, {**STAND_IN, "chip-1.dist-info/METADATA": "Name: chip\nVersion: 1\n"})
    write_files(tmp_path, {"chip-1.dist-info/entry_points.txt": "[vllm.platform_plugins]\nchip = chip:register\n"})
    write_files(tmp_path, {"chip.py": "def register(): return 'chip_platform.Chip'", "chip_platform.py": CHIP})
    found = json.loads(vllm.run(SCRIPTS / "platforms.py", PYTHONPATH=tmp_path, VLLM_PLUGINS="chip"))
    on, off = [True, "spawn", ["applied"]], [False, "fork", []]
    ours = dict.fromkeys(["OOT mlu mlu", "OOT cpu cpu", "UNSPECIFIED  "], on)
    theirs = dict.fromkeys(["CUDA cuda cuda", "OOT npu npu", "OOT cpu spyre"], off)
    assert found["platforms"] == ours | theirs
    assert len(found["chosen"]) >= 7 and found["chosen"]["vllm.envs"] == [False, False]
    assert {module: both for module, both in found["chosen"].items() if both[0] != both[1]} == {}


@pytest.mark.parametrize("vendor_first", [False, True])
def test_ours_yield_to_a_plugin_that_sets_the_same_names(old_vllm, tmp_path, vendor_first):
    vendor = """
        import importlib, mlu_patcher, vllm.envs
        def theirs(*args): ...
        vllm.envs.environment_variables["MLU_VISIBLE_DEVICES"] = theirs
        places = []
        for record in mlu_patcher.status():
            module, _, path = record.target.partition(":")
            if record.set == "mlu" and "[" not in path and record.target == record.id and ".gpu." not in module:
                owner, _, name = path.rpartition(".")
                module = importlib.import_module(module)
                places.append((getattr(module, owner) if owner else module, name))
                setattr(*places[-1], theirs)
    """
    script = """
        import os, mlu_patcher, vendor
        from vllm.plugins import load_general_plugins
        os.environ.pop("MLU_PATCHER_DISABLE")
        load_general_plugins()
        assert len(vendor.places) == 9 and all(vars(owner)[name] is vendor.theirs for owner, name in vendor.places)
        records = [r for r in mlu_patcher.status() if r.set == "mlu"]
        print("RESULT", sorted({r.state for r in records}), any(r.is_problem for r in records))
    """
    write_files(tmp_path, {**STAND_IN, "vendor.py": vendor})
    seen = old_vllm.run(script, PYTHONPATH=tmp_path, MLU_PATCHER_DISABLE="all" if vendor_first else "")
    assert seen == ("['skipped'] False" if vendor_first else "['displaced', 'skipped'] False")


def test_ray_workers_get_our_variables_and_honour_them_late(vllm, tmp_path):
    manifest = "patches: [{target: 'vllm.config.model:late', action: add, value: 1, env: {FAST: true}}]"
    write_files(tmp_path, {"late.yaml": manifest})
    driver = """
        import json, os
        from vllm.ray.ray_env import get_env_vars_to_copy
        names = get_env_vars_to_copy(destination="workers") & os.environ.keys()
        print("RESULT", json.dumps({name: os.environ[name] for name in names}))
    """
    copied = vllm.run(driver, MLU_PATCHER_PATH=tmp_path, FAST="1")
    worker = """
        import json, sys
        from vllm.config import model
        from vllm.v1.worker.worker_base import WorkerWrapperBase
        assert not hasattr(model, "late")
        worker = object.__new__(WorkerWrapperBase)
        worker.rpc_rank = 0
        worker.update_environment_variables([json.loads(sys.argv[1])])
        print("RESULT", model.late)
    """
    assert vllm.run(worker, copied) == "1"
    set_by_the_executor = """
        import json, os, sys
        from vllm.config import model
        from vllm.plugins import load_general_plugins
        os.environ.update(json.loads(sys.argv[1]))
        load_general_plugins()
        print("RESULT", model.late)
    """
    assert vllm.run(set_by_the_executor, copied, VLLM_PLUGINS="torch_cpu") == "1"


def test_the_compile_cache_key_follows_the_replacements_source(vllm, tmp_path):
    manifest = (
        "patches: [{target: 'vllm.model_executor.layers.activation:NewGELU.forward_native', replacement: '.a:f'}]"
    )
    script = """
        import os, sys, mlu_patcher
        from vllm.compilation import caching
        from vllm.config import VllmConfig
        factors = getattr(caching, "aot_compile_hash_factors", None) or caching.compilation_config_hash_factors
        for folder in sys.argv[1:]:
            os.environ["MLU_PATCHER_PATH"] = folder
            mlu_patcher.apply()
            print("RESULT", factors(VllmConfig()))
    """
    for folder, factor in (("one", 1), ("same", 1), ("other", 2)):
        write_files(tmp_path / folder, {"a.yaml": manifest, "a.py": f"def f(self, x): return x * {factor}"})
    one = vllm.run(script, tmp_path / "one", MLU_PATCHER_PATH=tmp_path / "one")
    other, same = vllm.run(
        script, tmp_path / "other", tmp_path / "same", MLU_PATCHER_PATH=tmp_path / "other"
    ).splitlines()
    assert one == same != other


def test_a_driver_passes_on_that_all_is_off_but_never_its_devices(vllm, tmp_path):
    script = """
        import os, mlu_patcher
        from vllm.ray.ray_env import get_env_vars_to_copy
        print("RESULT", "MLU_VISIBLE_DEVICES" in get_env_vars_to_copy(additional_vars={"MLU_VISIBLE_DEVICES"}))
        with mlu_patcher.disabled():
            print("RESULT", "MLU_PATCHER_DISABLE" in get_env_vars_to_copy())
            print("RESULT", [record.id for record in mlu_patcher.status() if record.state != "skipped"])
    """
    seen = vllm.run(script, PYTHONPATH=write_files(tmp_path, STAND_IN), MLU_VISIBLE_DEVICES="0,1")
    assert seen.splitlines() == ["False", "True", "['ray-variables']"]


def test_no_cache_of_vllms_answers_for_other_patches(vllm, tmp_path):
    patch = "target: 'vllm.model_executor.models.gpt2:GPT2LMHeadModel.is_attention_free', action: add, value: true"
    files = {"sure.yaml": f"patches: [{{{patch}}}]", "maybe.yaml": f"patches: [{{{patch}, when: '.ask:wanted'}}]"}
    write_files(tmp_path, {**files, "ask.py": "import os\ndef wanted(): return 'WANTED' in os.environ"})
    script = """
        import os, sys, mlu_patcher
        from vllm.model_executor.models.registry import ModelRegistry
        def inspected(): return ModelRegistry.models["GPT2LMHeadModel"].inspect_model_cls().is_attention_free
        with mlu_patcher.applied(sys.argv[1] + "/sure.yaml"):
            print("RESULT", inspected())
        print("RESULT", inspected())
        os.environ["WANTED"] = "1"
        with mlu_patcher.applied(sys.argv[1] + "/maybe.yaml"):
            print("RESULT", inspected())
    """
    assert vllm.run(script, tmp_path, VLLM_CACHE_ROOT=tmp_path / "cache").split() == ["True", "False", "True"]
    assert len(list(tmp_path.glob("cache/**/*GPT2LMHeadModel.json"))) == 2  # Nothing is kept of the run with a `when`.


def test_the_start_up_plan_and_the_head_size_repair(new_vllm, tmp_path):
    write_files(tmp_path, {"config.json": '{"qk_rope_head_dim": 64}'})
    script = """
        import sys, types, mlu_patcher
        from vllm.config import VllmConfig
        from vllm.transformers_utils.model_arch_config_convertor import ModelArchConfigConvertorBase
        from vllm.v1.worker import startup_plan
        sizes = dict(kv_lora_rank=512, qk_rope_head_dim=128, qk_nope_head_dim=128, num_attention_heads=16, num_heads=16)
        config = types.SimpleNamespace(model_type="deepseek_v3", name_or_path=sys.argv[1], **sizes)
        print("RESULT", ModelArchConfigConvertorBase(config, config).get_head_size(), config.qk_rope_head_dim)

        startup_plan.current_platform = types.SimpleNamespace(
            get_device_capability=int, get_device_name=str, get_device_total_memory=int
        )
        def key(config=VllmConfig()): return startup_plan.compute_plan_fingerprint(config, 0, 1)
        with mlu_patcher.disabled("mlu"):
            other = key()
        print("RESULT", key() == key() != other)
    """
    assert new_vllm.run(script, tmp_path).splitlines() == ["576 64", "True"]


def test_a_configs_validator_and_default_change_and_a_default_of_sampling_params_is_refused(vllm, tmp_path):
    validator = "vllm.config.load:LoadConfig._lowercase_load_format"
    files = {
        "validator.yaml": f"patches: [{{target: '{validator}', replacement: '.a:f'}}]",
        "a.py": "def f(cls, load_format): return 'dummy'",
        "struct.yaml": "patches: [{target: 'vllm.sampling_params:SamplingParams.max_tokens', value: 256}]",
        "config.yaml": "patches: [{target: 'vllm.config.load:LoadConfig.use_tqdm_on_load', value: false}]",
    }
    script = """
        import sys, mlu_patcher
        from vllm import SamplingParams
        from vllm.config import LoadConfig, VllmConfig
        enclosed = VllmConfig(load_config={"load_format": "x"}).load_config
        print("RESULT", LoadConfig(load_format="x").load_format, enclosed.load_format)
        try:
            mlu_patcher.applied(sys.argv[1] + "/struct.yaml").__enter__()
        except mlu_patcher.PatchError as error:
            print("RESULT", "msgspec" in str(error), SamplingParams(max_tokens=3).max_tokens)
        mlu_patcher.apply(sys.argv[1] + "/config.yaml")
        configs = LoadConfig(), VllmConfig(load_config={}).load_config, LoadConfig(use_tqdm_on_load=True)
        print("RESULT", *(config.use_tqdm_on_load for config in configs))
    """
    seen = vllm.run(script, write_files(tmp_path, files), MLU_PATCHER_PATH=tmp_path / "validator.yaml")
    assert seen.splitlines() == ["dummy dummy", "True 3", "False False True"]
