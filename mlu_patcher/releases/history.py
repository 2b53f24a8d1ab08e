"""vLLM's package at each commit between two revisions, read from git's object store as it is asked for."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from mlu_patcher.cache_entries import fingerprint
from mlu_patcher.errors import PatchError
from mlu_patcher.releases import git
from mlu_patcher.releases.pack import package_path
from mlu_patcher.releases.trees import Tree

_BEFORE = -1  # The position of the first commit's parent.
# Each of these overrules a setting of the user's that would change what git prints.
_PLAIN_LOG = ("--no-show-signature", "--no-renames", "--no-abbrev", "--no-color", "--no-relative", "--encoding=UTF-8")


class Commit(NamedTuple):
    hash: str
    subject: str


class History:
    """The commits that `new` has and `old` lacks, oldest first. A merge counts as one, against its first parent."""

    def __init__(self, repo: Path, old: str, new: str) -> None:
        if git.run_git("-C", repo, "merge-base", old, new).returncode:
            raise PatchError(f"{repo} lacks the commits between the two: if it is shallow, run `git fetch --unshallow`")
        self.repo = repo
        self.commits: list[Commit] = []
        self._versions: dict[str, dict[int, str | None]] = defaultdict(dict)  # Each file's blobs, by position.
        self._read_log(old, new)
        self._positions = {path: sorted(versions) for path, versions in self._versions.items()}
        self._blobs = git.BlobReader(repo)

    def close(self) -> None:
        self._blobs.close()

    def tree_before(self) -> "CommitTree":
        return CommitTree(self, _BEFORE)

    def next_change(self, tree: "CommitTree") -> "CommitTree | None":
        """The first later commit that changes something which has been asked of this tree."""
        in_folders = (path for folder in tree.folders_asked for path in self._changed if path.startswith(folder))
        later = []
        for path in {*tree.files_asked, *in_folders}:
            positions = self._positions.get(path, [])
            later += positions[bisect_right(positions, tree.position) :][:1]
        return CommitTree(self, min(later)) if later else None

    def blob_at(self, path: str, position: int) -> str | None:
        positions = self._positions.get(path, [])
        index = bisect_right(positions, position) - 1
        return self._versions[path][positions[index]] if index >= 0 else None

    def paths_at(self, position: int, prefix: str = "") -> Iterator[str]:
        for path in self._paths[bisect_left(self._paths, prefix) :]:
            if not path.startswith(prefix):
                break
            if self.blob_at(path, position):
                yield path

    def read(self, blob: str) -> bytes:
        return self._blobs.read(blob)

    @cached_property
    def _paths(self) -> list[str]:
        return sorted(self._versions)

    @cached_property
    def _changed(self) -> list[str]:
        return [path for path, positions in self._positions.items() if positions[-1] != _BEFORE]

    def _read_log(self, old: str, new: str) -> None:
        options = ("--first-parent", "-m", "--reverse", "--raw", "-z", "--format=%H %s", *_PLAIN_LOG)
        log = git.run_git("-C", self.repo, "log", *options, new, f"^{old}", "--", ":/vllm")
        if log.returncode:
            raise PatchError(
                f"git cannot list the commits in {self.repo}: {log.stderr.decode(errors='replace').strip()}"
            )
        self._add_records(log.stdout.decode("utf-8", "replace").split("\0")[:-1])
        for path, blob in git.blobs_at(self.repo, f"{self.commits[0].hash}^").items() if self.commits else ():
            self._versions[path][_BEFORE] = blob

    def _add_records(self, records: Iterable[str]) -> None:
        """A commit's heading is followed by two records for each file: its modes and blobs, and its name."""
        waiting = iter(records)
        for record in waiting:
            if not record.lstrip("\n").startswith(":"):
                commit, _, subject = record.lstrip("\n").partition(" ")
                self.commits.append(Commit(commit, subject))
            elif (path := package_path(next(waiting), 0)) and path.endswith(".py"):
                _, mode, _, blob, _ = record.split()
                self._versions[path][len(self.commits) - 1] = blob if mode.startswith("100") else None


class CommitTree(Tree):
    """It notes what it is asked, so that the commits which change none of that can be passed over."""

    def __init__(self, history: History, position: int) -> None:
        self._history, self.position = history, position
        self.files_asked: set[str] = set()
        self.folders_asked: set[str] = set()

    @property
    def paths(self) -> Collection[str]:
        self.folders_asked.add("")
        return list(self._history.paths_at(self.position))

    @property
    def identity(self) -> str:
        return fingerprint(*map(self.content_key, self.paths), *self.paths)

    def content_key(self, path: str) -> str:
        self.files_asked.add(path)
        return self._history.blob_at(path, self.position) or ""

    def read(self, path: str) -> bytes:
        blob = self.content_key(path)
        return self._history.read(blob) if blob else b""

    def has_file(self, path: str) -> bool:
        return bool(self.content_key(path))

    def has_folder(self, path: str) -> bool:
        self.folders_asked.add(f"{path}/")
        return any(self._history.paths_at(self.position, f"{path}/" if path else ""))

    def has_binary(self, stem: str) -> bool:
        return False
