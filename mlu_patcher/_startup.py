"""The two ways in: the start-up file and vLLM's plugin entry point. Keep it tiny: every process runs it."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec


class Sleeper:
    """An import finder that does nothing until someone looks for vLLM."""

    @staticmethod
    def find_spec(name: str, path: "list[str] | None" = None, target: object = None) -> "ModuleSpec | None":
        if name != "vllm":
            return None
        from mlu_patcher.runtime.finder import wake

        return wake(name, path)


def is_installed() -> bool:
    return Sleeper in sys.meta_path  # type: ignore[comparison-overlap]


def install() -> None:
    if not is_installed():
        sys.meta_path.insert(0, Sleeper)  # type: ignore[arg-type]
        anchor_paths()


def anchor_paths() -> None:
    """Make our path variables absolute, so that they mean the same after a chdir and in a child."""
    for name in ("MLU_PATCHER_PATH", "MLU_PATCHER_REPORT_DIR"):
        if value := os.environ.get(name):
            parts = value.split(os.pathsep) if name == "MLU_PATCHER_PATH" else [value]
            os.environ[name] = os.pathsep.join(os.path.abspath(os.path.expanduser(p)) for p in parts if p)


def load_as_plugin() -> None:
    # Imported here because vLLM swallows errors from loading a plugin, but not from calling it.
    from mlu_patcher.runtime.api import follow_environment

    follow_environment()
