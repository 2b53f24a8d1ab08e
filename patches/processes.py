"""How worker processes start, and which devices they see."""

import os
from collections.abc import Callable
from functools import wraps

_START_METHOD = "VLLM_WORKER_MULTIPROC_METHOD"


def visible_devices() -> str | None:
    return os.environ.get("MLU_VISIBLE_DEVICES")


def always_spawn(original: Callable[[], None]) -> Callable[[], None]:
    # Not at the top: `visible_devices` is loaded with vllm.envs, which vllm.logger imports.
    from vllm.logger import init_logger

    logger = init_logger(original.__module__)

    @wraps(original)
    def force_spawn() -> None:
        # First, because vLLM skips its handling of Ray actors once the method is spawn.
        original()
        if os.environ.get(_START_METHOD) != "spawn":
            logger.warning("MLU workers cannot be forked: setting %s to 'spawn'.", _START_METHOD)
            os.environ[_START_METHOD] = "spawn"

    return force_spawn
