"""Carrying the driver's patch settings to Ray workers."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from mlu_patcher.runtime.api import follow_environment
from mlu_patcher.runtime.process import PROCESS

# As vLLM does for CUDA_VISIBLE_DEVICES: the driver's devices are not the worker's.
_EACH_WORKERS_OWN = {"MLU_VISIBLE_DEVICES"}


def copy_our_variables(original: Callable[..., set[str]]) -> Callable[..., set[str]]:
    @wraps(original)
    def get_env_vars_to_copy(
        exclude_vars: set[str] | None = None,
        additional_vars: set[str] | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> set[str]:
        names = PROCESS.planner.variable_names().union(additional_vars or ())
        return original(_EACH_WORKERS_OWN.union(exclude_vars or ()), names, *args, **kwargs)

    return get_env_vars_to_copy


def follow_variables_first(original: Callable[..., None]) -> Callable[..., None]:
    @wraps(original)
    def load_general_plugins(*args: Any, **kwargs: Any) -> None:
        follow_environment()
        original(*args, **kwargs)

    return load_general_plugins


def follow_new_variables(original: Callable[..., None]) -> Callable[..., None]:
    @wraps(original)
    def update_environment_variables(*args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        follow_environment()

    return update_environment_variables
