"""Which patches apply, in which order, and why the others do not."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache

from packaging.requirements import Requirement

from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.problems import did_you_mean_id
from mlu_patcher.manifest.relations import Relations
from mlu_patcher.manifest.settings import Settings, is_on
from mlu_patcher.manifest.skips import consequent_skips
from mlu_patcher.manifest.versions import (
    admits,
    installed_version,
    parse_guard,
    parse_version,
    require_version,
)

SkipRule = Callable[[Patch], str | None]


class Plan:
    def __init__(self, patches: Sequence[Patch], version: str | None, skip_rule: SkipRule | None = None) -> None:
        """Evaluate `skip_rule` first, so that the version is only needed where it decides something."""
        self.patches = patches
        self.version = version
        self.relations = Relations(patches)
        self.skipped: dict[Patch, str] = {}
        self.wrong_version: list[Patch] = []
        for patch in patches:
            if reason := skip_rule and skip_rule(patch):
                self.skipped[patch] = reason
            elif reason := version_mismatch(patch, version):
                self.skipped[patch] = reason
                self.wrong_version.append(patch)
        self.skipped = self.skipped_given({})

    @property
    def active(self) -> list[Patch]:
        return [patch for patch in self.patches if patch not in self.skipped]

    def skipped_given(self, overriders: Mapping[Patch, Patch]) -> dict[Patch, str]:
        """Why each patch is skipped, if these earlier patches are superseded by these later ones."""
        consequences = consequent_skips(self.relations, self.skipped.__contains__, overriders)
        return self.skipped | {patch: str(skip) for patch, skip in consequences.items()}

    def sure_overrides(self) -> dict[Patch, Patch]:
        """Which patch supersedes which, as far as that is known before the targets load."""
        superseded = self.relations.superseded(self.active, lambda patch: patch.target)
        return {earlier: later for earlier, later in superseded.items() if not later.may_yield}

    def forecast(self) -> dict[Patch, str]:
        """Why each patch would be skipped, if none of the others fails."""
        return self.skipped_given(self.sure_overrides())

    def refused_for_version(self) -> list[Patch]:
        """The patches of files that say `on_mismatch: error`, where the file's guard fails."""
        return [
            patch
            for patch in self.wrong_version
            if patch.mismatch_is_error
            and patch.file_guards.vllm
            and not admits(parse_guard(patch.file_guards.vllm), require_version(self.version))
        ]

    def sets_skipped_for_version(self) -> list[str]:
        in_use = {patch.patch_set.name for patch in self.active}
        return list(dict.fromkeys(p.patch_set.name for p in self.wrong_version if p.patch_set.name not in in_use))


def live_plan(patches: Sequence[Patch], version: str | None, settings: Settings) -> Plan:
    """The plan for this process's environment."""
    unmet_requirement = cache(_unmet_requirement)

    def skip_rule(patch: Patch) -> str | None:
        if reason := settings.why_off(patch):
            return reason
        if settings.all_off and not parse_version(version):  # Turning everything off must not need a version.
            return settings.all_off
        for guards in patch.guards:
            reasons = [*map(unmet_requirement, guards.requires), *(_unmet_env(*item) for item in guards.env)]
            if reason := next(filter(None, reasons), None):
                return reason
        return "vLLM is not installed" if version is None and patch.version_guards else None

    return Plan(patches, version, skip_rule)


def plan_warnings(plan: Plan, settings: Settings, set_names: Sequence[str]) -> Iterator[str]:
    if settings.all_off:
        return
    if settings.disabled:
        known = set(set_names).union(*(patch.names for patch in plan.patches))
        for name in sorted(settings.disabled - known):
            warning = f"MLU_PATCHER_DISABLE names `{name}`, which is no set and no patch id"
            advice = did_you_mean_id(name, ["all", *known])
            yield f"{warning}; {advice}" if advice else warning
    if names := plan.sets_skipped_for_version():
        listed = ", ".join(f"`{name}`" for name in names)
        noun = "sets" if len(names) > 1 else "set"
        yield f"every patch of the {noun} {listed} is skipped on vLLM {plan.version}"


def version_mismatch(patch: Patch, version: str | None) -> str | None:
    for guards in patch.guards:
        if guards.vllm and not admits(parse_guard(guards.vllm), require_version(version)):
            return f"needs vLLM {guards.vllm}, found {version}"
    return None


def _unmet_requirement(text: str) -> str | None:
    requirement = Requirement(text)
    if requirement.marker and not requirement.marker.evaluate():
        return None
    found = installed_version(requirement.name)
    if found is None:
        return f"requires {text}, which is not installed"
    version = parse_version(found)
    if requirement.specifier and not (version and admits(requirement.specifier, version)):
        return f"requires {text}, found {found}"
    return None


def _unmet_env(name: str, wanted: bool | str) -> str | None:
    value = os.environ.get(name)
    if isinstance(wanted, str):
        return None if value == wanted else f"needs {name} to be `{wanted}`"
    return None if is_on(value) == wanted else f"needs {name} to be {'on' if wanted else 'off'}"
