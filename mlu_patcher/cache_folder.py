"""Where the cache is, and the folders in it. On Linux this imports nothing that Python has not loaded by itself."""

import os
import sys

RELEASES, ARCHIVES, ANALYSES, SETS, EDITS, FACTS = "releases", "archives", "analyses", "sets", "edits", "facts"
SCRATCH_PREFIX = "mlu-patcher-scratch-"  # Of a folder with source that is written out for the length of one check.
ENTRY_MARK = b"mlu-patcher cache entry\n"  # An entry starts with it, and so tells `cache clear` that it is ours.


def cache_folder() -> str:
    if chosen := os.environ.get("MLU_PATCHER_CACHE_DIR"):
        return os.path.expanduser(chosen)
    if sys.platform == "linux":  # vLLM runs there, and importing platformdirs would cost more than the cache saves.
        parent = os.environ.get("XDG_CACHE_HOME", "").strip() or os.path.expanduser("~/.cache")
        return os.path.join(parent, "mlu-patcher")
    import platformdirs

    return platformdirs.user_cache_dir("mlu-patcher")
