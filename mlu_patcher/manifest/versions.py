"""Version guards, and which version a copy of vLLM has."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from importlib import metadata
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.names import Mistake

_ASSIGNED = re.compile(r"""^__version__(?:: str)? *=(?: *version *=)? *["']([^"']+)["']""", re.MULTILINE)


@lru_cache(maxsize=1024)
def parse_guard(text: str) -> SpecifierSet:
    """A `vllm` guard as a specifier. A bare `0.11` means that whole series, and `0.11.2` that release."""
    spelled = text.strip()
    if re.fullmatch(r"v?\d+(\.\d+)?", spelled):
        spelled += ".*"
    if re.match(r"v?\d", spelled):
        spelled = "==" + spelled.removeprefix("v")
    try:
        return SpecifierSet(spelled)
    except InvalidSpecifier:
        fix = 'write a release, or a range such as ">=0.11,<0.14"'
        raise Mistake(f"`{text}` is not a version specifier", fix) from None


@lru_cache(maxsize=4096)
def admits(guard: SpecifierSet, version: Version) -> bool:
    """Compare release numbers, unless the guard itself names something finer."""
    version = _tag_of_checkout(version) or version
    if all(re.fullmatch(r"v?[\d.!*]+", clause.version) for clause in guard):
        version = Version(version.base_version)
    return guard.contains(version, prereleases=True)


def end_before(guard: SpecifierSet, version: Version) -> Version | None:
    """The guard's upper bound, if this release and all later ones are past it."""
    reached = Version((_tag_of_checkout(version) or version).base_version)
    bounds = (clause for clause in guard if clause.operator in ("<", "<=", "==", "===", "~="))
    failed = (clause.version for clause in bounds if not admits(SpecifierSet(str(clause)), version))
    edges = filter(None, (parse_version(text.removesuffix(".*")) for text in failed))
    return min((edge for edge in edges if Version(edge.base_version) <= reached), default=None)


def probes_around(edges: Iterable[Version]) -> list[Version]:
    """A version from each stretch in which guards that name these versions give one answer."""
    probes = [Version("0")]
    for edge in edges:
        *series, last = edge.release
        next_series = Version(".".join(map(str, [*series, last + 1])))
        probes += [edge, Version(f"{edge.base_version}.0.0.1"), next_series]
    return probes


def earliest_code_of(version: Version) -> Version | None:
    """For a build past a tag, the oldest release that its code may be like. None for a release, whose code is known.

    vLLM tags releases on branches, so such a build may also have the code of any later release.
    """
    if not version.is_devrelease or _tag_of_checkout(version):
        return None
    return _tag_before(version) or Version(f"{version.major}.{max(version.minor - 1, 0)}")


def _tag_of_checkout(version: Version) -> Version | None:
    """A checkout of v0.11.2 with a modified file calls itself 0.11.3.dev0+g…: no commit past that tag."""
    return _tag_before(version) if version.dev == 0 and version.local else None


def _tag_before(version: Version) -> Version | None:
    """A build names itself after the last tag, with one added to the tag's last number."""
    *series, last = version.release
    if version.post:
        return Version(f"{version.base_version}.post{version.post - 1}")
    if version.pre:
        kind, number = version.pre
        return Version(f"{version.base_version}{kind}{number - 1}") if number else None
    return Version(".".join(map(str, [*series, last - 1]))) if last else None


def parse_version(text: str | None) -> Version | None:
    """None for a source build that does not know its version."""
    try:
        version = Version(text or "")
    except InvalidVersion:
        return None
    return None if version.is_devrelease and version.release == (0, 1) else version


def require_version(text: str | None) -> Version:
    """The version for a guard to test, or an error that says how to supply one."""
    if version := parse_version(text):
        return version
    found = f"it calls itself `{text}`" if text else "none was found"
    raise PatchError(
        f"a guard needs vLLM's version, but {found}. Set MLU_PATCHER_VLLM_VERSION to the release that it is closest to."
    )


def version_in_source(read: Callable[[str], str | None]) -> str | None:
    """The version that the package's own files state. `read` takes a file name in the package."""
    for name in ("_version.py", "version.py", "__init__.py"):
        if assigned := _ASSIGNED.search(read(name) or ""):
            return assigned[1]
    return None


def version_of_folder(package: Path) -> str | None:
    """The version of this very copy: metadata elsewhere on the path may belong to another."""

    def read(name: str) -> str | None:
        return (package / name).read_text("utf-8", "replace") if (package / name).is_file() else None

    beside = next(iter(metadata.distributions(name="vllm", path=[str(package.parent)])), None)
    if beside and not (package / "_version.py").is_file():
        return str(beside.version)
    if stated := version_in_source(read):
        return stated
    return beside.version if beside else None


def installed_version(distribution: str) -> str | None:
    try:
        return str(metadata.version(distribution))
    except metadata.PackageNotFoundError:
        return None
