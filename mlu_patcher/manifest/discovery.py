"""Finding the patch sets, in the order in which they apply."""

import os
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.locate import find_module
from mlu_patcher.manifest.patch import MLU_FOLDERS, OWN_PACKAGE, PatchSet

ENTRY_POINT_GROUP = "mlu_patcher.patches"
SHIPPED_SETS = ("core", "mlu")
SUFFIXES = (".yaml", ".yml")


class NoManifest(PatchError):
    """A folder that was named as a set has none."""


def discover(disabled: frozenset[str] = frozenset()) -> list[PatchSet]:
    """The shipped sets, then those of entry points, then those on MLU_PATCHER_PATH.

    A set named in `disabled` may be broken: turning it off is the way out.
    """
    sets = list(shipped_sets())
    wanted: list[tuple[str, str | Path]] = [
        *sorted(_entry_points().items()),
        *((set_name(path), path) for path in search_path()),
    ]
    for name, where in wanted:
        try:
            if isinstance(where, Path):
                sets.append(set_at(where, "MLU_PATCHER_PATH"))
            else:
                sets.append(_from_package(name, where))
        except PatchError:
            if name not in disabled:
                raise
            sets.append(PatchSet(name, Path(), ()))
    return without_repeats(sets)


def shipped_sets() -> Iterator[PatchSet]:
    """The framework's own set, and the MLU set, which a wheel and a checkout keep in different places."""
    in_wheel, in_checkout = MLU_FOLDERS
    folders = (OWN_PACKAGE / "_core", in_wheel if in_wheel.is_dir() else in_checkout)
    for name, folder in zip(SHIPPED_SETS, folders, strict=True):
        yield PatchSet(name, folder, manifests_in(folder))


def search_path() -> list[Path]:
    return [Path(part) for part in os.environ.get("MLU_PATCHER_PATH", "").split(os.pathsep) if part]


def set_name(path: Path) -> str:
    """A set is named after its folder, or after its one manifest."""
    path = Path(os.path.abspath(path))
    return path.stem if path.suffix.lower() in SUFFIXES else path.name


def set_at(path: Path, named_by: str = "") -> PatchSet:
    """The set in a folder or a single manifest. `named_by` tells, in errors, where the path came from."""
    subject = f"{path} (in {named_by})" if named_by else str(path)
    real = path.expanduser().resolve()
    if not real.exists():
        raise PatchError(f"{subject} does not exist")
    if real.is_file() and not {path.suffix.lower(), real.suffix.lower()} & set(SUFFIXES):
        raise PatchError(f"{subject} is not a manifest: a manifest's name ends in .yaml or .yml")
    manifests = (real,) if real.is_file() else manifests_in(real)
    if not manifests:
        raise NoManifest(f"{subject} holds no manifest (*.yaml or *.yml)")
    return PatchSet(set_name(path), real.parent if real.is_file() else real, manifests, is_one_file=real.is_file())


def manifests_in(folder: Path) -> tuple[Path, ...]:
    """The manifests below a folder. Hidden names are left out: editors, git and Kubernetes keep second copies there."""
    found: list[Path] = []
    visited = {os.path.realpath(folder)}
    for parent, folders, files in os.walk(folder, followlinks=True, onerror=_refuse_unreadable):
        # Keyed by real path, so that a link can neither repeat a folder nor make a loop.
        shown = {os.path.realpath(os.path.join(parent, name)): name for name in folders if name[0] != "."}
        folders[:] = [name for real, name in shown.items() if real not in visited and name != "__pycache__"]
        visited.update(shown)
        found += [Path(parent, name) for name in files if name.lower().endswith(SUFFIXES) and name[0] != "."]
    return tuple(sorted(found))


def without_repeats(sets: Iterable[PatchSet]) -> list[PatchSet]:
    """A manifest that is reached twice counts once, in the first set that has it."""
    seen: set[Path] = set()
    result = []
    for patch_set in sets:
        fresh = tuple(path for path in patch_set.manifests if path not in seen)
        seen.update(fresh)
        if fresh or not patch_set.manifests:
            result.append(patch_set._replace(manifests=fresh))
    return result


def _entry_points() -> dict[str, str]:
    """`metadata.entry_points` would parse those of every distribution, at three times the cost."""
    found: dict[str, str] = {}
    for distribution in metadata.distributions():
        if ENTRY_POINT_GROUP in (distribution.read_text("entry_points.txt") or ""):
            for entry in distribution.entry_points.select(group=ENTRY_POINT_GROUP):
                found.setdefault(entry.name, entry.value)
    return found


def _from_package(name: str, package: str) -> PatchSet:
    named_by = f"the entry point `{name}` of {ENTRY_POINT_GROUP}"
    found = find_module(package)
    if found is None or not (found.is_dir() or found.name == "__init__.py"):
        raise PatchError(f"{named_by} names `{package}`, which is not an installed package")
    return set_at(found if found.is_dir() else found.parent, named_by)._replace(name=name, package=package)


def _refuse_unreadable(error: OSError) -> None:
    raise PatchError(f"cannot read the folder {error.filename}: {error.strerror}")
