"""Loading a project: the sets and the Python that a command names, and the discovered sets that they would run with."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from mlu_patcher.analysis.declared_sets import declared_sets
from mlu_patcher.analysis.files.discovery import files_around, files_below
from mlu_patcher.analysis.lock import read_lock
from mlu_patcher.analysis.project import Project
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.cached_sets import read_set
from mlu_patcher.manifest.decoding import read_text
from mlu_patcher.manifest.discovery import (
    SHIPPED_SETS,
    SUFFIXES,
    discover,
    manifests_in,
    set_at,
    set_name,
    without_repeats,
)
from mlu_patcher.manifest.errors import ManifestError, ManifestProblem, short_path
from mlu_patcher.manifest.patch import Patch, PatchSet
from mlu_patcher.manifest.relations import Relations
from mlu_patcher.manifest.settings import Settings, read_settings

_HAS_PATCHES = re.compile(r"""\bpatches["']?\s*:""")
_NAMES_A_TARGET = re.compile(r"""\btarget["']?[ \t]*:[ \t]*["']?\w+[.:]\w""")
_TARGETS_VLLM = re.compile(r"""\btarget["']?\s*:[\s"'>|-]*vllm[.:]\w""")


def load_project(
    paths: Sequence[Path], warn: Callable[[str], None] = lambda _: None, *, default: bool = True
) -> Project:
    """Read the sets at these paths, and the discovered sets beside them.

    With no paths, the `default` is the project's own sets where it has any, else the discovered sets.
    """
    named = _own_sets() if default and not paths else list(map(set_at, paths))
    return _project_of(without_repeats(named), read_settings(), warn, default=default)


def load_with_lock(
    paths: Sequence[Path], based_on: str | None, warn: Callable[[str], None], *, as_plugin: bool = True
) -> Project:
    """The sets at these paths, or with a baseline the whole plugin. Unless `as_plugin`, the lock gives none."""
    folders = list(paths) or [patch_set.folder for patch_set in _own_sets()]
    lock = read_lock(folders)
    if based_on is None and as_plugin and len(lock.based_on) > 1:
        raise PatchError(
            "the lock files of these paths differ in `based_on`: check each by itself, or say `--based-on`"
        )
    if based_on is None and as_plugin and lock.based_on:
        based_on = lock.based_on[0]
    project = load_project(paths, warn) if based_on is None else load_plugin(folders, based_on, warn)
    return replace(project, lock=lock)


def _own_sets() -> list[PatchSet]:
    """Beside declared sets, a `patches` folder with no manifest is taken to be for something else, such as diffs."""
    declared, folder = declared_sets(), Path("patches")
    is_a_set = folder.is_dir() and (not declared or manifests_in(folder))
    return [*declared, set_at(folder)] if is_a_set else declared


def load_plugin(paths: Sequence[Path], based_on: str, warn: Callable[[str], None] = lambda _: None) -> Project:
    """All Python at these paths, with any manifests among it. `based_on` is the default for their patches."""
    sets = without_repeats(filter(None, map(_manifests_among_code, paths)))
    project = _project_of(sets, read_settings(), warn, default=False)
    unbased = {patch: [replace(patch, based_on=based_on)] for patch in project.patches if not patch.based_on}
    code_paths = tuple(path.expanduser().resolve() for path in paths if path.suffix.lower() not in SUFFIXES)
    project = replace(project.with_patches(unbased), based_on=based_on, code_paths=code_paths)
    files = {file.path: file for path in code_paths for file in files_around(path)}.values()
    return project.with_files(files, checked=[file for file in files if project.covers(file.path)])


def with_code_at(project: Project, paths: Sequence[Path]) -> Project:
    """The project with all the Python and YAML of the packages at these paths. Those below the paths are checked."""
    # A folder tells more about the names of its files than one of them does.
    inside_out = sorted(paths, key=lambda path: any(other in path.parents for other in paths), reverse=True)
    files = {file.path: file for path in inside_out for file in files_around(path, as_on_path=True)}.values()
    folders = {path for path in [*paths, *(file.root for file in files)] if path.is_dir()}
    yaml = {path for folder in folders for path in files_below(folder, SUFFIXES)}
    checked = [file for file in files if any(map(file.path.is_relative_to, paths))]
    return replace(project.with_files(files, checked), other_yaml=tuple(sorted({*project.other_yaml, *yaml})))


def _manifests_among_code(path: Path) -> PatchSet | None:
    real = path.expanduser().resolve()
    if not real.is_dir():
        return None if real.suffix == ".py" and real.exists() else set_at(path)
    manifests = tuple(sorted(filter(_looks_like_a_manifest, files_below(real, SUFFIXES))))
    if not manifests and not any(files_below(real, (".py",))):
        raise PatchError(f"{path} holds no Python and no manifest")
    return PatchSet(set_name(path), real, manifests) if manifests else None


