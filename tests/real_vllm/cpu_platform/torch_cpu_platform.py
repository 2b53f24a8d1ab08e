"""For tests only: vLLM's own CPU platform, able to run from the CUDA wheel."""

import os

import torch
import torch_cpu_kernels  # noqa: F401 - registers them
from torch_cpu_shortcuts import inspect_models_in_this_process
from vllm.platforms.cpu import CpuPlatform
from vllm.platforms.interface import CpuArchEnum

if not hasattr(torch._C._cpu, "_is_amx_tile_supported"):  # vLLM 0.11.2 expects an older torch.
    torch._C._cpu._is_amx_tile_supported = lambda: False
if "ONE_DEVICE_PER_NODE" in os.environ:  # vLLM 0.11.2 finds a worker's node by dividing its rank by this.
    torch.cuda.device_count = lambda: 1


class TorchCpuPlatform(CpuPlatform):
    @classmethod
    def import_kernels(cls):
        pass

    @classmethod
    def get_cpu_architecture(cls):
        return CpuArchEnum.OTHER  # On x86, vLLM insists on triton-cpu.

    @classmethod
    def pre_register_and_update(cls, parser=None):
        super().pre_register_and_update(parser)
        if "INSPECT_IN_SUBPROCESS" not in os.environ:
            inspect_models_in_this_process()

    @classmethod
    def check_and_update_config(cls, config):
        start_method = os.environ.get("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
        super().check_and_update_config(config)
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = start_method  # vLLM's CPU platform always spawns.
        config.compilation_config.custom_ops = ["none"]  # `forward_native` everywhere.
        if hasattr(config, "kernel_config"):  # This warm-up samples in every way, and we have kernels for greedy only.
            config.kernel_config.enable_jit_warmup = False
