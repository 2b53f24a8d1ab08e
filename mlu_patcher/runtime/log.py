"""Our log lines. They go to stderr, because vLLM's own logger writes to stdout, which may carry results."""

import logging
import os
import sys
from pathlib import Path


class _CurrentStderr(logging.Handler):
    """Writes to whatever `sys.stderr` is now, since vLLM replaces it in its workers to prefix their lines."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            sys.stderr.write(f"{record.levelname} [{_origin(record)}] {self.format(record)}\n")
        except Exception:  # As in every handler: a bad log call must not stop the code that made it.
            self.handleError(record)


def name_files_in(package: str, set_name: str, folder: Path) -> None:
    """Label the log lines of a set's modules with their file and line.

    The modules beside a manifest are in a package below ours, so their loggers end up at our handler.
    """
    _sets[package] = (set_name, folder)
    if _vllm_level == "DEBUG":
        logging.getLogger(package).setLevel(logging.DEBUG)


def _origin(record: logging.LogRecord) -> str:
    for package, (set_name, folder) in list(_sets.items()):
        if f"{record.name}.".startswith(f"{package}."):
            file = Path(record.pathname)
            shown = Path(set_name, file.relative_to(folder)) if file.is_relative_to(folder) else file
            return f"{shown.as_posix()}:{record.lineno}"
    return "mlu-patcher"


def warn_once(message: str, level: int = logging.WARNING) -> None:
    if message not in _logged:
        _logged.add(message)
        logger.log(level, "%s", message)


_logged: set[str] = set()
_sets: dict[str, tuple[str, Path]] = {}  # Each set's name and folder, by its package.
_vllm_level = os.environ.get("VLLM_LOGGING_LEVEL", "").upper()
logger = logging.getLogger("mlu_patcher")
logger.addHandler(_CurrentStderr())
logger.propagate = False
if not logger.level:
    _quiet = _vllm_level in ("WARNING", "ERROR", "CRITICAL")
    logger.setLevel(logging.WARNING if _quiet else logging.INFO)
