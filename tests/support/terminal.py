"""Running a command in a pseudo-terminal, and reading what it drew there."""

import fcntl
import os
import re
import struct
import subprocess
import sys
import termios
import unicodedata
from contextlib import suppress
from typing import NamedTuple

_CONTROL_SEQUENCE = re.compile(r"\x1b\[[?\d;]*[A-Za-z]")


class Screen(NamedTuple):
    raw: str

    @property
    def lines(self):
        """Every line that was ever drawn, also those of a progress display that were then erased."""
        return re.split(r"\r*\n|\r", _CONTROL_SEQUENCE.sub("", self.raw))

    @property
    def widest(self):
        return max(sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in line) for line in self.lines)

    @property
    def at_the_end(self):
        """The lines that stay, after the cursor has moved up and erased."""
        rows, row = {}, 0
        for token in re.findall(rf"{_CONTROL_SEQUENCE.pattern}|\n|[^\x1b\r\n]+", self.raw):
            if token in ("\n", "\x1b[1A"):
                row += 1 if token == "\n" else -1
            elif token == "\x1b[2K":
                rows[row] = ""
            elif not token.startswith("\x1b"):
                rows[row] = rows.get(row, "") + token
        return [rows[row] for row in sorted(rows) if rows[row]]

    def shows(self, text):
        """Whole, though perhaps folded over several lines."""
        return "".join(text.split()) in "".join("".join(self.lines).split())


def in_terminal(world, *arguments, columns=80, exits=0, **variables):
    """Runs `mlu-patcher` with its stdout and stderr on a terminal."""
    env = {**world.env, "TERM": "xterm", "COLUMNS": None, "PYTHONIOENCODING": "utf-8", **variables}
    env = {name: value for name, value in env.items() if value is not None}
    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 24, columns, 0, 0))
    command = [sys.executable, "-m", "mlu_patcher", *arguments]
    streams = {"stdin": subprocess.DEVNULL, "stdout": theirs, "stderr": theirs}
    drawn = b""
    with subprocess.Popen(command, env=env, cwd=world.root, **streams) as process:
        os.close(theirs)
        with suppress(OSError):  # How Linux says that the other end is closed.
            while chunk := os.read(ours, 1 << 16):
                drawn += chunk
    os.close(ours)
    assert process.returncode == exits and b"Traceback" not in drawn, drawn.decode()
    return Screen(drawn.decode())
