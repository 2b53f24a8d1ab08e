"""vLLM's Rust front end takes the place of Python code, so patches on that code would never run."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from mlu_patcher.manifest.patch import Patch

from .stopping import stop, users_patches
from .unreached import listed, may_have_effect

# What the engines, the workers and their launcher run. All else counts as the front end, a new package too.
_BEHIND_THE_FRONT_END = (
    *("torch", "triton", "vllm._aiter_ops", "vllm._custom_ops", "vllm.attention", "vllm.compilation", "vllm.config"),
    *("vllm.device_allocator", "vllm.distributed", "vllm.engine.arg_utils", "vllm.envs", "vllm.forward_context"),
    *("vllm.ir", "vllm.kernels", "vllm.lora", "vllm.model_executor", "vllm.models", "vllm.platforms", "vllm.ray"),
    *("vllm.transformers_utils.model_arch_config_convertor", "vllm.triton_utils", "vllm.vllm_flash_attn"),
    *("vllm.v1.attention", "vllm.v1.core", "vllm.v1.engine.core", "vllm.v1.executor", "vllm.v1.kv_cache_interface"),
    *("vllm.v1.kv_offload", "vllm.v1.request", "vllm.v1.sample", "vllm.v1.spec_decode", "vllm.v1.structured_output"),
    "vllm.v1.worker",
)
# The classes that prepare a request's media lie beside their models.
_PREPARES_MEDIA = ("MultiModalProcessor", "ProcessingInfo", "DataParser")


def is_rust_chosen() -> bool:
    """By the time a command runs, vLLM has written its choice to the variable, whatever made it."""
    from vllm import envs

    return bool(getattr(envs, "VLLM_USE_RUST_FRONTEND", False))


def refuse_if_chosen(original: Callable[..., None]) -> Callable[..., None]:
    @wraps(original)
    def cmd(*args: Any, **kwargs: Any) -> None:
        if is_rust_chosen():
            _refuse_front_end_patches()
        original(*args, **kwargs)

    return cmd


def refuse_on_start(original: Callable[..., None]) -> Callable[..., None]:
    @wraps(original)
    def __init__(*args: Any, **kwargs: Any) -> None:
        _refuse_front_end_patches()
        original(*args, **kwargs)

    return __init__


def keep_auto_on_python(original: Callable[..., str | None]) -> Callable[..., str | None]:
    @wraps(original)
    def outside_rollout_scope(*args: Any, **kwargs: Any) -> str | None:
        sets = dict.fromkeys(patch.patch_set.name for patch in users_patches())
        return f"mlu-patcher: {', '.join(sets)}" if sets else original(*args, **kwargs)

    return outside_rollout_scope


def _refuse_front_end_patches() -> None:
    if patches := list(filter(_is_on_the_front_end, may_have_effect())):
        stop(
            f"the Rust front end would not run these patches on the Python one: {listed(patches)}",
            advice="set VLLM_USE_RUST_FRONTEND=0; `ignore: [no-effect]` accepts it for a patch that engines run too",
        )


def _is_on_the_front_end(patch: Patch) -> bool:
    is_behind = any(f"{patch.target.module}.".startswith(f"{package}.") for package in _BEHIND_THE_FRONT_END)
    return not is_behind or any(name.endswith(_PREPARES_MEDIA) for name in patch.target.path)
