"""Which devices a worker process sees."""

import os


def visible_devices() -> str | None:
    return os.environ.get("MLU_VISIBLE_DEVICES")
