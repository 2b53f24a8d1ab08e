"""Our path variables. The start-up file imports this, so it imports nothing new."""

import os


def anchor_paths() -> None:
    """Make them absolute, so that they mean the same after a chdir and in a child."""
    for name in ("MLU_PATCHER_PATH", "MLU_PATCHER_REPORT_DIR"):
        if value := os.environ.get(name):
            parts = value.split(os.pathsep) if name == "MLU_PATCHER_PATH" else [value]
            os.environ[name] = os.pathsep.join(os.path.abspath(os.path.expanduser(part)) for part in parts if part)
