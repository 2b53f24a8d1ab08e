"""For tests only: vLLM's own CPU platform, able to run from the CUDA wheel."""

import torch
import torch_cpu_kernels  # noqa: F401 - registers them
from vllm.platforms.cpu import CpuPlatform
from vllm.platforms.interface import CpuArchEnum

if not hasattr(torch._C._cpu, "_is_amx_tile_supported"):  # vLLM 0.11.2 expects an older torch.
    torch._C._cpu._is_amx_tile_supported = lambda: False


class TorchCpuPlatform(CpuPlatform):
    @classmethod
    def import_kernels(cls):
        pass

    @classmethod
    def get_cpu_architecture(cls):
        return CpuArchEnum.OTHER  # On x86, vLLM insists on triton-cpu.

    @classmethod
    def check_and_update_config(cls, config):
        super().check_and_update_config(config)
        config.compilation_config.custom_ops = ["none"]  # `forward_native` everywhere.
        if hasattr(config, "kernel_config"):  # This warm-up samples in every way, and we have kernels for greedy only.
            config.kernel_config.enable_jit_warmup = False
