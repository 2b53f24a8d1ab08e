"""Keeping the caches below VLLM_CACHE_ROOT from serving what was made under other patches."""

import tempfile
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any

from mlu_patcher.runtime.log import warn_once
from mlu_patcher.runtime.process import PROCESS

from .keys import add_to, folder_in, patches_in_force, patches_with_when, plan_key


def in_folder_of_the_plan(original: Callable[[], str]) -> Callable[[], str]:
    return lambda: folder_in(original(), plan_key())


def with_patches_in_force(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def make_key(*args: Any, **kwargs: Any) -> Any:
        return add_to(original(*args, **kwargs), patches_in_force(), original)

    return make_key


def off_under_patches(original: Callable[[], bool]) -> Callable[[], bool]:
    def is_disabled() -> bool:
        if plan_key() is None:
            return original()
        warn_once("the compile cache is off, since this vLLM makes its key in a way that mlu-patcher does not know")
        return True

    return is_disabled


def always_off(original: Callable[[], bool]) -> Callable[[], bool]:
    return lambda: True


def below_the_given_folder(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def compile_graph(self: Any, *args: Any, **kwargs: Any) -> Any:
        config = self.compilation_config
        if config.cache_dir and plan_key():
            config.cache_dir = folder_in(config.cache_dir, patches_in_force())
        return original(self, *args, **kwargs)

    return compile_graph


def folder_for_model_info(original: Callable[[], Path]) -> Callable[[], Path]:
    @wraps(original)
    def get_cache_dir() -> Path:
        # Another process inspects the model, and what a `when` will say there cannot be known here.
        is_uncertain = patches_with_when() and PROCESS.installer.selection.has_unasked_predicates()
        return Path(folder_in(_folder_for_this_process().name if is_uncertain else original(), patches_in_force()))

    return get_cache_dir


@cache
def _folder_for_this_process() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="mlu-patcher-")
