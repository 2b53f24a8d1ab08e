"""vLLM at a git revision, read from the object store so that the checkout is left alone."""

import os
import re
import subprocess
from functools import cache
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import NamedTuple

from packaging.version import Version

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.versions import parse_version
from mlu_patcher.releases.pack import check_limits, deflate, package_path


class _Blob(NamedTuple):
    object_id: str
    size: int


def run_git(*arguments: str | Path, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(["git", *arguments], input=stdin, env=_environment(), capture_output=True, check=False)
    except FileNotFoundError:
        raise PatchError("this needs git, which is not on PATH") from None


def _environment() -> dict[str, str]:
    """Git tells a hook of its own repository by variables such as GIT_DIR, which would beat `-C`."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not (name.startswith("GIT_") and name in _repository_variables())
    }
    if incoming := environment.pop("GIT_QUARANTINE_PATH", None):  # What is being pushed is only there as yet.
        environment["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = os.path.abspath(incoming)
    return environment


@cache
def _repository_variables() -> set[str]:
    """But for those that carry settings, such as `safe.directory`, which git also passes on to submodules."""
    listed = subprocess.run(["git", "rev-parse", "--local-env-vars"], capture_output=True, text=True, check=False)
    return set(listed.stdout.split()) - {"GIT_CONFIG_PARAMETERS", "GIT_CONFIG_COUNT"}


def commit_of(repo: Path, revision: str) -> str:
    opened = run_git("-C", repo, "rev-parse", "--git-dir")
    if opened.returncode and b"safe.directory" in opened.stderr:  # As is usual in a CI job's container.
        raise PatchError(f"git does not read {repo}, which another user owns: add it to git's `safe.directory`")
    if opened.returncode:
        raise PatchError(f"{repo} is not a git checkout")
    found = run_git("-C", repo, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    if found.returncode:
        raise PatchError(f"there is no revision `{revision}` in {repo}")
    return found.stdout.decode().strip()


def files_at(repo: Path, commit: str) -> dict[str, bytes]:
    """The package's Python files, deflated."""
    blobs = _source_blobs(repo, commit)
    if "__init__.py" not in blobs:
        raise PatchError(f"{repo} has no `vllm` package at {commit[:12]}")
    check_limits(f"git:{commit[:12]}", [(path, blob.size) for path, blob in blobs.items()])
    request = "".join(f"{blob.object_id}\n" for blob in blobs.values())
    output = run_git("-C", repo, "cat-file", "--batch", stdin=request.encode()).stdout
    files = {}
    position = 0
    for path, blob in blobs.items():
        # Each comes as a line of heading, the content, and a newline.
        start = output.index(b"\n", position) + 1
        end = start + blob.size
        files[path] = deflate(output[start:end])
        position = end + 1
    return files


def _source_blobs(repo: Path, commit: str) -> dict[str, _Blob]:
    listing = run_git("-C", repo, "ls-tree", "-rlz", "--full-tree", commit, "vllm").stdout
    blobs = {}
    for row in listing.decode("utf-8", "replace").split("\0")[:-1]:
        details, _, name = row.partition("\t")
        mode, _, object_id, size = details.split()
        is_regular_file = mode.startswith("100")
        if is_regular_file and name.endswith(".py") and (path := package_path(name, 0)):
            if not size.isdigit():  # As in a partial clone.
                raise PatchError(f"{repo} lacks some files of {commit[:12]}: fetch them first")
            blobs[path] = _Blob(object_id, int(size))
    return blobs


def blobs_at(repo: Path, commit: str) -> dict[str, str]:
    """The object of each Python file. Unlike their sizes, these are known in a partial clone too."""
    listing = run_git("-C", repo, "ls-tree", "-rz", "--full-tree", commit, "vllm").stdout.decode("utf-8", "replace")
    rows = (row.split(maxsplit=3) for row in listing.split("\0")[:-1])
    files = ((package_path(name, 0), blob) for mode, _, blob, name in rows if mode.startswith("100"))
    return {path: blob for path, blob in files if path and path.endswith(".py")}


class BlobReader:
    """One git process that answers many requests."""

    def __init__(self, repo: Path) -> None:
        self._repo = repo
        command = ["git", "-C", str(repo), "cat-file", "--batch"]
        # In a partial clone, git would otherwise download the files one by one.
        environment = {**_environment(), "GIT_NO_LAZY_FETCH": "1"}
        self._process = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=environment)
        self.read = cache(self._read)

    def _read(self, blob: str) -> bytes:
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(f"{blob}\n".encode())
        self._process.stdin.flush()
        size = b"".join(self._process.stdout.readline().split()[2:])
        if not size.isdigit():
            raise PatchError(f"{self._repo} lacks files of the commits in between: clone it without `--filter`")
        check_limits(str(self._repo), [(blob, int(size))])
        return self._process.stdout.read(int(size) + 1)[:-1]

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


def version_tags(repo: Path) -> dict[Version, str]:
    tags = run_git("-C", repo, "tag", "--list", "--no-column", "v[0-9]*", "[0-9]*").stdout.decode(errors="replace")
    return {version: tag for tag in tags.split() if (version := parse_version(tag))}


def version_at(repo: Path, commit: str) -> str | None:
    """What vLLM's build would call this commit: past a tag, a development version of the next release."""
    described = run_git("-C", repo, "describe", "--tags", "--long", "--match", "v[0-9]*", "--match", "[0-9]*", commit)
    found = re.fullmatch(r"v?(\d+(?:\.\d+)*(?:rc\d+|\.post\d+)?)-(\d+)-(g\w+)", described.stdout.decode().strip())
    if not found:
        return None
    tag_name, commits_since, abbreviation = found.groups()
    if commits_since == "0":
        return tag_name
    tag = Version(tag_name)
    following = f"{tag.base_version}rc{tag.pre[1] + 1}" if tag.pre else f"{tag.major}.{tag.minor}.{tag.micro + 1}"
    return f"{following}.dev{commits_since}+{abbreviation}"
