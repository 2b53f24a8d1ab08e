"""Where the cache is, and the folders in it."""

import os
import sys
from pathlib import Path

RELEASES, ARCHIVES, ANALYSES, SETS, EDITS = "releases", "archives", "analyses", "sets", "edits"
SCRATCH = "scratch"  # Source that is written out for the length of one check.
FACTS = "facts"
PARTS = (RELEASES, ARCHIVES, ANALYSES, SETS, EDITS, FACTS, SCRATCH)


def cache_folder() -> Path:
    if chosen := os.environ.get("MLU_PATCHER_CACHE_DIR"):
        return Path(chosen).expanduser()
    if sys.platform == "linux":  # vLLM runs there, and importing platformdirs would cost more than the cache saves.
        return Path(os.environ.get("XDG_CACHE_HOME", "").strip() or os.path.expanduser("~/.cache"), "mlu-patcher")
    import platformdirs

    return platformdirs.user_cache_path("mlu-patcher")
