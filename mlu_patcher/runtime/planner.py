"""Reading the environment and the manifests into a plan, again whenever they change."""

import os
from pathlib import Path

from mlu_patcher._paths import anchor_paths
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.discovery import discover, search_path, shipped_sets
from mlu_patcher.manifest.patch import Patch, PatchSet
from mlu_patcher.manifest.plan import Plan, live_plan, plan_warnings
from mlu_patcher.manifest.problems import ManifestError
from mlu_patcher.manifest.remembered import read_set
from mlu_patcher.manifest.settings import DISABLED, PREFIX, Settings, read_settings, running_vllm_version
from mlu_patcher.runtime.hook import set_modules
from mlu_patcher.runtime.log import logger

Sets = dict[PatchSet, list[Patch]]


class Planner:
    def __init__(self) -> None:
        self.extra_paths: list[Path] = []
        self.plan = Plan([], None)
        self.settings = Settings(frozenset(), warn_on_error=False, all_off=False)
        self.sets: Sets = {}  # Kept, so that a patch stays the same object.
        self._guarded_variables: set[str] = set()
        self._inputs: object = None
        self._digest: str | None = None

    def replan(self) -> Plan | None:
        """The new plan, or None if nothing that it depends on has changed."""
        self._export_paths()
        version = running_vllm_version()
        if self._inputs == self._current_inputs(version):
            return None
        settings = read_settings()
        sets, plan = self.preview(settings, version)
        if refused := plan.refused_for_version():
            self._refuse_version(refused[0], plan, settings)
        set_modules.register(sets)
        for warning in plan_warnings(plan, settings, [patch_set.name for patch_set in sets]):
            logger.warning("%s", warning)
        if self._inputs is None or plan.active != self.plan.active:
            _announce(plan, settings)
        self.plan, self.sets, self.settings, self._digest = plan, sets, settings, None
        self._guarded_variables = {name for patch in plan.patches for guards in patch.guards for name, _ in guards.env}
        self._inputs = self._current_inputs(version)
        return plan

    def stop(self) -> Plan:
        self.plan, self.sets, self._inputs, self._digest = Plan([], None), {}, None, None
        return self.plan

    def preview(self, settings: Settings, version: str | None) -> tuple[Sets, Plan]:
        try:
            return self._plan_for(discover(settings.disabled), settings, version)
        except PatchError:
            if not settings.all_off:  # Turning everything off must work whatever is broken.
                raise
        return self._plan_for([next(shipped_sets())], settings, version)

    def variable_names(self) -> set[str]:
        """The variables that another process needs in order to reach this plan."""
        return {*self._guarded_variables, *(name for name in os.environ if name.startswith(PREFIX))}

    def digest(self) -> str:
        from mlu_patcher.manifest.digest import digest_of

        self._digest = self._digest or digest_of(self.plan.active)
        return self._digest

    def _plan_for(self, found: list[PatchSet], settings: Settings, version: str | None) -> tuple[Sets, Plan]:
        sets: Sets = {}
        problems = []
        for patch_set in found:
            try:
                sets[patch_set] = self.sets.get(patch_set) or read_set(patch_set)
            except ManifestError as error:
                sets[patch_set] = []
                if patch_set.name not in settings.disabled:
                    problems += error.problems
        if problems:
            raise ManifestError(problems)
        return sets, live_plan([patch for patches in sets.values() for patch in patches], version, settings)

    def _export_paths(self) -> None:
        """Children find the sets that were passed to `apply` as they find any other."""
        anchor_paths()
        known = search_path()
        if missing := [path for path in self.extra_paths if path not in known]:
            os.environ["MLU_PATCHER_PATH"] = os.pathsep.join(map(str, [*known, *missing]))

    def _current_inputs(self, version: str | None) -> object:
        return version, {name: os.environ.get(name) for name in self.variable_names()}

    @staticmethod
    def _refuse_version(patch: Patch, plan: Plan, settings: Settings) -> None:
        message = f"{patch.location}: this manifest {plan.skipped[patch]}, and says `on_mismatch: error`"
        if not settings.warn_on_error:
            raise PatchError(message)
        logger.warning("%s", message)


def _announce(plan: Plan, settings: Settings) -> None:
    if settings.all_off:
        logger.info("0 patches apply, %d skipped: %s", len(plan.skipped), DISABLED)
        return
    skipped = len(plan.forecast())
    count = len(plan.patches) - skipped
    verb = "patch applies" if count == 1 else "patches apply"
    release = f" to vLLM {plan.version}" if plan.version else ""
    logger.info("%d %s%s, %d skipped", count, verb, release, skipped)
