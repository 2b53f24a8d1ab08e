"""What did not merge, between the markers that `git merge-file` writes."""

import io
import re
import tempfile
from collections import deque
from pathlib import Path

from mlu_patcher.errors import PatchError
from mlu_patcher.source.fetch.git import run_git


def conflicts(base: str, ours: str, theirs: str) -> str:
    """The parts that do not merge, between git's markers."""
    return "".join(re.findall(r"^<{7} .*?^>{7} [^\n]*\n", _merge_file(base, ours, theirs)[0], re.DOTALL | re.MULTILINE))


def with_markers(base: str, ours: str, theirs: str) -> str:
    """As git would write it. What git would merge, though it is not safe to, is one conflict with all its changes."""
    text, conflicted = _merge_file(base, ours, theirs)
    if conflicted or text == ours:
        return text
    mine, merged = (deque(io.StringIO(one)) for one in (ours, text))
    before = after = ""
    while mine and merged and mine[0] == merged[0]:
        before += mine.popleft()
        merged.popleft()
    while mine and merged and mine[-1] == merged[-1]:
        after = mine.pop() + after
        merged.pop()
    return "".join([before, "<<<<<<< yours\n", *mine, "=======\n", *merged, ">>>>>>> upstream\n", after])


def _merge_file(base: str, ours: str, theirs: str) -> tuple[str, int]:
    """The merged text, and the number of conflicts in it."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("yours", "base", "upstream")]
        for file, text in zip(files, (ours, base, theirs), strict=True):
            file.write_bytes(text.encode())
        merged = run_git("-C", folder, "merge-file", "--stdout", *(file.name for file in files))
    if merged.returncode not in range(128):
        raise PatchError(f"git merge-file failed: {merged.stderr.decode(errors='replace').strip()}")
    return merged.stdout.decode(), merged.returncode
