"""Which machines the set is for."""

import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any


def is_mlu_or_no_accelerator() -> bool:
    """By the platform that vLLM chooses, so that every process of a service decides alike."""
    platform = _platform()
    if platform is None:
        return True
    if platform.device_type != "cpu":
        return platform.device_type in ("mlu", "")  # It is empty where vLLM has found no platform.
    # Some accelerators' plugins keep their tensors on the CPU, and differ only by their name.
    return bool(platform.device_name == "cpu" or platform.is_cpu())


def _platform() -> Any:
    """Asking makes vLLM choose. So guard only those targets whose module asks too, while it is imported."""
    known = getattr(sys.modules.get("vllm.platforms"), "__dict__", {})
    if chosen := known.get("current_platform") or known.get("_current_platform"):
        return chosen
    # `import vllm` must not choose. It asks only about a patch that no longer fits, which is then reported anywhere.
    if getattr(sys.modules["vllm"].__spec__, "_initializing", False) or find_spec("vllm.platforms") is None:
        return None
    return import_module("vllm.platforms").current_platform
