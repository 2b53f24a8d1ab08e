"""The kinds of value that pip's and uv's settings share."""

import os
import re
import sys
from collections.abc import Iterable
from datetime import datetime, timedelta, timezone
from pathlib import Path

from mlu_patcher.errors import PatchError

_VLLM_REQUIREMENT = re.compile(r"\s*vllm(?![\w.-])", re.IGNORECASE)
_CHOOSING_OPTION = re.compile(r"\s*(-[ifrc]|--(index|extra|no-index|find|no-bin|only|pre|all|requirement|constraint))")
_SECONDS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}
_DURATION_PART = re.compile(
    r"(\d+) *(w(?:eeks?|ks?)?|d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)(?![a-su-z])[ ,]*"
)


def first_variable(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


def is_true(value: object) -> bool:
    return str(value).lower() in ("1", "true", "t", "yes", "y", "on")


def number(value: str | None, setting: str) -> float | None:
    """None if it is not set. One below zero counts as zero."""
    if value is None:
        return None
    if not re.fullmatch(r"\s*[-+]?(\d{1,9}\.?\d*|\.\d+|\d(\.\d*)?[eE][-+]?\d)\s*", value):
        raise PatchError(f"{setting} is not a number: `{value}`")
    return max(float(value), 0)


def is_vllm(requirement: str) -> bool:
    """Whether a package's name, or a requirement, is about vLLM."""
    return bool(_VLLM_REQUIREMENT.match(requirement))


def may_concern_vllm(requirement_files: Iterable[str]) -> bool:
    """Whether any of them names vLLM, has an option that steers the choice, or is not here to be read."""
    for file in requirement_files:
        try:
            lines = Path(file).expanduser().read_text("utf-8-sig").splitlines()
        except (OSError, ValueError):
            return True
        if any(is_vllm(line) or _CHOOSING_OPTION.match(line) for line in lines):
            return True
    return False


def is_this_python(request: str) -> bool:
    """Whether a version, an interpreter or an environment's folder is the one that runs mlu-patcher."""
    if version := re.fullmatch(r"(?:c?python@?)?(3)\.?(\d+)?(\.\d+)?", request):
        return version[2] is None or int(version[2]) == sys.version_info.minor
    return os.path.realpath(request) in map(os.path.realpath, (sys.executable, sys.prefix))


def moment(text: str) -> datetime:
    """An ISO 8601 time, which is local if it states no zone. Raises ValueError."""
    # Python 3.10 knows no `Z`, and only some lengths of fraction.
    text = re.sub(r"\.(\d+)", lambda fraction: "." + fraction[1].ljust(6, "0")[:6], text.upper())
    return datetime.fromisoformat(text.replace("Z", "+00:00")).astimezone()


def cutoff(text: str, setting: str, *, includes_the_day: bool) -> datetime:
    """The time that a timestamp, a date, or an age such as `P7D` or `2 weeks`, stands for."""
    try:
        if (age := _duration(text)) is not None:
            return datetime.now(timezone.utc) - age
        if includes_the_day and re.fullmatch(r"\d{4}-\d\d-\d\d", text):
            return moment(text) + timedelta(days=1)
        return moment(text)
    except (ValueError, OverflowError):
        raise PatchError(f"{setting} is no date, time or duration: `{text}`") from None


def _duration(text: str) -> timedelta | None:
    text = text.lower().strip().removesuffix(" ago").lstrip("+-")
    parts = _DURATION_PART.findall(text)
    if not parts or _DURATION_PART.sub("", text) not in ("", "p", "pt"):
        return None
    return timedelta(seconds=sum(int(count) * _SECONDS[unit[0]] for count, unit in parts))
