"""What the `mlu` set does on each kind of platform, and whether it makes vLLM choose one."""

import json
import multiprocessing
import os
import sys
from importlib import import_module

import vllm  # noqa: F401

import mlu_patcher

KINDS = ["OOT mlu mlu", "OOT cpu cpu", "UNSPECIFIED  ", "CUDA cuda cuda", "OOT npu npu", "OOT cpu spyre"]
WITHOUT_WHEN = ("vllm.envs:", "vllm.utils")


def has_chosen():
    return getattr(sys.modules.get("vllm.platforms"), "_current_platform", None) is not None


def on_platform(kind):
    os.environ.update(CHIP=kind, VLLM_WORKER_MULTIPROC_METHOD="fork")
    from vllm.config import ModelConfig
    from vllm.utils.system_utils import _maybe_force_spawn

    _maybe_force_spawn()
    records = [one for one in mlu_patcher.status() if one.set == "mlu" and not one.target.startswith(WITHOUT_WHEN)]
    states = sorted({one.state for one in records} - {"pending", "skipped"})
    return hasattr(ModelConfig, "is_embedding_task"), os.environ["VLLM_WORKER_MULTIPROC_METHOD"], states


def chooses_by_importing(module, disabled):
    os.environ.update(CHIP="OOT cpu cpu", MLU_PATCHER_DISABLE=disabled)
    mlu_patcher.apply()
    import_module(module)
    return has_chosen()


def in_a_child(function, *arguments):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(function, arguments)


assert not has_chosen()
import transformers.configuration_utils  # noqa: E402, F401 - so that not every child has to

targets = {one.target.partition(":")[0] for one in mlu_patcher.status() if one.set == "mlu" and one.state != "skipped"}
modules = sorted(module for module in targets if "convertor" not in module)  # vLLM cannot import that one first.
stock = {module: in_a_child(chooses_by_importing, module, "mlu") for module in modules}
chosen = {module: [does, does or in_a_child(chooses_by_importing, module, "")] for module, does in stock.items()}
print("RESULT", json.dumps({"platforms": {kind: in_a_child(on_platform, kind) for kind in KINDS}, "chosen": chosen}))
