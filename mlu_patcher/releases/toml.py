"""Parsing TOML on every Python that we support."""

import sys
from functools import cache
from typing import Any


@cache
def parse_toml(data: bytes) -> dict[str, Any]:
    """A pyproject.toml is looked at for several reasons, and is slow to parse."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    return tomllib.loads(data.decode("utf-8-sig"))
