"""How well a file suits this machine and its Python."""

import platform
import re
import sys
from functools import cache

from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import BuildTag, parse_wheel_filename

from mlu_patcher.source.fetch.links import Link
from mlu_patcher.source.fetch.settings.installer import Installer

_IS_LINUX = sys.platform == "linux"
_SOME_PLATFORM = "some_platform"
_SDIST, _FOREIGN_WHEEL = -1_000_000, -2_000_000  # Below the rank of any tag that fits.


def misfit(link: Link, installer: Installer) -> str | None:
    """Why the installer would not take it on this machine. It may still be the file for the machine that serves."""
    if tag_rank(link, installer)[0] == _FOREIGN_WHEEL:
        return "it is built for another platform or Python"
    if (
        link.requires_python
        and not installer.ignores_requires_python
        and _shuts_out(link.requires_python, installer.is_pip)
    ):
        return f"it needs Python {link.requires_python}"
    return None


def tag_rank(link: Link, installer: Installer) -> tuple[int, BuildTag]:
    """Higher for a wheel that is more closely made for this machine, and then for a later build."""
    return _wheel_rank(link.filename, installer.is_pip) if link.is_wheel else (_SDIST, ())


@cache
def _wheel_rank(filename: str, as_pip: bool) -> tuple[int, BuildTag]:
    try:
        _, _, build, wheel_tags = parse_wheel_filename(filename)
    except ValueError:
        return _FOREIGN_WHEEL, ()
    pythons, platforms = _preferences(as_pip)
    ranks = [_FOREIGN_WHEEL]
    for tag in wheel_tags:
        python = f"{tag.interpreter}-{tag.abi}-{'any' if tag.platform == 'any' else _SOME_PLATFORM}"
        if python in pythons and tag.platform in platforms:
            ranks.append(-pythons.index(python) * len(platforms) - platforms.index(tag.platform))
    return max(ranks), build


@cache
def _preferences(as_pip: bool) -> tuple[list[str], list[str]]:
    """The Pythons and the platforms, best first. Listing every pair of them would slow a repeated check down."""
    platforms = list(tags.platform_tags()) if _IS_LINUX else _server_platforms()
    platforms.sort(key=lambda name: name.startswith("linux_") != as_pip)  # pip puts plain `linux` first, and uv last.
    python, some = f"cp{tags.interpreter_version()}", [_SOME_PLATFORM]
    pythons = [*tags.cpython_tags(platforms=some), *tags.compatible_tags(None, python, some)]
    return list(map(str, pythons)), [*platforms, "any"]


def _server_platforms() -> list[str]:
    """vLLM serves on Linux, so a Mac or a Windows laptop chooses for x86 Linux with any glibc."""
    systems = [*(f"manylinux_2_{minor}" for minor in range(60, 4, -1)), "manylinux2014", "manylinux2010", "manylinux1"]
    return [f"{system}_x86_64" for system in [*systems, "linux"]]


@cache
def _shuts_out(requirement: str, as_pip: bool) -> bool:
    """Whether a `Requires-Python` excludes this Python."""
    if not as_pip:  # uv heeds only the lower bounds.
        bounds = re.findall(r"(>=?|[=~]=)\s*(\d+(?:\.\d+)*)", requirement)
        requirement = ",".join(f">{version}" if sign == ">" else f">={version}" for sign, version in bounds)
    try:
        return not SpecifierSet(requirement).contains(platform.python_version().rstrip("+"), prereleases=True)
    except InvalidSpecifier:  # pip passes over it too.
        return False
