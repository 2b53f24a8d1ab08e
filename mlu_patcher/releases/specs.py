"""From a SPEC on the command line to the source of one vLLM or several."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.version import Version

from mlu_patcher.cache_entries import fingerprint
from mlu_patcher.cache_folder import ARCHIVES, cache_folder
from mlu_patcher.errors import PatchError
from mlu_patcher.files import is_public
from mlu_patcher.manifest.locate import installed_vllm
from mlu_patcher.manifest.names import Mistake
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.settings import running_vllm_version, version_override
from mlu_patcher.manifest.versions import parse_guard, parse_version, version_in_source, version_of_folder
from mlu_patcher.releases import git
from mlu_patcher.releases.pack import Contents, Pack, Progress, file_stamp, inflate, no_progress, within_limits
from mlu_patcher.releases.trees import Folder, Tree

if TYPE_CHECKING:
    from mlu_patcher.releases.fetcher import Fetcher, Found

_PINNED = re.compile(r"(.+)#[0-9a-f]{12}")
_SPEC_FORMS = "installed, latest, a release, a range, a source folder, a wheel, an sdist or git:REV"


@dataclass(frozen=True)
class ReleaseSource:
    """One vLLM. `open` is called when its turn comes, so that a range holds one release in memory at a time."""

    version: str | None
    open: Callable[[], Tree]
    origin: str = ""  # Where it is from, unless that is the index.
    commit: str | None = None
    path: Path | None = None  # Of a folder or an archive, and of an installed vLLM that is no release.

    @property
    def label(self) -> str:
        if self.version and self.origin:
            return f"{self.version} ({self.origin})"
        return self.version or self.origin

    @property
    def as_baseline(self) -> str | None:
        """What `based_on` would say. A development build cannot be fetched again by its version."""
        version = parse_version(self.version)
        if self.commit:
            return f"git:{self.commit[:12]}"
        return version.public if version and not version.is_devrelease else None


class Releases:
    """Finds the vLLMs that a user names: installed, on an index, on disk or in git."""

    def __init__(
        self,
        *,
        offline: bool = False,
        repo: Path | None = None,
        progress: Progress = no_progress,
        warn: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.offline = offline
        self.repo = repo
        self.progress = progress
        self.warn = warn
        self._selected: list[Version] = []

    def select(self, spec: str | None, patches: Sequence[Patch] = ()) -> list[ReleaseSource]:
        """With no `spec`: the installed vLLM, or else the newest that `patches` are meant for."""
        releases = self._named_by(spec, patches)
        self._selected += filter(None, (parse_version(release.version) for release in releases))
        return releases

    def _named_by(self, spec: str | None, patches: Sequence[Patch]) -> list[ReleaseSource]:
        if spec is None or spec == "installed":
            if package := installed_vllm():
                source = ReleaseSource(running_vllm_version() or None, lambda: Folder(package), "installed")
                return [
                    source if source.version and source.as_baseline == source.version else replace(source, path=package)
                ]
            return self._instead_of_installed(spec, patches)
        if spec == "latest":
            return [self._newest_for(())]
        if spec.startswith("git:"):
            return [self._from_git(spec[4:], version_override())]
        if is_range(spec):
            return self._in_range(spec)
        if version := parse_version(spec):
            return [self._from_index(version)]
        return [self._from_path(Path(spec).expanduser())]

    def one(self, spec: str | None, patches: Sequence[Patch] = ()) -> ReleaseSource:
        if spec and is_range(spec):
            raise PatchError(f"`{spec}` is a range, and this command takes one vLLM")
        return self.select(spec, patches)[0]

    def version_of(self, spec: str | None, patches: Sequence[Patch] = ()) -> str | None:
        """For a command that reads no source: a release's number is taken at its word, and no index is asked."""
        if spec and not is_range(spec) and (version := parse_version(spec)):
            return str(version)
        return self.one(spec, patches).version

    def baseline(self, based_on: str) -> ReleaseSource:
        """The vLLM that a patch's `based_on` names."""
        if based_on.startswith("git:"):
            return self._from_git(based_on[4:].strip(), None)
        version = parse_version(based_on)
        return _as_release(self._fetcher.past_release(version)) if version else self._from_path(Path(based_on))

    def in_use_today(self, spec: str) -> ReleaseSource:
        """The vLLM that `--based-on` names. MLU_PATCHER_VLLM_VERSION is about the one that is checked."""
        if not spec.strip() or is_range(spec):
            raise PatchError(f"`--based-on` takes one vLLM, such as 0.13.0, and `{spec}` is not one")
        return self.baseline(spec) if spec.startswith("git:") else self.one(spec)

    def commit_of(self, source: ReleaseSource) -> str:
        """Its commit in `--repo`. A folder or an archive may differ from the release whose number it has."""
        version, commit = parse_version(source.version), source.commit
        if self.repo and version and not commit and source.origin in ("", "installed"):
            tag = git.version_tags(self.repo).get(Version(version.public))
            commit = git.commit_of(self.repo, f"refs/tags/{tag}") if tag else None
        if commit is None:
            raise PatchError(f"vLLM {source.label} is no revision or tag of {self.repo}")
        return commit

    def before(self, source: ReleaseSource) -> Iterator[ReleaseSource]:
        """The releases before it, newest first. They come from where it did, so a folder or an archive has none."""
        version = parse_version(source.version)
        if version is None or source.path:
            return
        if self.repo and source.commit:
            tags = git.version_tags(self.repo)
            earlier = sorted(
                (one for one in tags if one < Version(version.base_version) and not one.is_prerelease), reverse=True
            )
            yield from (self._from_git(tags[one], None) for one in earlier)
        else:
            found = self._fetcher.releases(parse_guard(f"<{version.base_version}"))
            yield from (_as_release(one) for one in reversed(found) if one.version.local == version.local)

    def published(self, *, may_ask: bool) -> list[Version] | None:
        """The releases from the oldest that was selected to the newest, but for pre-releases. None if not known."""
        if not self._selected:
            return None
        oldest, newest = min(self._selected).base_version, max(self._selected).base_version
        return self._fetcher.published(parse_guard(f">={oldest},<={newest}"), may_ask=may_ask)

    def _instead_of_installed(self, spec: str | None, patches: Sequence[Patch]) -> list[ReleaseSource]:
        if override := version_override():
            return self.select(override)
        if spec == "installed":
            raise PatchError("vLLM is not installed here: name a release, such as `--vllm latest`")
        return [self._newest_for(patches)]

    @cached_property
    def _fetcher(self) -> "Fetcher":
        from mlu_patcher.releases.fetcher import Fetcher  # An installed or local vLLM needs none of it.

        return Fetcher(self.offline, self.progress, self.warn)

    def _newest_for(self, patches: Sequence[Patch]) -> ReleaseSource:
        """The newest release that some patch's guard admits, or else the newest of all."""
        if found := self._fetcher.newest([patch.version_guards for patch in patches if patch.version_guards]):
            return _as_release(found)
        raise PatchError("the cache holds no vLLM release")

    def _in_range(self, spec: str) -> list[ReleaseSource]:
        try:
            guard = parse_guard(spec)
        except Mistake as mistake:
            raise PatchError(f"{mistake}: {mistake.fix}") from None
        if not (found := self._fetcher.releases(guard)):
            where = "cache" if self.offline else "index"
            raise PatchError(f"the {where} has no vLLM release in `{spec}`")
        if self.offline:
            self.warn(f"offline, so `{spec}` covers only the cached releases")
        return list(map(_as_release, found))

    def _from_index(self, version: Version) -> ReleaseSource:
        """Its version may turn out to be a local build's, and guards must see that."""
        return _as_release(self._fetcher.release(version))

    def _from_path(self, path: Path) -> ReleaseSource:
        if not path.exists() and (pin := _PINNED.fullmatch(str(path))):
            source = self._from_path(Path(pin[1]))
            if pinned(Path(pin[1]), source.open()) != str(path):
                raise PatchError(f"the vLLM in {pin[1]} has changed since the lock file was written")
            return source
        if path.is_dir():
            return _from_folder(path)
        if not path.is_file():
            _refuse_an_address(path, "download the file and name that, or put its index in pip's or uv's settings")
            raise PatchError(f"`{path}` is no file, folder or version; a vLLM is one of: {_SPEC_FORMS}")
        key = fingerprint(str(path.resolve()), file_stamp(path))
        pack = _archived(key, lambda: _read_local_archive(path), is_shared=is_public(path))
        return ReleaseSource(version_override() or pack.version, lambda: pack, path.name, path=path)

    def _from_git(self, revision: str, version: str | None) -> ReleaseSource:
        repo = self.repo
        if repo is None:
            raise PatchError(f"`git:{revision}` needs `--repo DIR`, a checkout of vLLM")
        _refuse_an_address(repo, "clone the repository and name its folder")
        commit = git.commit_of(repo, revision)
        pack = _archived(commit, lambda: Contents(git.files_at(repo, commit), None))
        return ReleaseSource(
            version or pack.version or git.version_at(repo, commit), lambda: pack, f"git:{revision}", commit
        )


