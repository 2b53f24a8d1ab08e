"""Declarative patches for vLLM: applied everywhere, or you are told why not."""

# Every Python process runs this file at start-up, so it loads nothing new, not even `typing`.
import os as _os
import sys as _sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mlu_patcher import compat
    from mlu_patcher.errors import PatchError
    from mlu_patcher.runtime.api import applied, apply, disabled, status
else:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name == "compat":
            return import_module("mlu_patcher.compat")
        if name in __all__:
            module = "errors" if name == "PatchError" else "runtime.api"
            return getattr(import_module(f"mlu_patcher.{module}"), name)
        raise AttributeError(f"module 'mlu_patcher' has no attribute {name!r}")


__all__ = ["PatchError", "applied", "apply", "compat", "disabled", "status"]


class _StartupFinder:
    """An import finder that does nothing until someone looks for vLLM, or for another package that has patches."""

    mlu_patcher_role = "waits for vLLM"

    @staticmethod
    def find_spec(name: str, path: "list[str] | None" = None, target: object = None) -> object:
        if name != "vllm" and (path is not None or not _may_have_patches(name)):
            return None
        from mlu_patcher.runtime.process import PROCESS

        PROCESS.start_with(name)
        return PROCESS.watcher.find_spec(name, path)


def _may_have_patches(package: str) -> bool:
    # Python itself looks for these three, as it starts and in `copy`.
    if package in _sys.stdlib_module_names or package in ("sitecustomize", "usercustomize", "org") or package[0] == "_":
        return False
    process = getattr(_sys.modules.get("mlu_patcher.runtime.process"), "PROCESS", None)
    # Once it has started, its own hook knows the patched packages.
    if package == __name__ or getattr(process, "has_seen_first_import", False):
        return False
    try:
        from mlu_patcher._other_packages import may_have_patches
    except ImportError:  # This is the installer, which has just removed us.
        return False
    return may_have_patches(package)


def _install() -> None:
    """Called by the start-up file."""
    if _StartupFinder not in _sys.meta_path:  # type: ignore[comparison-overlap]
        _sys.meta_path.insert(0, _StartupFinder)  # type: ignore[arg-type]
        if "MLU_PATCHER_PATH" in _os.environ or "MLU_PATCHER_REPORT_DIR" in _os.environ:
            from mlu_patcher._paths import anchor_paths

            anchor_paths()
