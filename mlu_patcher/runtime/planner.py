"""Reading the environment and the manifests into a plan, and refusing what fails before any target is loaded."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

from mlu_patcher._paths import anchor_paths
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.cached_sets import read_set
from mlu_patcher.manifest.discovery import discover, manifests_in, search_path, shipped_sets
from mlu_patcher.manifest.errors import ManifestError
from mlu_patcher.manifest.locate import ask_finders, file_below, find_module, top_level_roots
from mlu_patcher.manifest.names import no_module, no_package
from mlu_patcher.manifest.patch import Patch, PatchSet
from mlu_patcher.manifest.plan import PARTLY_APPLIED_HELP, Plan, live_plan, plan_warnings
from mlu_patcher.manifest.settings import DISABLED, PREFIX, Settings, read_settings, running_vllm_version
from mlu_patcher.runtime import snapshots
from mlu_patcher.runtime.hook import set_modules
from mlu_patcher.runtime.hook.set_modules import PINNED
from mlu_patcher.runtime.log import logger
from mlu_patcher.runtime.objects.modules import LIBRARIES, OUR_PACKAGE
from mlu_patcher.runtime.refusal import PatchRefusal
from mlu_patcher.runtime.snapshots import Snapshot, combined_digest, digest_of_patch

_MOST_READINGS = 5


class ReadSet(NamedTuple):
    """One version of a set: its patches and its files."""

    patches: list[Patch]
    snapshot: Snapshot


Sets = dict[PatchSet, ReadSet]


class _Changed(Exception):
    """A set has changed while it was read."""


class ProcessPlanner:
    """Holds this process's plan and its digest, and plans again when the variables change."""

    def __init__(self) -> None:
        self.extra_paths: list[Path] = []
        self.plan = Plan([], None)
        self.settings = Settings(frozenset(), warn_on_error=False, all_off=False)
        self.sets: Sets = {}  # Kept, so that a patch stays the same object, and its set the same version.
        self._digests: dict[Patch, str] = {}
        self._packages: dict[str, Snapshot] = {}  # Those that patches take code from.
        self._guarded_variables: set[str] = set()
        self._inputs: object = None
        self._digest = combined_digest([])

    def replan(self) -> Plan | None:
        """The new plan, or None if nothing that it depends on has changed."""
        self._export_paths()
        version = running_vllm_version()
        if self._inputs == self._current_inputs(version):
            return None
        settings = read_settings()
        sets, plan = self.preview(settings, version)
        _require_whole(plan, settings)
        has_changed = self._inputs is None or plan.active != self.plan.active
        self._adopt(plan, sets)
        set_modules.register(sets)
        for warning in plan_warnings(plan, settings, [patch_set.name for patch_set in sets]):
            logger.warning("%s", warning)
        if has_changed:
            _announce(plan, settings, self._digest)
        self.settings = settings
        self._guarded_variables = {name for patch in plan.patches for guards in patch.guards for name, _ in guards.env}
        self._inputs = self._current_inputs(version)
        return plan

    def stop(self) -> Plan:
        self._adopt(Plan([], None), {})
        self._inputs = None
        return self.plan

    def preview(self, settings: Settings, version: str | None) -> tuple[Sets, Plan]:
        try:
            return self._plan_for(self._read_all(settings), settings, version)
        except PatchError:
            if not settings.all_off:  # Turning everything off must work whatever is broken.
                raise
        return self._plan_for(self._read([next(shipped_sets())], settings), settings, version)

    def variable_names(self) -> set[str]:
        """The variables that another process needs in order to reach this plan."""
        return {*self._guarded_variables, *(name for name in os.environ if name.startswith(PREFIX))}

    def digest(self) -> str:
        self._find_late_packages()
        return self._digest

    @property
    def digests(self) -> dict[Patch, str]:
        """The digest of each active patch."""
        self._find_late_packages()
        return self._digests

    def _find_late_packages(self) -> None:
        """Read the replacements' packages that the program has put on Python's path since it imported vLLM."""
        if found := [name for name, known in self._packages.items() if not known.root and top_level_roots(name)]:
            self._packages = {name: known for name, known in self._packages.items() if name not in found}
            self._adopt(self.plan, self.sets)

    def _adopt(self, plan: Plan, sets: Sets) -> None:
        needed = {patch: _packages_of(patch) for patch in plan.active}
        names = {name for of_patch in needed.values() for name in of_patch}
        self._packages = {name: self._packages.get(name) or snapshots.of_package(name) for name in names}
        self.plan, self.sets = plan, sets
        PINNED.pin((one.snapshot for one in sets.values()), self._packages)
        self._digests = {
            patch: digest_of_patch(patch, [sets[patch.patch_set].snapshot, *map(self._packages.__getitem__, own)])
            for patch, own in needed.items()
        }
        self._digest = combined_digest([(own, sorted(patch.ignore)) for patch, own in self._digests.items()])

    @staticmethod
    def _plan_for(sets: Sets, settings: Settings, version: str | None) -> tuple[Sets, Plan]:
        return sets, live_plan([patch for one in sets.values() for patch in one.patches], version, settings)

    def _read_all(self, settings: Settings) -> Sets:
        for _ in range(_MOST_READINGS):
            try:
                return self._read(discover(settings.disabled), settings)
            except _Changed as error:
                path = str(error)
        raise PatchError(f"{path} keeps changing while its set is read: keep logs and the like out of a set's folder")

    def _read(self, found: list[PatchSet], settings: Settings) -> Sets:
        known = {
            (patch_set.name, patch_set.folder): patch_set for patch_set in self.sets if self.sets[patch_set].patches
        }
        manifests = {str(path) for patch_set in found for path in patch_set.manifests}
        sets: Sets = {}
        problems = []
        for patch_set in found:
            if earlier := known.get((patch_set.name, patch_set.folder)):
                sets[earlier] = self.sets[earlier]
                continue
            try:
                sets[patch_set] = _read_one_version(patch_set, manifests)
            except ManifestError as error:
                sets[patch_set] = ReadSet([], Snapshot("", "", ()))
                if patch_set.name not in settings.disabled:
                    problems += error.problems
        if problems:
            raise ManifestError(problems)
        return sets

    def _export_paths(self) -> None:
        """Put the sets that were passed to `apply` in MLU_PATCHER_PATH, where children find them."""
        anchor_paths()
        known = search_path()
        if missing := [path for path in self.extra_paths if path not in known]:
            os.environ["MLU_PATCHER_PATH"] = os.pathsep.join(map(str, [*known, *missing]))

    def _current_inputs(self, version: str | None) -> object:
        return version, {name: os.environ.get(name) for name in self.variable_names()}


