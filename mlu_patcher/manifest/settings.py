"""What the environment variables ask for."""

import os
from typing import NamedTuple

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.locate import installed_vllm
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.versions import installed_version, parse_version, version_of_folder

PREFIX = "MLU_PATCHER_"
DISABLED = "disabled by MLU_PATCHER_DISABLE"
TRUE_WORDS = ("1", "true", "yes", "on")
# It outlives MLU_PATCHER_DISABLE=all, because without it Ray workers would never hear of that setting.
_TELLS_RAY_WORKERS = "core/ray-variables"


class Settings(NamedTuple):
    disabled: frozenset[str]
    warn_on_error: bool
    all_off: bool
    tracks_calls: bool = False

    def turns_off(self, patch: Patch) -> bool:
        return bool(self.disabled & patch.names) or (self.all_off and patch.full_id != _TELLS_RAY_WORKERS)


def is_on(value: str | None) -> bool:
    return (value or "").strip().lower() in TRUE_WORDS


def read_settings() -> Settings:
    on_error = os.environ.get("MLU_PATCHER_ON_ERROR", "").strip().lower() or "raise"
    if on_error not in ("raise", "warn"):
        raise PatchError(f"MLU_PATCHER_ON_ERROR is `{on_error}`; it must be `raise` or `warn`")
    names = frozenset(name.strip() for name in os.environ.get("MLU_PATCHER_DISABLE", "").split(",")) - {""}
    all_off = any(name.lower() in ("all", "1") for name in names)
    return Settings(names, on_error == "warn", all_off, is_on(os.environ.get("MLU_PATCHER_TRACK_CALLS")))


def version_override() -> str | None:
    text = os.environ.get("MLU_PATCHER_VLLM_VERSION", "").strip()
    if text and not parse_version(text):
        raise PatchError(f"MLU_PATCHER_VLLM_VERSION is `{text}`, which is not a release such as 0.11.2")
    return text or None


def running_vllm_version() -> str | None:
    """None without vLLM; empty for a vLLM that does not state its version."""
    if override := version_override():
        return override
    if package := installed_vllm():
        return version_of_folder(package) or installed_version("vllm") or ""
    return installed_version("vllm")
