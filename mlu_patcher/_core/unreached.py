"""Refusing patches on code that vLLM runs, or keeps compiled, where no patch reaches it."""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

from mlu_patcher.manifest.locate import start_up_file_has_run
from mlu_patcher.manifest.patch import Patch

from .stopping import stop, users_patches

# Each names a package, a module, or something in one.
RUN_BY_PATH = (
    "vllm.distributed.device_communicators.all_reduce_utils.can_actually_p2p",
    "vllm.distributed.device_communicators.all_reduce_utils.consumer",
    "vllm.distributed.device_communicators.all_reduce_utils.producer",
    "vllm.distributed.engram_pool.proxy",
    "vllm.distributed.engram_pool.verbs",
    "vllm.distributed.kv_transfer.kv_connector.v1.moriio.moriio_heartbeat",
    "vllm.third_party.deep_gemm.utils.mlopart",
    "vllm.utils.cuda_process_checkpoint",
)
LOAD_NO_PLUGINS = (
    "vllm.distributed.eplb.policy",
    "vllm.distributed.eplb.policy_process",
    "vllm.models.qwen4_exp.amd.specialized_decode",
    "vllm.v1.engine.coordinator",
    "vllm.vllm_flash_attn.cute",
)
KEYED_ON_IMPORT = (
    "vllm.models.minimax_m3.amd.glue",
    "vllm.models.minimax_m3.amd.specialized_decode.mono",
    "vllm.third_party.fmha_sm100",
)


def refuse_unreached_patches(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def create_engine_config(*args: Any, **kwargs: Any) -> Any:
        stop(*_reasons(), advice="`ignore: [no-effect]` accepts that")
        return original(*args, **kwargs)

    return create_engine_config


def may_have_effect() -> list[Patch]:
    return [patch for patch in users_patches() if "no-effect" not in patch.ignore]


def listed(patches: list[Patch]) -> str:
    return ", ".join(dict.fromkeys(f"`{patch.full_id}`" for patch in patches))


def _reasons() -> Iterator[str]:
    if patches := _patches_on(RUN_BY_PATH):
        yield f"vLLM runs the target's file by its path in a helper process, without {listed(patches)}"
    if not start_up_file_has_run() and (patches := _patches_on(LOAD_NO_PLUGINS)):
        yield (
            f"vLLM runs the target in a helper process that loads no plugins, without {listed(patches)}: "
            "install mlu-patcher where Python runs its start-up file"
        )
    if patches := _patches_on(KEYED_ON_IMPORT):
        yield f"their own cache may serve the target's kernels as they were compiled without {listed(patches)}"


def _patches_on(names: tuple[str, ...]) -> list[Patch]:
    prefixes = tuple(f"{name}." for name in names)
    return [p for p in may_have_effect() if ".".join([p.target.module, *p.target.path, ""]).startswith(prefixes)]
