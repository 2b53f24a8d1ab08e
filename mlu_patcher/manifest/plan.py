"""Which patches apply, in which order, and why the others do not."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from packaging.requirements import Requirement

from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.relations import Relations
from mlu_patcher.manifest.settings import DISABLED, Settings
from mlu_patcher.manifest.versions import (
    admits,
    installed_version,
    parse_guard,
    parse_version,
    require_version,
)

TRUE_WORDS = ("1", "true", "yes", "on")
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
        self.skip_dependents(self.skipped)

    @property
    def active(self) -> list[Patch]:
        return [patch for patch in self.patches if patch not in self.skipped]

    def skip_dependents(self, skipped: dict[Patch, str]) -> None:
        for patch, need in self.relations.unmet_needs(skipped.__contains__):
            skipped[patch] = f"needs `{need}`, which is skipped"

    def sure_overrides(self) -> dict[Patch, Patch]:
        """Which patch supersedes which, as far as that is known before the targets load."""
        superseded = self.relations.superseded(self.active, lambda patch: patch.target)
        return {earlier: later for earlier, later in superseded.items() if not later.may_yield}

    def forecast(self) -> dict[Patch, str]:
        """Why each patch would be skipped, if none of the others fails."""
        skipped = self.skipped | {old: f"overridden by `{new.full_id}`" for old, new in self.sure_overrides().items()}
        self.skip_dependents(skipped)
        return skipped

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
        if settings.all_off or settings.disabled & patch.names:
            return settings.all_off or DISABLED
        for guards in patch.guards:
            reasons = [*map(unmet_requirement, guards.requires), *(_unmet_env(*item) for item in guards.env)]
            if reason := next(filter(None, reasons), None):
                return reason
        return "vLLM is not installed" if version is None and patch.version_guards else None

    return Plan(patches, version, skip_rule)


def plan_warnings(plan: Plan, settings: Settings, set_names: Sequence[str]) -> Iterator[str]:
    if settings.disabled and not settings.all_off:
        known = set(set_names).union(*(patch.names for patch in plan.patches))
        for name in sorted(settings.disabled - known):
            yield f"MLU_PATCHER_DISABLE names `{name}`, which is no set and no patch id"
    if names := plan.sets_skipped_for_version():
        listed = ", ".join(f"`{name}`" for name in names)
        yield f"every patch of the set{'s' * (len(names) > 1)} {listed} is skipped on vLLM {plan.version}"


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
    is_on = (value or "").strip().lower() in TRUE_WORDS
    return None if is_on == wanted else f"needs {name} to be {'on' if wanted else 'off'}"
