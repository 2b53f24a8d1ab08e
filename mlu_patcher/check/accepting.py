"""The findings that the lock file accepts. One lapses when what it rests on in vLLM changes again."""

import json
from dataclasses import replace
from functools import cache

from mlu_patcher.analysis.cache import remember
from mlu_patcher.analysis.concerns import Concern
from mlu_patcher.analysis.lock import FindingKey, Lock
from mlu_patcher.analysis.release import Release
from mlu_patcher.cache_entries import fingerprint
from mlu_patcher.check.findings import Finding, ReleaseResult, ToolFailure
from mlu_patcher.manifest.patch import Patch


def key_of(finding: Finding, patch: Patch | None = None) -> FindingKey:
    if patch:
        return FindingKey(patch.manifest, patch.id, finding.code, finding.name or str(patch.target))
    assert finding.location is not None
    return FindingKey(finding.location.file, ".".join(finding.within), finding.code, finding.name)


def can_be_accepted(finding: Finding) -> bool:
    """Accepting an unknown is not accepting that code went unchecked."""
    went_unchecked = (finding.code, finding.severity) == ("unresolved", "error")
    return finding.severity != "note" and not went_unchecked and not isinstance(finding.details, ToolFailure)


class Digests:
    """Of what each finding rests on in one vLLM. Lock files hold them, so they must not change with our code."""

    def __init__(self, release: Release) -> None:
        self._release = release
        self._state = cache(self._find_state)

    def of(self, finding: Finding) -> str:
        return fingerprint(finding.severity, *sorted(set(map(self._state, finding.concerns))))[:12]

    def _find_state(self, concern: Concern) -> str:
        key = ("state", self._release.search.tree.identity, repr(concern))
        return json.dumps(remember(key, lambda: concern.state(self._release.resolver)))


def records_of(result: ReleaseResult, release: Release) -> list[tuple[FindingKey, str]]:
    """What the lock needs to accept all of its findings."""
    digests = Digests(release)
    every = [
        *((one, None) for one in result.findings),
        *((one, of.patch) for of in result.patches for one in of.findings),
    ]
    return [(key_of(finding, patch), digests.of(finding)) for finding, patch in every if can_be_accepted(finding)]


def apply_lock(result: ReleaseResult, release: Release, lock: Lock) -> None:
    """Makes notes of the accepted findings."""
    digests, records, keys = Digests(release), set(lock.accepted), {key for key, _ in lock.accepted}

    def given_the_lock(finding: Finding, patch: Patch | None) -> Finding:
        key = key_of(finding, patch)
        if key not in keys or not can_be_accepted(finding):
            return finding
        if (key, digests.of(finding)) in records:
            return replace(finding, own_severity="note", in_lock="accepted")
        return replace(finding, in_lock="lapsed")

    result.change_findings(given_the_lock)