def _read_one_version(patch_set: PatchSet, discovered: set[str]) -> ReadSet:
    stamps = {str(path): snapshots.stamp_of(path) for path in patch_set.manifests}
    patches = read_set(patch_set)
    snapshot = snapshots.of_set(patch_set, patches) if patches else Snapshot("", "", ())
    changed = [path for path, stamp in stamps.items() if snapshots.stamp_of(path) != stamp]
    changed += filter(snapshot.has_changed, snapshot.files)
    if patches and not patch_set.is_one_file:
        changed += [path for path in map(str, manifests_in(patch_set.folder)) if path not in discovered]
    if changed:
        raise _Changed(changed[0])
    return ReadSet(patches, snapshot)


def _packages_of(patch: Patch) -> list[str]:
    """Those that its code is in, or may import from, beyond its set's folder."""
    modules = [patch.patch_set.package or "", *(reference.module for reference in patch.references)]
    others = {"", "__main__", "vllm", OUR_PACKAGE, patch.target.package}
    return sorted({module.partition(".")[0] for module in modules} - others - LIBRARIES)


def _require_whole(plan: Plan, settings: Settings) -> None:
    """Raise for a file that would rather not run at all than run without its patches, or with only some."""
    for patch in plan.refused_for_version()[:1]:
        message = f"{patch.location}: this manifest {plan.skipped[patch]}, and says `on_mismatch: error`"
        if not settings.warn_on_error:
            raise PatchError(message)
        logger.warning("%s", message)
    # Under `warn`, `enforce_all_or_none` takes the rest of the file out.
    for partial in () if settings.warn_on_error else plan.partly_applied(plan.skipped.__contains__):
        message = partial.describe(plan.skipped.get)
        raise PatchError(f"{partial.left_out[0].location}: partly-applied: {message}\n  help: {PARTLY_APPLIED_HELP}")


