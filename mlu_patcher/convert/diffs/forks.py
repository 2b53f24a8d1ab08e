"""Comparing an edited copy of vLLM with the release that it was made from."""

import filecmp
import os
from collections.abc import Iterator
from pathlib import Path

from mlu_patcher.analysis.names.resolver import Modules, module_name
from mlu_patcher.convert.diffs.file_changes import DELETED, NOT_PYTHON, FileChanges, LeftChange
from mlu_patcher.errors import PatchError
from mlu_patcher.source.releases import package_in
from mlu_patcher.source.trees import MAX_FILE_BYTES, Folder, Tree

_KERNELS = "csrc"  # Beside the package, in a checkout.


def read_fork(folder: Path, upstream: Modules) -> FileChanges:
    fork, tree, changes = Folder(package_in(folder.expanduser()).resolve()), upstream.trees["vllm"], FileChanges()
    for path in filter(_is_python, fork.paths):
        data = fork.read(path)
        if len(data) > MAX_FILE_BYTES:
            raise PatchError(f"{fork.file(path)} is larger than 16 MiB")
        if not tree.has_file(path) or data != tree.read(path):
            changes.put(path, fork.text(path), folder)
    for path in filter(_is_python, tree.paths):
        if not fork.has_file(path) and not upstream.may_be_built(module_name(path)):
            changes.left.append(LeftChange(f"vllm/{path}", DELETED))
    changes.left += _other_files(fork.root, tree)
    return changes


def _is_python(path: str) -> bool:
    return path.endswith(".py")


def _other_files(package: Path, tree: Tree) -> Iterator[LeftChange]:
    """Of a release, only the Python is at hand. Its other files can be compared if it is a folder too."""
    for name, folder in (("vllm", package), (_KERNELS, package.parent / _KERNELS)):
        files = [path for path in _files_in(folder) if path.suffix != ".py"]
        if isinstance(tree, Folder):
            other = tree.root if name == "vllm" else tree.root.parent / name
            changed = (path for path in files if not _is_same(folder / path, other / path))
            yield from (LeftChange(f"{name}/{path.as_posix()}", NOT_PYTHON) for path in changed)
        else:
            yield from _not_compared(name, files)


def _not_compared(folder: str, files: list[Path]) -> Iterator[LeftChange]:
    by_suffix: dict[str, list[Path]] = {}
    for path in files:
        by_suffix.setdefault(path.suffix, []).append(path)
    for suffix, paths in sorted(by_suffix.items()):
        more = f", like {len(paths) - 1} more `*{suffix}` there" if len(paths) > 1 else ""
        reason = f"{NOT_PYTHON}{more}; name upstream's folder with `--vllm` to see if it has changed"
        yield LeftChange(f"{folder}/{paths[0].as_posix()}", reason)


def _files_in(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if name[0] != "." and name != "__pycache__")
        yield from (Path(parent, name).relative_to(folder) for name in sorted(files) if name != "py.typed")


def _is_same(first: Path, second: Path) -> bool:
    return first.is_file() and second.is_file() and filecmp.cmp(first, second, shallow=False)
