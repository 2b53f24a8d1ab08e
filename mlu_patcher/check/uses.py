"""Finding the vLLM names that a replacement imports or uses and that are gone."""

import ast
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from mlu_patcher.check.findings import Finding, Related
from mlu_patcher.check.steps import Attempt, Branch, Import, Program, Read, Step, program_of
from mlu_patcher.check.targets import leads_for
from mlu_patcher.check.version_tests import truth_for
from mlu_patcher.check.workspace import Workspace, as_written
from mlu_patcher.manifest.names import Target
from mlu_patcher.manifest.patch import Patch

Name = tuple[str, tuple[str, ...]]  # A module, and a path in it.
Names = dict[str, Name]


class Gap(NamedTuple):
    user: str
    line: int
    wanted: Target
    raises: str
    doubt: str = ""  # Why it may be no gap after all.


class Uses:
    """For one release. `added` is what patches add, which is there by the time it is used."""

    def __init__(self, workspace: Workspace, added: Collection[Target]) -> None:
        self.workspace, self.resolver = workspace, workspace.resolver
        self.added = {(target.module, target.path) for target in added if target.key is None}
        self.added_keys = {(target.module, target.name, target.key) for target in added}
        self._programs: dict[str, Program] = {}
        self._imported: dict[str, tuple[Names, _Walk]] = {}

    def findings(self, patch: Patch, baseline: Workspace | None, *, explain: bool) -> Iterator[Finding]:
        reported = set()
        for gap in self.gaps(patch):
            name = str(gap.wanted).rstrip(":")
            if name in reported:
                continue
            reported.add(name)
            related = (Related("used at", self.resolver.location(gap.user, gap.line)),)
            if gap.doubt:
                message = f"cannot tell whether `{name}`, which the replacement uses, is there: {gap.doubt}"
                yield Finding("unresolved", as_written(message), key="replacement", related=related)
                continue
            places = tuple(map(str, self.new_homes(gap.wanted, baseline))) if explain else ()
            advice = f"it may now be `{places[0]}`" if places else ""
            message = f"the replacement uses `{name}`, which does not exist"
            yield Finding("import-missing", as_written(message), advice, "replacement", places, related)

    def new_homes(self, wanted: Target, baseline: Workspace | None) -> list[Target]:
        return [lead.target for lead in leads_for(wanted, self.workspace, baseline, far=False)] if wanted.path else []

    def gaps(self, patch: Patch) -> list[Gap]:
        references = [*filter(None, [patch.replacement]), *patch.predicates]
        return self.gaps_from(
            [(self.workspace.module_of(reference, patch), reference.path) for reference in references]
        )

    def gaps_from(self, starts: Sequence[Name]) -> list[Gap]:
        """Importing a module must work whole; of its functions, only those that the replacement reaches."""
        gaps: list[Gap] = []
        reached = [start for start in starts if start[0].partition(".")[0] != "vllm"]
        for module, path in reached:
            names, walk = self._import(module)
            walks = [walk]
            if path and path[0] in names:
                walks.append(_Walk([], [(names[path[0]][0], names[path[0]][1] + path[1:])]))
            for function, steps in self._program(module).on_call.items() if path else ():
                if function[: len(path)] == path[: len(function)]:
                    walks.append(self._run(steps, module, dict(names)))
            parent = module.rpartition(".")[0]
            for walk in [*walks, _Walk([], [(parent, ())] if parent else [])]:
                gaps += walk.gaps if walk is not walks[0] or not path else []
                reached += [
                    name for name in dict.fromkeys(walk.own) if name not in reached and self._is_own(name[0], module)
                ]
            reached += [(module, ())] * ((module, ()) not in reached)
        return gaps

    def _program(self, module: str) -> Program:
        if module not in self._programs:
            self._programs[module] = program_of(self.resolver.text(module), self.resolver.package_of(module))
        return self._programs[module]

    def _import(self, module: str) -> tuple[Names, "_Walk"]:
        if module not in self._imported:
            names: Names = {}
            self._imported[module] = names, self._run(self._program(module).on_import, module, names)
        return self._imported[module]

    def _run(self, steps: list[Step], module: str, names: Names) -> "_Walk":
        walk = _Walk([], [])
        for step in steps:
            if isinstance(step, Import):
                self._run_import(step, module, names, walk)
            elif isinstance(step, Read):
                self._run_read(step, module, names, walk)
            elif isinstance(step, Attempt):
                walk.absorb(self._run_attempt(step, module, names))
            else:
                walk.absorb(self._run_branch(step, module, names))
        return walk

    def _run_attempt(self, step: Attempt, module: str, names: Names) -> "_Walk":
        trial_names = dict(names)
        trial = self._run(step.body, module, trial_names)
        caught = [gap for gap in trial.gaps if _handlers_of(gap.raises).intersection(step.catches)]
        failed = any(not gap.doubt for gap in caught)
        names.update({} if failed else trial_names)
        walk = self._run(step.fallback if failed else step.otherwise, module, names)
        return walk.absorb(_Walk([gap for gap in trial.gaps if gap not in caught], [] if failed else trial.own))

    def _run_branch(self, step: Branch, module: str, names: Names) -> "_Walk":
        text = step.test
        truth = truth_for(ast.parse(text, mode="eval").body, self.workspace.version) if step.is_about_version else None
        if truth is not None:
            return self._run(step.body if truth else step.orelse, module, names)
        first, second = self._run(step.body, module, names), self._run(step.orelse, module, names)
        if not (first.gaps and second.gaps) and ("hasattr(" in text or "find_spec(" in text):
            return _Walk([], first.own + second.own)
        walk = _Walk([], []).absorb(first).absorb(second)
        if not (first.gaps and second.gaps) and step.is_about_version:
            walk.gaps[:] = [gap._replace(doubt=f"it is gone, but behind `{text}`") for gap in walk.gaps]
        return walk

    def _run_import(self, step: Import, module: str, names: Names, walk: "_Walk") -> None:
        path = (step.name,) if step.name and step.name != "*" else ()
        names[step.alias] = (step.alias, ()) if step.binds_root else (step.module, path)
        if self._is_own(step.module, module):
            walk.own.append((step.module, ()))
            if path and self.resolver.exists(f"{step.module}.{path[0]}"):
                walk.own.append((f"{step.module}.{path[0]}", ()))
        is_sets = step.module.startswith("<set") and not self.resolver.exists(step.module)
        if (step.module.partition(".")[0] == "vllm" or is_sets) and (
            gap := self._gap(step.module, path, module, step.line)
        ):
            walk.gaps.append(
                gap._replace(raises="ImportError" if self.resolver.exists(step.module) else "ModuleNotFoundError")
            )
            del names[step.alias]

    def _run_read(self, step: Read, module: str, names: Names, walk: "_Walk") -> None:
        origin, path = names.get(step.chain[0], (module, step.chain[:1]))
        path += step.chain[1:]
        if origin.partition(".")[0] == "vllm":
            walk.gaps.extend(filter(None, [self._gap(origin, path, module, step.line)] if step.chain[1:] else []))
        elif self._is_own(origin, module):
            while path and self.resolver.exists(f"{origin}.{path[0]}"):
                origin, path = f"{origin}.{path[0]}", path[1:]
            walk.own.append((origin, path))

    def _gap(self, module: str, path: tuple[str, ...], user: str, line: int) -> Gap | None:
        """Follow the path through modules and classes. What objects have, source cannot say."""
        answer = self.resolver.module(module)
        wanted = Target(module, path[:1])
        for name in path:
            owner = answer.symbol
            if answer.state != "present" or owner is None or owner.kind not in ("module", "class"):
                break
            wanted = Target(owner.module, (*owner.path, name))
            answer = self.resolver.member(answer, name)
            if answer.state != "present" and (
                self._is_added(wanted) or (answer.state == "unresolved" and owner.kind == "class")
            ):
                return None
        if answer.state == "present" or (answer.state == "unresolved" and answer.symbols):
            return None
        return Gap(user, line, wanted, "AttributeError", answer.reason if answer.state == "unresolved" else "")

    def _is_added(self, wanted: Target) -> bool:
        scope = self.resolver.scope(wanted.module)
        tables = scope.lazy_tables if scope else []
        if any((wanted.module, table, wanted.name) in self.added_keys for table in tables):
            return True
        return any(path == wanted.path and (len(path) > 1 or module == wanted.module) for module, path in self.added)

    @staticmethod
    def _is_own(other: str, module: str) -> bool:
        return other.partition(".")[0] == module.partition(".")[0]


class _Walk(NamedTuple):
    gaps: list[Gap]
    own: list[Name]  # What it reaches in its own set or package.

    def absorb(self, other: "_Walk") -> "_Walk":
        self.gaps.extend(other.gaps)
        self.own.extend(other.own)
        return self


def _handlers_of(error: str) -> set[str]:
    return {error, "Exception", "BaseException", *["ImportError"] * (error == "ModuleNotFoundError")}
