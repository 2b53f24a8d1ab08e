"""The findings that the lock file accepts. One lapses when what it rests on in vLLM changes again."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

from mlu_patcher.analysis.cache import remember
from mlu_patcher.analysis.concerns import Concern
from mlu_patcher.analysis.lock import Acceptance, FindingKey, Lock
from mlu_patcher.analysis.release import Release
from mlu_patcher.cache_entries import fingerprint
from mlu_patcher.check.findings import Finding, ReleaseResult
from mlu_patcher.manifest.patch import Patch


def key_of(finding: Finding, patch: Patch | None = None) -> FindingKey:
    if patch:
        return FindingKey(patch.manifest, patch.id, finding.code, finding.name or str(patch.target))
    assert finding.location is not None
    return FindingKey(finding.location.file, ".".join(finding.within), finding.code, finding.name)


def can_be_accepted(finding: Finding) -> bool:
    return finding.severity != "note" and not finding.went_unchecked


class Digests:
    """Of what each finding rests on in one vLLM. Lock files hold them, so they must not change with our code."""

    def __init__(self, release: Release) -> None:
        self._release = release
        self._state = cache(self._find_state)

    def of(self, finding: Finding) -> str:
        return fingerprint(*sorted(set(map(self._state, finding.concerns))))[:12]

    def _find_state(self, concern: Concern) -> str:
        key = ("state", self._release.search.tree.identity, repr(concern))
        return json.dumps([concern.subject, remember(key, lambda: concern.state(self._release.resolver))])


def records_of(result: ReleaseResult, release: Release) -> Iterator[tuple[Acceptance, Finding]]:
    """What the lock needs to accept each of its findings."""
    digests = Digests(release)
    of_patches = ((finding, one.patch) for one in result.patches for finding in one.findings)
    for finding, patch in [*((finding, None) for finding in result.findings), *of_patches]:
        if can_be_accepted(finding):
            yield Acceptance(key_of(finding, patch), digests.of(finding), finding.severity == "error"), finding


def lock_applier(release: Release, lock: Lock) -> Callable[[Finding, Patch | None], Finding]:
    """Gives a function that makes a note of an accepted finding."""
    digests, records, keys = Digests(release), set(lock.accepted), {record.key for record in lock.accepted}

    def given_the_lock(finding: Finding, patch: Patch | None) -> Finding:
        key = key_of(finding, patch)
        if key not in keys or not can_be_accepted(finding):
            return finding
        digest = digests.of(finding)
        if {Acceptance(key, digest, True), Acceptance(key, digest, finding.severity == "error")} & records:
            return replace(finding, own_severity="note", in_lock="accepted")
        return replace(finding, in_lock="lapsed")

    return given_the_lock
