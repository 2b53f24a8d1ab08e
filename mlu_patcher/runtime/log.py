"""Our log lines. They go to stderr, because vLLM's own logger writes to stdout, which may carry results."""

import logging
import os
import sys


class _CurrentStderr(logging.Handler):
    """vLLM replaces `sys.stderr` in its workers to prefix their lines."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            sys.stderr.write(f"{record.levelname} [mlu-patcher] {record.getMessage()}\n")
        except (OSError, ValueError, AttributeError):
            self.handleError(record)


def warn_once(message: str, level: int = logging.WARNING) -> None:
    if message not in _said:
        _said.add(message)
        logger.log(level, "%s", message)


_said: set[str] = set()
logger = logging.getLogger("mlu_patcher")
logger.addHandler(_CurrentStderr())
logger.propagate = False
if not logger.level:
    _quiet = os.environ.get("VLLM_LOGGING_LEVEL", "").upper() in ("WARNING", "ERROR", "CRITICAL")
    logger.setLevel(logging.WARNING if _quiet else logging.INFO)
