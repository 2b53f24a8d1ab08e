"""Checking new forms of patches in the places of the old ones, so that nothing is written that `check` would refuse."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.release import Baselines, Release
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.patches.checker import Checker
from mlu_patcher.manifest.patch import Patch


class Trials(NamedTuple):
    """All variants are tried together. One may rely on another, and a check costs as much for one as for all."""

    project: Project
    release: Release
    baselines: Baselines
    is_obstacle: Callable[[Finding, Patch], bool]

    def obstacles(self, variants: Mapping[Patch, Patch]) -> dict[Patch, Finding]:
        """For each patch whose variant does not fit, the first reason."""
        if not variants:
            return {}
        project = self.project.with_patches({patch: [variant] for patch, variant in variants.items()})
        checker = Checker(project.with_drafts(self.release.drafts), self.release, self.baselines, ignore_guards=True)
        found: dict[Patch, Finding] = {}
        results = checker.quick_results(variants.values())
        for patch, variant in variants.items():
            for finding in results[variant].findings:
                if self.is_obstacle(finding, variant):
                    found.setdefault(patch, finding)
        return found
