"""What a project's `uv.lock` holds `uv sync` to."""

import re
from pathlib import Path
from urllib.parse import unquote

from packaging.version import Version

from mlu_patcher.manifest.versions import parse_version

# uv writes the file in one layout, and parsing all of it as TOML would take longer than a repeated check.
_VLLM_ENTRY = re.compile(r'\nname = "vllm"\nversion = "([^"]+)"\n(.*?)(?=\n\[|\Z)', re.DOTALL)


def locked_releases(lock: Path) -> list[str]:
    """Without their local parts. A lock for several platforms may have more than one."""
    return [release for release, _ in _entries(lock)]


def locks_another_file(lock: Path, version: Version, filename: str, digest: str | None) -> bool:
    """Whether it has this release, but another build of it. To check any other release is to look past the lock."""
    entries = [entry for release, entry in _entries(lock) if release == version.public]
    lines = [line for entry in entries for line in entry.splitlines() if filename in line]
    return bool(entries) and all(_states_another_hash(line, digest) for line in lines)


def _entries(lock: Path) -> list[tuple[str, str]]:
    try:
        found = _VLLM_ENTRY.findall(lock.read_text("utf-8", "replace"))
    except OSError:
        return []
    return [(version.public, unquote(entry)) for stated, entry in found if (version := parse_version(stated))]


def _states_another_hash(line: str, digest: str | None) -> bool:
    return digest is not None and f'"{digest.partition(":")[0]}:' in line and digest not in line
