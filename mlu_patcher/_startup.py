"""vLLM's plugin entry point, and what the start-up file leaves for later."""

import os
import sys

from mlu_patcher import _Sleeper


def is_installed() -> bool:
    """Whether the start-up file has run."""
    return _Sleeper in sys.meta_path  # type: ignore[comparison-overlap]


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
