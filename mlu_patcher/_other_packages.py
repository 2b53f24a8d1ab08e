"""Which packages other than vLLM may have patches, for a process that has not imported vLLM and may never.

It pays for this at its first import of an installed package. So this imports nothing new, and only skims the
manifests for their targets. A name too many costs time alone: the runtime starts, and reads them properly.
"""

import os
import sys

_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_GROUP = b"[mlu_patcher.patches]"
_SEPARATORS = bytes.maketrans(b":\"'>|+-.,[]{}", b" " * 13)
# The runtime cannot start in the middle of an import that it needs itself.
_OUR_DEPENDENCIES = {
    *("annotated_types", "packaging", "platformdirs", "pydantic", "pydantic_core"),
    *("typing_extensions", "typing_inspection", "yaml"),
}
_entry_points: dict[str, list[str]] = {}  # The packages that hold sets, by a folder on Python's path.
_known: dict[tuple[str, ...], set[str]] = {}


def waits_for_vllm(package: str) -> bool:
    """Whether patches on this package can go in only once vLLM is imported."""
    return package in sys.stdlib_module_names or package in _OUR_DEPENDENCIES or package.startswith("_")


def may_have_patches(package: str) -> bool:
    if waits_for_vllm(package):
        return False
    inputs = (os.environ.get("MLU_PATCHER_PATH", ""), *(folder for folder in sys.path if isinstance(folder, str)))
    found = _known.get(inputs)
    if found is None:
        _known.clear()
        found = _known[inputs] = set()  # At once, since the import hooks that it asks may import.
        sets = [*inputs[0].split(os.pathsep), *(path for folder in inputs[1:] for path in _installed_sets(folder))]
        visited: set[str] = set()
        for path in filter(None, sets):
            _add_targets_below(os.path.expanduser(path), found, visited)
    return package in found


def _installed_sets(folder: str) -> list[str]:
    if folder == _STANDARD_LIBRARY or folder.endswith("lib-dynload"):
        return []
    if folder not in _entry_points:
        infos = (name for name in _names_in(folder or ".") if name.endswith("-info"))
        texts = (_read(f"{folder or '.'}/{name}/entry_points.txt") for name in infos)
        groups = (text.partition(_GROUP)[2].partition(b"\n[")[0] for text in texts if _GROUP in text)
        lines = (line.partition(b"=")[2].strip() for group in groups for line in group.splitlines())
        _entry_points[folder] = [line.decode(errors="replace") for line in lines if line]
    return [path for package in _entry_points[folder] for path in _folders_of(package)]


def _folders_of(package: str) -> list[str]:
    top, *rest = package.split(".")
    others = (finder for finder in sys.meta_path if not hasattr(finder, "mlu_patcher_role"))
    spec = next(filter(None, (finder.find_spec(top, None) for finder in others if hasattr(finder, "find_spec"))), None)
    return [os.path.join(root, *rest) for root in (spec and spec.submodule_search_locations) or ()]


def _add_targets_below(path: str, found: set[str], visited: set[str]) -> None:
    if not os.path.isdir(path):
        found.update(_targeted_packages(_read(path).replace(b"\0", b"")))  # That makes UTF-16 readable.
        return
    if os.path.islink(path):
        if (real := os.path.realpath(path)) in visited:
            return
        visited.add(real)
    for name in _names_in(path):
        if name[0] != "." and name != "__pycache__" and not name.endswith(".py"):
            inside = f"{path}/{name}"
            if name.lower().endswith((".yaml", ".yml")) or os.path.isdir(inside):
                _add_targets_below(inside, found, visited)


def _targeted_packages(manifest: bytes) -> list[str]:
    found, position = [], 0
    while position := manifest.find(b"target", position) + 1:
        rest = manifest[position + 5 : position + 2000].lstrip(b"\"' \t")
        if not rest.startswith(b":") or rest.startswith((b": vllm.", b': "vllm.')):
            continue
        code = b" ".join(line.partition(b"#")[0] for line in rest.splitlines())
        words = (word for word in code.translate(_SEPARATORS).split() if word[0] not in b"&!0123456789")
        found.append(next(words, b""))
        if found[-1].startswith(b"*"):  # An alias, whose text may be anywhere.
            found = manifest.translate(_SEPARATORS).split()
            break
    return [word.decode(errors="replace") for word in found]


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except (OSError, ValueError):
        return []


def _read(path: str) -> bytes:
    """What cannot be read is reported when vLLM is imported."""
    if not os.access(path, os.R_OK):  # Most distributions have no entry points, and an exception is slow.
        return b""
    try:
        descriptor = os.open(path, os.O_RDONLY)  # Quicker than `open`, and there are many.
        try:
            return b"".join(iter(lambda: os.read(descriptor, 1 << 16), b""))
        finally:
            os.close(descriptor)
    except OSError:
        return b""
