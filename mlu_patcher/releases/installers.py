"""Asking pip or uv which wheel of vLLM it would install, and which releases it sees.

Neither is ever allowed an sdist, which it would run. What they print may hold a login or a token, so it reaches the
user only through `without_secrets`.
"""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.versions import parse_version
from mlu_patcher.releases.toml import parse_toml

VARIABLE = "MLU_PATCHER_INSTALLER"
_WHEEL_NAME = re.compile(r"(?i:vllm)-(\d[\w.!+]*)-[\w.+-]*\.whl", re.ASCII)
_IS_LINUX = sys.platform == "linux"
_THIS_PYTHON = f"3.{sys.version_info.minor}"
_SERVER_PYTHONS = ("3.12", "3.11", "3.10", "3.13")
_SERVER_CPUS = ("x86_64", "aarch64")
_LINUX = {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"}  # For markers.
_MOST_LINES_SHOWN = 8
# A faulty line of settings, which uv shows beside a bar and pip after its number, or a part of a traceback.
_QUOTED_LINE = re.compile(r"\s*\d*\s*\||\s*\[line +\d+\]|  File \"|    |Traceback")
# An address whose path has spaces, a word that may be a part of an address, or one that has a value in quotes.
_ADDRESS_OR_VALUE = re.compile(r"""\S*://(?:(?!://|: ).)*/\S*(?<!://)|\S*(?:[/\\@?%]|\w:\w|'\S+'|"\S+")\S*""")


class NoWheel(PatchError):
    """The indexes answered, and have no such wheel."""


class InstallerFailed(PatchError):
    """The installer could not tell what the indexes have, as when one is down."""


class LinuxServer(NamedTuple):
    """A machine other than this one to choose for."""

    python: str
    cpus: Sequence[str]


class Wheel(NamedTuple):
    """An installer's choice, and the question that led to it."""

    url: str  # It may hold a secret.
    digest: str | None  # Such as `sha256:0a1b...`.
    warnings: Sequence[str]
    specifier: str
    server: LinuxServer | None

    @property
    def filename(self) -> str:
        return _filename(self.url)

    @property
    def version(self) -> Version:
        return Version(self.filename.split("-")[1])


class Installer(ABC):
    """pip or uv, as a child process with the user's own settings."""

    name: str

    def choose(self, specifier: str) -> Wheel:
        """The wheel for `vllm<specifier>` on this machine, or else on a Linux server. Elsewhere, only the latter."""
        pythons = dict.fromkeys([_THIS_PYTHON, *_SERVER_PYTHONS])
        machines: list[LinuxServer | None] = [None] if _IS_LINUX else []
        machines += [server for python in pythons for server in self._servers(python)]
        refusals: list[NoWheel] = []
        for machine in machines:
            try:
                wheel = self._choose(specifier, machine)
            except NoWheel as refusal:
                refusals.append(refusal)
                continue
            if not _WHEEL_NAME.fullmatch(wheel.filename) or not _satisfies(wheel.version, specifier):
                raise PatchError(f"{self.name}'s settings answer `vllm{specifier}` with a file that is no wheel of it")
            mismatch = f"{self.name} would not install {wheel.filename} here: it is for another platform or Python"
            return wheel._replace(warnings=[*wheel.warnings, mismatch]) if refusals else wheel
        advice = "An sdist, which an installer would run, is read only if you name it by its path."
        raise NoWheel(f"{refusals[0]}\n{advice}")

    @abstractmethod
    def versions(self, bounds: str, *, prereleases: bool) -> Iterator[Version]:
        """The releases and local builds in `bounds` that have a wheel and are not yanked, newest first."""

    @abstractmethod
    def unpack(self, wheel: Wheel, folder: Path) -> None:
        """Download the wheel, with whatever login it needs, and install it alone into an empty folder."""

    @abstractmethod
    def _choose(self, specifier: str, server: LinuxServer | None) -> Wheel: ...

    def _servers(self, python: str) -> list[LinuxServer]:
        return [LinuxServer(python, _SERVER_CPUS)]

    def _failure(self, said: str) -> InstallerFailed:
        return InstallerFailed(f"{self.name} failed:\n{without_secrets(said)}")

    def _no_wheel(self, specifier: str, said: str) -> NoWheel:
        return NoWheel(f"{self.name} finds no wheel for `vllm{specifier}`:\n{without_secrets(said)}")


class _PipRun(NamedTuple):
    status: int
    errors: str
    skipped_indexes: list[str]  # pip's reason for each page that it could not read, but for those that are not there.
    report: str

    @property
    def versions_seen(self) -> list[Version] | None:
        """What pip lists when nothing matches, newest first. None if it did not get so far, or read no index."""
        listed = re.search(r"\(from versions: (.*)\)", self.errors)
        if not listed or (listed[1] == "none" and self.skipped_indexes):
            return None
        return sorted(set(filter(None, map(parse_version, listed[1].split(", ")))), reverse=True)

    @property
    def explanation(self) -> str:
        """Why it failed. That nothing matches is beside the point if no index was read."""
        is_cut_off = self.skipped_indexes and self.versions_seen is None
        return "\n".join(self.skipped_indexes if is_cut_off else [self.errors, *self.skipped_indexes])


class Pip(Installer):
    """Every question is put to `pip install`, since the other commands do not read the `[install]` settings."""

    name = "pip"
    # A space empties a list. Requirements and constraints can name an sdist or a folder, which pip would then build.
    _OVERRIDES: Mapping[str, str] = {
        **{f"PIP_{key}": " " for key in ("CONSTRAINT", "REQUIREMENT", "REQUIREMENTS_FROM_SCRIPT", "EDITABLE")},
        **{f"PIP_{key}": "0" for key in ("QUIET", "VERBOSE", "USER", "REQUIRE_HASHES", "REQUIRE_VIRTUALENV")},
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_NO_COLOR": "1",
    }

    def __init__(self, command: Sequence[str | Path], version: str) -> None:
        self._command = command
        self._has_dry_run = Version(version) >= Version("25.3")  # Before that, `--dry-run` downloads the whole wheel.

    @classmethod
    def find(cls) -> "Pip | None":
        """This environment's, or else the one on PATH. `python -m pip` would run a `pip.py` in the working folder."""
        with suppress(metadata.PackageNotFoundError):
            own = metadata.distribution("pip")
            return cls([sys.executable, str(own.locate_file("pip"))], own.version)
        for program in filter(None, map(shutil.which, ("pip", "pip3"))):
            if version := re.match(r"pip (\S+)", _run([program, "--version"], os.environ).stdout):
                return cls([program], version[1])
        return None

    @cached_property
    def index_settings(self) -> dict[str, str]:
        """The settings that name indexes, such as `global.index-url`. Those of variables start with `:env:`."""
        listed = _run([*self._command, "config", "list"], {**os.environ, **self._OVERRIDES}).stdout
        return dict(re.findall(r"(?m)^(\S+\.(?:index-url|extra-index-url|pypi-url|no-index))='(.+)'$", listed))

    def versions(self, bounds: str, *, prereleases: bool) -> Iterator[Version]:
        wanted = (version for version in self._listing if prereleases or not version.is_prerelease)
        return (version for version in wanted if _satisfies(version, bounds))

    def unpack(self, wheel: Wheel, folder: Path) -> None:
        run = self._install(wheel.specifier, wheel.server, "--no-compile", "--target", folder)
        if run.status:
            raise self._failure(run.explanation)

    @cached_property
    def _listing(self) -> list[Version]:
        run = self._install("<0", LinuxServer(_THIS_PYTHON, [*_SERVER_CPUS, platform.machine()]))
        if run.versions_seen is None:
            raise self._failure(run.explanation)
        return run.versions_seen

    def _choose(self, specifier: str, server: LinuxServer | None) -> Wheel:
        url, hashes, run = (self._dry_run if self._has_dry_run else self._refused_run)(specifier, server)
        warnings = [f"pip left out an index: {without_secrets(reason)}" for reason in run.skipped_indexes]
        if not url and "invalid wheel" in run.errors:  # Its source can be read all the same, as it is with uv.
            warnings.append(f"pip would not install the wheel that it chooses: {without_secrets(run.errors)}")
            url, hashes, run = self._refused_run(specifier, server)
        if url:
            return Wheel(url, _digest(hashes), [*warnings, *_yanked(url, run.errors)], specifier, server)
        if run.versions_seen is None and "requires a different Python" not in run.errors:
            raise self._failure(run.explanation)
        raise self._no_wheel(specifier, run.explanation)

    def _dry_run(self, specifier: str, server: LinuxServer | None) -> tuple[str | None, dict[str, str], _PipRun]:
        """The chosen file's address and hashes, from pip's report."""
        run = self._install(specifier, server, "--dry-run", "--use-feature=fast-deps", reports=True)
        chosen = json.loads(run.report)["install"] if run.report else []
        download: dict[str, Any] = next((one["download_info"] for one in chosen if _is_vllm(one["metadata"])), {})
        return download.get("url"), download.get("archive_info", {}).get("hashes", {}), run

    def _refused_run(self, specifier: str, server: LinuxServer | None) -> tuple[str | None, dict[str, str], _PipRun]:
        """As `_dry_run`. Where hashes are required, pip names the file of a loose requirement and stops at that."""
        run = self._install(f"{specifier},>=0".lstrip(","), server, "--require-hashes")
        named = re.search(r"(?m)^ +vllm\S* from ([^\s#]+)(?:#(\w+)=(\w+))?", run.errors)
        return (named[1], {named[2]: named[3]}, run) if named else (None, {}, run)

    def _install(
        self, specifier: str, server: LinuxServer | None, *options: str | Path, reports: bool = False
    ) -> _PipRun:
        with _scratch() as scratch:
            log, report = scratch / "log", scratch / "report.json"
            command = [*self._command, "install", f"vllm{specifier}", "--no-deps", "--only-binary", ":all:"]
            command += ["--target", scratch / "unused", "--log", log, *options]
            command += ["--report", report] if reports else []
            if server:
                systems = [*(f"manylinux_2_{minor}" for minor in range(45, 4, -1)), "manylinux2014", "linux"]
                command += [f"--platform={system}_{cpu}" for cpu in dict.fromkeys(server.cpus) for system in systems]
                command += ["--python-version", server.python, "--ignore-requires-python"]
            done = _run(command, {**os.environ, **self._OVERRIDES})
            skipped = re.findall(r"Could not fetch URL (\S+ (?!404 ).*) - skipping", _text_of(log))
            if asked := re.search(r"User for ([\w.:-]+): ", done.stdout):  # The prompt finds no input, and pip ends.
                skipped.append(f"https://{asked[1]} wants a login, or refuses the one that it got")
            # An error in a file of settings goes to stdout.
            errors = re.sub(r"(?m)^WARNING: (pip is using lazily|Location ).*\n", "", done.stderr) or done.stdout
            return _PipRun(done.returncode, errors, skipped, _text_of(report))


class Uv(Installer):
    """The questions are put to `uv pip compile`, which downloads a wheel only if its index states no hash."""

    name = "uv"

    def __init__(self, program: str) -> None:
        self._program = program
        set_aside = ("UV_CONSTRAINT", "UV_OVERRIDE", "UV_EXCLUDE", "UV_REQUIRE_HASHES", "RUST_LOG")
        self._variables = {name: value for name, value in os.environ.items() if name not in set_aside}

    @classmethod
    def find(cls) -> "Uv | None":
        """This environment's, or else the one on PATH."""
        program = shutil.which("uv", path=sysconfig.get_path("scripts")) or shutil.which("uv")
        return cls(program) if program else None

    def locations(self, *options: str | Path, with_variables: bool = True) -> list[str]:
        """The default index, and then the other indexes and the find-links. It needs no network."""
        variables = {key: value for key, value in self._variables.items() if with_variables or key[:3] != "UV_"}
        with _scratch() as scratch:
            output, emit = scratch / "locations.txt", ["--emit-index-url", "--emit-find-links", "--no-header"]
            done = self._pip("compile", "-", "--offline", "-o", output, *emit, *options, variables=variables)
            if done.returncode:
                raise self._failure(done.stderr)
            return [url.rstrip("/") for url in re.findall(r"(?m)^--\S+ (.+)$", _text_of(output))]

    @cached_property
    def stock_locations(self) -> list[str]:
        """What `locations` gives where there are no settings."""
        return self.locations("--no-config", with_variables=False)

    @cached_property
    def locked_index(self) -> str | None:
        """The index from which this project's lock takes vLLM, unless that is a default one.

        uv applies a pin only to the project's own requirement, and to resolve that it may build the project.
        """
        export = ["export", "--frozen", "--all-extras", "--all-groups", "--format", "pylock.toml", "--color", "never"]
        done = _run([self._program, *export], self._variables)
        if "Unable to find lockfile" in done.stderr:
            _refuse_an_unlocked_pin()
        packages = [] if done.returncode else parse_toml(done.stdout.encode()).get("packages", [])
        locked = [one for one in packages if _is_vllm(one) and "index" in one]
        for_a_server = [one for one in locked if "marker" not in one or Marker(one["marker"]).evaluate(_LINUX)]
        indexes = {str(one["index"]).rstrip("/") for one in for_a_server}
        if indexes:
            indexes -= {*self.locations()[:1], *self.stock_locations}
        if len(indexes) > 1:
            raise PatchError("this project's uv.lock takes vLLM from several indexes: name a wheel by its path")
        return next(iter(indexes), None)

    def versions(self, bounds: str, *, prereleases: bool) -> Iterator[Version]:
        """uv has no command that lists them, so it is asked for the newest of those that it has not named yet."""
        options = ["--universal", "--resolution", "highest", "--prerelease", "allow" if prereleases else "disallow"]
        with suppress(NoWheel):
            while True:
                with _scratch() as scratch:
                    self._compile(bounds, scratch / "pins.txt", *options)
                    pinned = re.findall(r"(?m)^vllm==([\w.!+]+)", _text_of(scratch / "pins.txt"))
                version = max(map(Version, pinned), default=None)
                if version is None or not _satisfies(version, bounds):
                    raise PatchError("uv's settings override which vLLM it takes, so it lists no releases")
                yield version
                bounds = f"{bounds},!={version}".lstrip(",")

    def unpack(self, wheel: Wheel, folder: Path) -> None:
        with _scratch() as scratch:
            options = ["--no-cache", "--no-compile-bytecode", *self._options_for(wheel.server)]
            done = self._pip("install", "-r", self._requirement(wheel.specifier, scratch), "--target", folder, *options)
        if done.returncode:
            raise self._failure(done.stderr)

    def _servers(self, python: str) -> list[LinuxServer]:
        return [LinuxServer(python, [cpu]) for cpu in _SERVER_CPUS]

    def _choose(self, specifier: str, server: LinuxServer | None) -> Wheel:
        with _scratch() as scratch:
            lock = scratch / "pylock.toml"
            log = self._compile(specifier, lock, "--verbose", "--no-universal", *self._options_for(server))
            packages = parse_toml(lock.read_bytes()).get("packages", [])
            wheels = [wheel for one in packages if _is_vllm(one) for wheel in one.get("wheels", [])]
            urls = {wheel.get("url") or (scratch / wheel["path"]).resolve().as_uri(): wheel for wheel in wheels}
        # The lock has every wheel that fits, and only the log tells which of them uv prefers.
        selected = re.findall(r"Selecting: vllm==\S+ \[\w+\] \((\S+)\)", log)
        for url, wheel in urls.items():
            if len(urls) == 1 or [_filename(url)] == selected[-1:]:
                return Wheel(url, _digest(wheel.get("hashes", {})), _yanked(url, log), specifier, server)
        raise PatchError(f"uv's settings lead to no wheel for `vllm{specifier}`: name the file by its path")

    def _compile(self, specifier: str, output: Path, *options: str) -> str:
        """Resolve vLLM into `output`, and return uv's log. Without `-o`, a setting could name a file of the user's."""
        done = self._pip("compile", self._requirement(specifier, output.parent), "-o", output, *options)
        if done.returncode:
            said = re.sub(r"(?m)^ *(DEBUG|WARN|INFO|TRACE) .*\n", "", done.stderr)
            raise self._no_wheel(specifier, said) if done.returncode == 1 else self._failure(said)
        return done.stderr

    def _requirement(self, specifier: str, scratch: Path) -> Path:
        """Write a file that asks for vLLM. Only a project can pin it to an index."""
        if not self.locked_index:
            (scratch / "vllm.in").write_text(f"vllm{specifier}\n", "utf-8")
            return scratch / "vllm.in"
        lines = ["[project]", "name = 'question'", "version = '0'", f"dependencies = ['vllm{specifier}']"]
        lines += ["[tool.uv]", "sources.vllm.index = 'locked'"]
        lines += [f"index = [{{ name = 'locked', url = {json.dumps(self.locked_index)}, explicit = true }}]"]
        (scratch / "pyproject.toml").write_text("\n".join(lines), "utf-8")
        return scratch / "pyproject.toml"

    def _options_for(self, server: LinuxServer | None) -> list[str]:
        if server is None:
            return []
        return ["--python-platform", f"{server.cpus[0]}-manylinux_2_40", "--python-version", server.python]

    def _pip(
        self, *arguments: str | Path, variables: Mapping[str, str] | None = None
    ) -> subprocess.CompletedProcess[str]:
        wheels_only = ["--only-binary", ":all:", "--no-binary", ":none:"]
        always = ["--no-deps", *wheels_only, "--python", sys.executable, "--color", "never"]
        return _run([self._program, "pip", *arguments, *always], self._variables if variables is None else variables)


def _refuse_an_unlocked_pin() -> None:
    """uv tells where a pin leads only from a lock. Without this, a stock wheel would be checked for a vendor's."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        with suppress(OSError, ValueError, LookupError, TypeError):
            pins = parse_toml((folder / "pyproject.toml").read_bytes())["tool"]["uv"]["sources"]["vllm"]
            if any("index" in pin for pin in (pins if isinstance(pins, list) else [pins])):
                advice = f"run `uv lock`, name a wheel by its path, or set {VARIABLE}=pip"
                raise PatchError(f"{folder / 'pyproject.toml'} pins vLLM to an index, and there is no lock: {advice}")


def installer_in_use(warn: Callable[[str], None]) -> Installer:
    """The one that the variable names, or the only one that is there, or the one that is set up with an index."""
    if named := os.environ.get(VARIABLE):
        if named not in ("pip", "uv"):
            raise PatchError(f"{VARIABLE} is `{named}`, and must be pip or uv")
        if installer := Pip.find() if named == "pip" else Uv.find():
            return installer
        raise PatchError(f"{VARIABLE} is `{named}`, which is neither in this environment nor on PATH")
    pip, uv = Pip.find(), Uv.find()
    if pip and uv:
        return _one_of_both(pip, uv, warn)
    if only := pip or uv:
        return only
    raise PatchError(
        "finding a vLLM release needs pip or uv, and neither is in this environment or on PATH: "
        "install one, or name a wheel or a folder by its path"
    )


def _one_of_both(pip: Pip, uv: Uv, warn: Callable[[str], None]) -> Installer:
    """Each is asked where it would look. Variables and the project count for more than the machine's files."""
    if uv.locked_index:
        return uv
    try:
        locations = uv.locations()
    except InstallerFailed as failure:
        if not pip.index_settings:
            raise InstallerFailed(f"{failure}\nTo use pip instead, set {VARIABLE}=pip.") from None
        warn(f"{failure}\nSo pip is asked.")
        return pip
    if locations == uv.stock_locations:
        return pip
    if not pip.index_settings:
        return uv
    if len(locations) == 1 and {url.rstrip("/") for url in pip.index_settings.values()} == {*locations}:
        return pip
    with _scratch() as no_project:
        is_set_for_the_machine = locations == uv.locations("--directory", no_project, with_variables=False)
    chosen = pip if is_set_for_the_machine or any(key.startswith(":env:") for key in pip.index_settings) else uv
    warn(f"pip and uv are set up with different indexes, and {chosen.name} is asked: set {VARIABLE} to pip or uv")
    return chosen


def without_secrets(said: str) -> str:
    """The last lines of an installer's output, with no more of any address than its host."""
    lines = [line.strip() for line in said.splitlines() if line.strip() and not _QUOTED_LINE.match(line)]
    return _ADDRESS_OR_VALUE.sub(_harmless_part, "\n".join(lines[-_MOST_LINES_SHOWN:]))


def _host_of(url: str) -> str | None:
    """The host and the port. None if they cannot be told for sure from a login, as when a password has a raw `/`."""
    plain = re.fullmatch(r"https?://(?:[^/?#@]*@)?([\w.-]+(?::\d+)?|\[[\da-f:]+\](?::\d+)?)(?:/[^@]*)?", url, re.I)
    return plain[1] if plain else None


def _harmless_part(word: re.Match[str]) -> str:
    """A URL's host, or the path of a file that exists, such as one of settings. Any other such word may be a secret."""
    bare = word[0].strip("`'\"()[]<>,.:;")
    return word[0].replace(bare, bare if os.path.isfile(bare) else _host_of(bare) or "...")


def _is_vllm(package: Mapping[str, str]) -> bool:
    return package["name"].lower() == "vllm"


def _filename(url: str) -> str:
    return unquote(urlsplit(url).path.rpartition("/")[2])


def _digest(hashes: Mapping[str, str]) -> str | None:
    for name in ("sha256", "sha512", "sha384", "sha224", "sha1", "md5"):
        if re.fullmatch("[0-9a-fA-F]+", hashes.get(name, "")):
            return f"{name}:{hashes[name].lower()}"
    return None


def _satisfies(version: Version, specifier: str) -> bool:
    return SpecifierSet(specifier).contains(version, prereleases=True)


def _yanked(url: str, said: str) -> list[str]:
    return [f"{_filename(url)} is yanked"] if re.search(r"(?im)^warning: .*\byanked\b", said) else []


def _text_of(path: Path) -> str:
    return path.read_text("utf-8", "replace") if path.exists() else ""


@contextmanager
def _scratch() -> Iterator[Path]:
    with TemporaryDirectory(prefix="mlu-patcher-") as folder:
        yield Path(folder)


def _run(command: Sequence[str | Path], variables: Mapping[str, str]) -> subprocess.CompletedProcess[str]:
    """With no input, so that it never prompts, and with unbroken lines, so that no address is split."""
    env = {**variables, "COLUMNS": "100000", "UV_NO_WRAP": "1"}
    try:
        return subprocess.run(command, env=env, input="", capture_output=True, encoding="utf-8", errors="replace")
    except OSError as error:
        raise InstallerFailed(f"{command[0]} cannot be run: {error.strerror}") from None
