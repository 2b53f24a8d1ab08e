"""Which machines the set is for."""

from importlib.util import find_spec


def is_mlu_or_no_accelerator() -> bool:
    """By the platform that vLLM chooses, so that every process of a service decides alike.

    Asking makes vLLM choose. So guard only those targets whose module asks too, while it is imported.
    """
    if find_spec("vllm.platforms") is None:
        return True
    from vllm.platforms import current_platform as platform

    if platform.device_type != "cpu":
        return platform.device_type in ("mlu", "")  # It is empty where vLLM has found no platform.
    # Some accelerators' plugins keep their tensors on the CPU, and differ only by their name.
    return bool(platform.device_name == "cpu" or platform.is_cpu())