def _looks_like_a_manifest(path: Path) -> bool:
    """By pattern, so that a manifest with a syntax error is still reported."""
    try:
        text = read_text(path)
    except PatchError:
        return False
    return bool(_TARGETS_VLLM.search(text) or (_HAS_PATCHES.search(text) and _NAMES_A_TARGET.search(text)))


def _project_of(named: list[PatchSet], settings: Settings, warn: Callable[[str], None], *, default: bool) -> Project:
    if default and not named:
        discovered = discover(settings.disabled)
        wanted = set(_manifests_of(discovered))
    else:
        discovered = _as_if_installed([one for one in named if one.layout], _discover_or_warn(settings.disabled, warn))
        wanted = set(_manifests_of(named))
    undiscovered = without_repeats([*discovered, *named])[len(discovered) :]
    for installed, checkout in product(discovered, undiscovered):
        if _is_installed_from(installed, checkout):
            warn(f"the installed set `{installed.name}` is left out, as a copy of {short_path(checkout.folder)}")
            discovered = [other for other in discovered if other is not installed]
    sets = [*discovered, *undiscovered]
    patches = _read(sets, wanted)
    neighbours = _neighbours(sets, wanted, warn)
    ordered = _in_runtime_order([*patches, *neighbours], sets)
    Relations(ordered)  # Built for its errors, so that a command stops on them before it fetches a release.
    return Project(patches, ordered, undiscovered, _turned_off(neighbours, settings), is_discovered=not named)


def _as_if_installed(declared: list[PatchSet], discovered: list[PatchSet]) -> list[PatchSet]:
    """The project's sets take their turn among the entry points, in place of any installed copy of themselves."""
    installed = {patch_set.name: patch_set for patch_set in discovered if patch_set.package}
    entry_points = installed | {patch_set.name: patch_set for patch_set in declared}
    shipped, later = discovered[: len(SHIPPED_SETS)], discovered[len(SHIPPED_SETS) :]
    on_the_path = [patch_set for patch_set in later if not patch_set.package]
    return without_repeats([*shipped, *(entry_points[name] for name in sorted(entry_points)), *on_the_path])


def _is_installed_from(installed: PatchSet, checkout: PatchSet) -> bool:
    """Side by side, each patch would clash with its twin."""
    is_installed = bool({"site-packages", "dist-packages"}.intersection(installed.folder.parts))
    folders = {checkout.folder, *(manifest.parent for manifest in checkout.manifests)}
    return is_installed and any(_has_the_manifests_of(installed, folder) for folder in folders)


def _has_the_manifests_of(patch_set: PatchSet, folder: Path) -> bool:
    """All by name, and one by content: the others may have been edited since."""
    twins = {path: folder / path.relative_to(patch_set.folder) for path in patch_set.manifests}
    if not all(twin.is_file() for twin in twins.values()):
        return False
    return any(path.read_bytes() == twin.read_bytes() for path, twin in twins.items())


def _read(sets: list[PatchSet], wanted: set[Path]) -> list[Patch]:
    """The patches of these manifests, or the problems of them all. A whole set is read through the cache."""
    patches: list[Patch] = []
    problems: list[ManifestProblem] = []
    for patch_set in sets:
        try:
            if wanted.issuperset(patch_set.manifests):
                patches += read_set(patch_set)
            elif wanted.intersection(patch_set.manifests):
                from mlu_patcher.manifest.reader import read_sets  # Its schema is slow to build.

                patches += read_sets([patch_set], wanted.__contains__)
        except ManifestError as error:
            problems += error.problems
    if problems:
        raise ManifestError(problems)
    return patches


def _manifests_of(sets: list[PatchSet]) -> list[Path]:
    return [path for patch_set in sets for path in patch_set.manifests]


def _in_runtime_order(patches: list[Patch], sets: list[PatchSet]) -> list[Patch]:
    by_manifest: dict[Path, list[Patch]] = {}
    for patch in patches:
        by_manifest.setdefault(patch.manifest, []).append(patch)
    ordered: list[Patch] = []
    for path in _manifests_of(sets):
        ordered += by_manifest.get(path, ())
    return ordered


def _turned_off(patches: list[Patch], settings: Settings) -> frozenset[Patch]:
    return frozenset(patch for patch in patches if settings.all_off or settings.disabled & patch.names)


def _discover_or_warn(disabled: frozenset[str], warn: Callable[[str], None]) -> list[PatchSet]:
    try:
        return discover(disabled)
    except PatchError as error:
        warn(f"the discovered sets are left out, because {error}")
        return []


def _neighbours(sets: list[PatchSet], wanted: set[Path], warn: Callable[[str], None]) -> list[Patch]:
    """The patches that the command is not about. A broken set among them must not stop it."""
    patches = []
    for patch_set in sets:
        try:
            patches += _read([patch_set], set(patch_set.manifests) - wanted)
        except PatchError as error:
            warn(f"the discovered set `{patch_set.name}` is left out, because it has an {error}")
    return patches
