"""Whether a patch's target is there, given what earlier patches add."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from mlu_patcher.check import targets
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.workspace import Workspace
from mlu_patcher.manifest.patch import Patch, owner_paths
from mlu_patcher.manifest.relations import Relations, TargetKey
from mlu_patcher.source.read.symbols import Answer, missing, unresolved


class Presence:
    def __init__(self, workspace: Workspace, relations: Relations, key: TargetKey, adders: Sequence[Patch]) -> None:
        self._workspace, self._relations, self._key = workspace, relations, key
        self._adders: dict[str, list[Patch]] = defaultdict(list)  # By the name that they add.
        for patch in adders:
            self._adders[patch.target.name].append(patch)

    def findings(self, patch: Patch, answer: Answer, baseline: Workspace | None, *, explain: bool) -> Iterator[Finding]:
        """`explain` also looks for where a missing target went, which is slow."""
        target, workspace = patch.target, self._workspace
        if answer.state == "missing" and self._is_owner_added(patch):
            answer = unresolved("what holds it is added by another patch")
        elif answer.state == "unresolved" and baseline and targets.has_left_its_class(target, workspace, baseline):
            answer = missing(f"`{target.path[-2]}` no longer defines `{target.name}`")
        if answer.state == "unresolved":
            advice = "`mlu-patcher status` tells, where vLLM is installed; `ignore: [unresolved]` accepts the doubt"
            yield Finding("unresolved", f"cannot tell whether `{target}` exists: {answer.reason}", advice)
        elif targets.is_unbound_submodule(target, answer.symbol, workspace):
            message = f"`{target}` names the module `{answer.symbol}`, which is no variable of `{target.module}`"
            yield Finding("target-missing", message, f"patch the names in it, as in `{answer.symbol}:name`")
        elif (code := self._problem(patch, answer)) == "target-exists":
            yield targets.already_there(patch, answer, workspace)
        elif code and explain:
            yield targets.gone(target, answer.reason, workspace, baseline, adding=patch.action.creates_target)
        elif code:
            yield Finding(code, answer.reason)
        elif answer.state == "present" and answer.reason:
            yield Finding("unresolved", f"cannot tell what `{target}` is: {answer.reason}")

    def _problem(self, patch: Patch, answer: Answer) -> str | None:
        target = patch.target
        if answer.state == "missing":
            is_table_unusable = target.key is not None and not answer.lacks_only_key
            if is_table_unusable or targets.owner_of(target, self._workspace).state == "missing":
                return "target-missing"
        is_added = any(self._key(other) == self._key(patch) for other in self._adding_before(patch, target.name))
        return self._relations.presence_problem(patch, exists=answer.state == "present", added=is_added)

    def _is_owner_added(self, patch: Patch) -> bool:
        owners = [replace(patch.target, path=path, key=None) for path in owner_paths(patch.target)]
        return any(other.target == owner for owner in owners for other in self._adding_before(patch, owner.name))

    def _adding_before(self, patch: Patch, name: str) -> list[Patch]:
        order = self._relations.order
        return [other for other in self._adders.get(name, ()) if order[other] < order[patch]]
