def register():
    return "torch_cpu_platform.TorchCpuPlatform"