def _announce(plan: Plan, settings: Settings, digest: str) -> None:
    if settings.all_off:
        logger.info("0 patches apply, %d skipped: %s", len(plan.skipped), DISABLED)
        return
    skipped = plan.forecast()
    counts = Counter(patch.patch_set.name for patch in plan.patches if patch not in skipped)
    verb = "patch applies" if counts.total() == 1 else "patches apply"
    release = f" to vLLM {plan.version}" if plan.version else ""
    sets = ", ".join(f"{name} ({count})" for name, count in counts.items()) or "none"
    logger.info("%d %s%s, %d skipped; sets: %s; digest %s", counts.total(), verb, release, len(skipped), sets, digest)


# What can be refused before any target is loaded


def certain_conflicts(plan: Plan) -> Iterator[PatchRefusal]:
    certain = [patch for patch in plan.active if not patch.may_yield and not patch.needs]
    overridable = {earlier for patch in plan.active for earlier in plan.relations.overrides.get(patch, ())}
    for conflict in plan.relations.conflicts(certain, lambda patch: patch.target):
        # A wrap that would spread a patch does no harm in a process that never imports the target.
        if conflict.over == "scope" or "conflict" in conflict.later.ignore:
            continue
        if overridable.isdisjoint([conflict.earlier, conflict.later]):
            yield PatchRefusal(conflict.later, "conflict", f"{conflict.message}; {conflict.help}")


def patches_without_module(patches: list[Patch], may_be_supplied: Callable[[str], bool]) -> Iterator[tuple[Patch, str]]:
    """The patches whose module does not exist, each with a message. No hook would ever fire for them."""
    roots = cache(top_level_roots)
    exists = cache(lambda module: _module_exists(module, roots(module.partition(".")[0])))
    for patch in patches:
        name = patch.target.module
        if not (patch.target.is_module and patch.action.creates_target):
            if not exists(name) and not may_be_supplied(name):
                yield patch, no_module(patch.target)
        elif (holder := _plain_module_above(name, roots(patch.target.package))) and not may_be_supplied(f"{holder}._"):
            yield patch, no_package(holder, name)


def patches_run_by_path(patches: list[Patch]) -> Iterator[PatchRefusal]:
    """A refusal for each patch whose module is the running script.

    Python gives no hook for a script, so these would stay pending while their module's code runs.
    """
    main = vars(sys.modules["__main__"]) if "__main__" in sys.modules else {}
    if main.get("__spec__") is not None or not main.get("__file__"):
        return
    script = Path(main["__file__"]).resolve()
    for patch in patches:
        name = patch.target.module
        if name.rpartition(".")[2] == script.stem and (file := find_module(name)) and file.resolve() == script:
            yield PatchRefusal(
                patch, None, f"its module is run by its path, where no patch reaches: use `python -m {name}`"
            )


def _plain_module_above(module: str, roots: list[Path]) -> str | None:
    parts = module.split(".")
    for root, depth in product(roots, range(2, len(parts))):
        file = file_below(root, parts[1:depth])
        if file and file.is_file() and file.name != "__init__.py":
            return ".".join(parts[:depth])
    return None


def _module_exists(module: str, roots: list[Path]) -> bool:
    parts = module.split(".")
    if module in sys.modules or any(file_below(root, parts[1:]) for root in roots):
        return True
    parent = sys.modules.get(".".join(parts[:-1]))
    path = getattr(parent, "__path__", None) or [str(root.joinpath(*parts[1:-1])) for root in roots]
    with suppress(KeyError):  # The finder asks for a namespace package's parent, which may not be imported.
        return ask_finders(module, path if parts[1:] else None) is not None
    return True