def pinned(path: Path, tree: Tree) -> str:
    """A path with a digest of the source in it, since what lies there may change."""
    files = sorted(name for name in tree.paths if name.endswith(".py"))
    contents = (tree.read(name).replace(b"\r\n", b"\n") for name in files)
    return f"{os.path.abspath(path)}#{fingerprint(*files, *contents)[:12]}"


def is_range(spec: str) -> bool:
    """Whether it names several releases, as `>=0.11`, `0.11` and `0.11.*` do."""
    return bool(re.match(r"\s*([<>=!]|~=)|v?\d+\.(\d+|[\d.]*\*)$", spec))


def package_in(path: Path) -> Path:
    """`path` is the `vllm` package, or the folder that holds it."""
    package = path / "vllm" if (path / "vllm" / "__init__.py").is_file() else path
    if not (package / "__init__.py").is_file():
        raise PatchError(f"{path} holds no `vllm` package")
    return package


def _refuse_an_address(path: Path, advice: str) -> None:
    """Without quoting it, since it may hold a password."""
    if re.match(r"(vllm *@ *)?[A-Za-z][\w+.-]+:[/\\]", str(path)) and not path.exists():
        raise PatchError(f"a URL was given in place of a path: {advice}")


def _as_release(found: "Found") -> ReleaseSource:
    return ReleaseSource(str(found.version), found.open)


def _read_local_archive(path: Path) -> Contents:
    from mlu_patcher.releases.archives import read_archive  # Slow to import, and a cached one needs none of it.

    with path.open("rb") as stream:
        return read_archive(stream, path.name)


def _from_folder(path: Path) -> ReleaseSource:
    package = package_in(path)
    version = version_override() or version_of_folder(package.resolve())
    if not parse_version(version) and (package.parent / ".git").exists():
        version = git.version_at(package.parent, "HEAD") or version
    return ReleaseSource(version, lambda: within_limits(Folder(package.resolve()), str(path)), str(path), path=path)


def _archived(key: str, read: Callable[[], Contents], *, is_shared: bool = False) -> Pack:
    """The pack of a local archive or a commit, which is read only if the cache lacks it."""
    path = Path(cache_folder(), ARCHIVES, f"{key}.pack")
    if pack := Pack.open(path, is_shared=is_shared):
        return pack
    contents = read()

    def text(name: str) -> str | None:
        if name not in contents.deflated:
            return None
        return inflate(contents.deflated[name]).decode("utf-8", "replace")

    version = contents.version or version_in_source(text)
    return Pack.create(path, contents._replace(version=version), is_shared=is_shared)
