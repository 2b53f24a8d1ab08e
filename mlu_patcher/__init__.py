"""Declarative patches for vLLM: applied everywhere, or you are told why not."""

# Every Python process imports this file at start-up, so it imports nothing, not even `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from mlu_patcher import compat
    from mlu_patcher.errors import PatchError
    from mlu_patcher.runtime.api import applied, apply, status
else:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name == "compat":
            return import_module("mlu_patcher.compat")
        if name in __all__:
            home = "errors" if name == "PatchError" else "runtime.api"
            return getattr(import_module(f"mlu_patcher.{home}"), name)
        raise AttributeError(f"module 'mlu_patcher' has no attribute {name!r}")


__all__ = ["PatchError", "applied", "apply", "compat", "status"]
