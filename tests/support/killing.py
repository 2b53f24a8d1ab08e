"""Runs a job in a process that dies, with no cleaning up, at its Nth change to the disk.

Run as a script, it forks for each N in turn, and leaves the wrecks in FOLDER/once/N and FOLDER/twice/N.
"""

import os
import sys
from itertools import count
from pathlib import Path

from mlu_patcher.writing.changes import Changes
from mlu_patcher.writing.journal import undo_interrupted

KILLED = 137
# Path's own methods, since on Python 3.10 they do not look those of `os` up.
_CHANGES_TO_THE_DISK = {os: ("open", "fsync"), Path: ("replace", "unlink", "mkdir", "rmdir", "chmod")}


def set_up(folder):
    (folder / "plug").mkdir(parents=True)
    (folder / "plug/a.py").write_bytes(b"a = 1\r\n")
    (folder / "plug/gone.py").write_text("gone = 1\n")
    (folder / "plug/gone.py").chmod(0o750)
    (folder / "plug/a.yaml").write_text("a: 1\n")
    (folder / "real.py").write_text("real = 1\n")
    (folder / "plug/link.py").symlink_to("../real.py")
    return folder


def job(folder):
    """It adds to what it finds, so on half-written files it would give another result."""
    undo_interrupted([folder / "plug"])
    changes = Changes()
    for name in ("a.py", "a.yaml", "link.py"):
        changes.put(folder / "plug" / name, changes.read(folder / "plug" / name) + "# more\n")
    changes.create(folder / "out/deep", "moved", changes.read(folder / "plug/gone.py"))
    changes.remove(folder / "plug/gone.py")
    changes.write()


def dies_at(number, folder):
    """Whether the job made that many changes."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, KILLED)
        return status == KILLED
    calls = count()

    def deadly(real):
        return lambda *arguments, **options: os._exit(KILLED) if next(calls) == number else real(*arguments, **options)

    for owner, names in _CHANGES_TO_THE_DISK.items():
        for name in names:
            setattr(owner, name, deadly(getattr(owner, name)))
    job(folder)
    os._exit(0)


if __name__ == "__main__":
    root = Path(sys.argv[1])
    changes_made = next(number for number in count() if not dies_at(number, set_up(root / "once" / str(number))))
    (root / "once" / str(changes_made)).rename(root / "whole")
    for number in range(changes_made):
        # With all written, the second run has the most to undo before it is killed too.
        twice = set_up(root / "twice" / str(number))
        assert dies_at(changes_made - 1, twice) and dies_at(number, twice)
