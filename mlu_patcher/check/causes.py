"""The commits of vLLM's that made each finding."""

import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from mlu_patcher.activity import announce
from mlu_patcher.analysis.cache import remember
from mlu_patcher.analysis.concerns import Concern
from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.analysis.names.symbols import Scope
from mlu_patcher.analysis.release import Baselines
from mlu_patcher.check.findings import Cause, Finding, ReleaseResult
from mlu_patcher.errors import PatchError
from mlu_patcher.releases.history import CommitTree, History
from mlu_patcher.releases.specs import ReleaseSource

# GitHub ends a squashed commit's subject with the number, and starts that of a merge with it.
_PULL_REQUEST = re.compile(r"^Merge pull request #(\d{1,9})\b|\(#(\d{1,9})\)\s*$")


def add_causes(result: ReleaseResult, source: ReleaseSource, baselines: Baselines) -> None:
    """For each finding whose two vLLMs are both in `--repo`. The others keep none."""
    releases = baselines.releases
    if releases.repo is None:
        return
    traced: dict[tuple[str | None, Concern], list[tuple[int, Cause]]] = {}
    wanted = [one for one in result.all_findings if one.concerns and one.has_causes]
    for since in dict.fromkeys(finding.since for finding in wanted):
        if (baseline := baselines.opened(since)) is None:
            continue
        findings = (finding for finding in wanted if finding.since == since)
        concerns = list(dict.fromkeys(concern for finding in findings for concern in finding.concerns))
        try:
            causes = _causes(concerns, releases.repo, *map(releases.commit_of, (baseline.source, source)))
        except PatchError as error:
            result.remarks.append(f"No commits are named since vLLM {baseline.label}, because {error}.")
        else:
            traced.update(((since, concern), found) for concern, found in zip(concerns, causes, strict=True))

    def with_causes(finding: Finding) -> Finding:
        concerns = finding.concerns if finding.has_causes else ()
        found = {cause for concern in concerns for cause in traced.get((finding.since, concern), ())}
        return replace(finding, causes=tuple(cause for _, cause in sorted(found)))

    result.change_findings(lambda finding, _: with_causes(finding))


def commits_behind(
    concerns: list[Concern], old: ReleaseSource, new: ReleaseSource, baselines: Baselines
) -> list[set[str]] | None:
    """For each concern, the commits that changed it. None if `--repo` does not have both vLLMs."""
    releases = baselines.releases
    try:
        causes = releases.repo and _causes(concerns, releases.repo, *map(releases.commit_of, (old, new)))
    except PatchError:
        return None
    return [{cause.commit for _, cause in found} for found in causes] if causes else None


def _causes(concerns: list[Concern], repo: Path, old: str, new: str) -> list[list[tuple[int, Cause]]]:
    """For each concern, with each commit's position."""
    commits, traced = remember(("causes", old, new, *map(repr, concerns)), partial(_trace, concerns, repo, old, new))
    return [[(position, _cause(*commits[position])) for position in positions] for positions in traced]


def _cause(commit: str, subject: str) -> Cause:
    number = _PULL_REQUEST.search(subject)
    return Cause(commit, subject, int(number[1] or number[2]) if number else None)


def _trace(concerns: list[Concern], repo: Path, old: str, new: str) -> object:
    announce("Finding the commits that made the findings")
    with closing(History(repo, old, new)) as history:
        shared = _SharedFiles()
        return history.commits, [list(_breaking(concern, history, shared)) for concern in concerns]


def _breaking(concern: Concern, history: History, shared: "_SharedFiles") -> Iterator[int]:
    """The state is read again after each commit that changes a file which it was read from."""
    tree: CommitTree | None = history.tree_before()
    before = None
    while tree:
        after = concern.state(_CommitResolver(tree, shared))
        if before is not None and after is not None and concern.is_broken_by(before, after):
            yield tree.position
        before = before if after is None else after
        tree = history.next_change(tree)


class _SharedFiles:
    """What has been read of each version of a module."""

    def __init__(self) -> None:
        self.scopes: dict[tuple[str, str], Scope | None] = {}
        self.texts: dict[tuple[str, str], str] = {}


class _CommitResolver(Resolver):
    """A new one for each reading, so that the tree learns of every file that the reading depends on."""

    def __init__(self, tree: CommitTree, shared: _SharedFiles) -> None:
        super().__init__({"vllm": tree})
        self._tree, self._shared = tree, shared

    def scope(self, module: str) -> Scope | None:
        if (version := self._version(module)) is None:
            return super().scope(module)
        if version not in self._shared.scopes:
            self._shared.scopes[version] = super().scope(module)
        return self._shared.scopes[version]

    def text(self, module: str) -> str:
        if (version := self._version(module)) is None:
            return ""
        if version not in self._shared.texts:
            self._shared.texts[version] = super().text(module)
        return self._shared.texts[version]

    def _version(self, module: str) -> tuple[str, str] | None:
        file = self.file_of(module)
        return (file, self._tree.content_key(file)) if file else None
