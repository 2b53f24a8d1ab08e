"""A fork server keeps the variables and the modules that it started with, and gives them to every child."""

import os
import sys
from contextlib import suppress

_retired: list[int] = []


def retire() -> None:
    """Have `multiprocessing` start a new one for the next child. The old one ends with its last child."""
    for pid in list(_retired):
        with suppress(ChildProcessError):
            if os.waitpid(pid, os.WNOHANG) == (0, 0):
                continue
        _retired.remove(pid)
    server = getattr(sys.modules.get("multiprocessing.forkserver"), "_forkserver", None)
    if server is None or server._forkserver_pid is None:
        return
    with server._lock:  # Its own `_stop` would wait for those children.
        _retired.append(server._forkserver_pid)
        os.close(server._forkserver_alive_fd)
        server._forkserver_pid = server._forkserver_alive_fd = server._forkserver_address = None
