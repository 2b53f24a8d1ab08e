"""Finding the vLLM names that a replacement imports or uses and that are gone."""

import ast
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from mlu_patcher.check.findings import Finding, Related, ignored_on
from mlu_patcher.check.moves import likely_moves
from mlu_patcher.check.steps import Attempt, Branch, Import, Program, Read, Step, program_of, unnumbered
from mlu_patcher.check.version_tests import truth_for
from mlu_patcher.check.workspace import Workspace, as_written, is_vllm
from mlu_patcher.manifest.names import Target
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.source.read.symbols import Answer, Symbol

_ABSENCES = {"import-missing", "attribute-missing"}
Name = tuple[str, tuple[str, ...]]  # A module, and a path in it.
Names = dict[str, Name]  # What each imported name stands for.


class Gap(NamedTuple):
    """A name that the module `user` needs and that vLLM lacks, with the exception that this would raise."""

    user: str
    line: int
    wanted: Target
    raises: str
    doubt: str = ""  # Why it may be no gap after all.


class Uses:
    """Follows replacements through one release. `added` is what patches add, which is there when it is used."""

    def __init__(self, workspace: Workspace, added: Collection[Target]) -> None:
        self.workspace, self.resolver = workspace, workspace.resolver
        self.added = {(target.module, target.path) for target in added if target.key is None}
        self.added_keys = {(target.module, target.name, target.key) for target in added}
        self._programs: dict[str, Program] = {}
        self._walks: dict[Patch, _Walk] = {}
        self._imported: dict[str, tuple[Names, _Walk]] = {}

    def findings(self, patch: Patch, baseline: Workspace | None, *, explain: bool) -> Iterator[Finding]:
        """One finding for each missing name. With `explain`, it also says where the name may have gone."""
        reported = set()
        for gap in self.gaps(patch):
            name = str(gap.wanted)
            is_ignored = bool(
                _ABSENCES.intersection(ignored_on(self.resolver.text(gap.user).split("\n")[gap.line - 1]))
            )
            if (name, is_ignored) in reported:
                continue
            reported.add((name, is_ignored))
            related = (Related("used at", self.resolver.location(gap.user, gap.line)),)
            if gap.doubt:
                message = f"cannot tell whether `{name}`, which the replacement uses, is there: {gap.doubt}"
                yield Finding("unresolved", as_written(message), key="replacement", related=related, name=name)
                continue
            places = tuple(map(str, likely_moves(gap.wanted, baseline, self.workspace))) if explain else ()
            advice = f"it may now be `{places[0]}`" if places else ""
            message = f"the replacement uses `{name}`, which does not exist"
            finding = Finding("import-missing", as_written(message), advice, "replacement", places, related, name=name)
            yield replace(finding, own_severity="note") if is_ignored else finding

    def gaps(self, patch: Patch) -> list[Gap]:
        """What the patch's replacement and predicates need and cannot have."""
        return self._of_patch(patch).gaps

    def reach(self, patch: Patch) -> list[Name]:
        """The modules of the user's that the patch loads, and what it uses in them."""
        return self._of_patch(patch).own

    def _of_patch(self, patch: Patch) -> "_Walk":
        if patch not in self._walks:
            self._walks[patch] = self._walk_from(self._starts(patch))
        return self._walks[patch]

    def _starts(self, patch: Patch) -> list[Name]:
        starts = [(self.workspace.module_of(reference, patch), reference.path) for reference in patch.references]
        whole = [module for module, path in starts if not path and not is_vllm(module)]  # Any part may be used.
        return [*starts, *((module, path) for module in whole for path in self._program(module).on_call)]

    def new_gaps(self, module: str, before: str, after: str) -> list[Gap]:
        """What one of vLLM's own modules surely needs and cannot have once it is edited, and did not before."""
        old, new = (program_of(text, self.resolver.package_of(module)) for text in (before, after))
        changed = [
            path for path, steps in new.on_call.items() if unnumbered(steps) != unnumbered(old.on_call.get(path, []))
        ]
        if not changed and unnumbered(new.on_import) == unnumbered(old.on_import):
            return []
        known = {gap.wanted for gap in self._gaps_in(old, changed, module)}
        gaps = {gap.wanted: gap for gap in self._gaps_in(new, changed, module) if not gap.doubt}
        return [gap for wanted, gap in gaps.items() if wanted not in known]

    def _gaps_in(self, program: Program, functions: list[tuple[str, ...]], module: str) -> list[Gap]:
        names: Names = {}
        walk = self._run(program.on_import, module, names)
        for path in functions:
            walk.absorb(self._run(program.on_call.get(path, []), module, dict(names)))
        return walk.gaps

    def gaps_from(self, starts: Sequence[Name]) -> list[Gap]:
        return self._walk_from(starts).gaps

    def _walk_from(self, starts: Sequence[Name]) -> "_Walk":
        """Importing a module must work whole; of its functions, only those that the replacement reaches."""
        gaps: list[Gap] = []
        queue = deque(start for start in starts if not is_vllm(start[0]))
        seen = set(queue)
        while queue:
            module, path = queue.popleft()
            walk = self._visit(module, path)
            gaps += walk.gaps
            for name in walk.own:
                if name not in seen and self._is_own(name[0], module):
                    seen.add(name)
                    queue.append(name)
        return _Walk(gaps, list(seen))

    def _visit(self, module: str, path: tuple[str, ...]) -> "_Walk":
        """What using one name runs into. An empty path stands for importing the module."""
        names, on_import = self._import(module)
        walk = _Walk([], list(on_import.own))
        if path:
            walk.absorb(self._call(module, path, names))
        else:
            walk.gaps.extend(on_import.gaps)
        if parent := module.rpartition(".")[0]:
            walk.own.append((parent, ()))
        walk.own.append((module, ()))
        return walk

    def _call(self, module: str, path: tuple[str, ...], names: Names) -> "_Walk":
        """Run the function at this path, or each method if it is a class."""
        walk = _Walk([], [])
        if path[0] in names:
            origin, origin_path = names[path[0]]
            walk.own.append((origin, origin_path + path[1:]))
        for function, steps in self._program(module).on_call.items():
            if function[: len(path)] == path[: len(function)]:
                walk.absorb(self._run(steps, module, dict(names)))
        return walk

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
        """Go through the steps as Python would, and record in `names` what they import."""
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
        """A gap that a handler catches is no gap, but then the handler's code has to work."""
        trial_names = dict(names)
        trial = self._run(step.body, module, trial_names)
        caught = [gap for gap in trial.gaps if _handlers_of(gap.raises).intersection(step.catches)]
        if any(not gap.doubt for gap in caught):
            walk = self._run(step.fallback, module, names)
        else:
            names.update(trial_names)
            walk = self._run(step.otherwise, module, names)
            walk.own.extend(trial.own)
        walk.gaps.extend(gap for gap in trial.gaps if gap not in caught)
        return walk

    def _run_branch(self, step: Branch, module: str, names: Names) -> "_Walk":
        """Take the side that this release takes, or else both."""
        if step.is_about_version:
            truth = truth_for(ast.parse(step.test, mode="eval").body, self.workspace.version)
            if truth is not None:
                return self._run(step.body if truth else step.orelse, module, names)
        first, second = self._run(step.body, module, names), self._run(step.orelse, module, names)
        gaps, own = first.gaps + second.gaps, first.own + second.own
        if first.gaps and second.gaps:
            return _Walk(gaps, own)
        # One side works, and the test may be there to choose it.
        if step.tests_presence:
            return _Walk([], own)
        if step.is_about_version:
            gaps = [gap._replace(doubt=f"it is gone, but behind `{step.test}`") for gap in gaps]
        return _Walk(gaps, own)

    def _run_import(self, step: Import, module: str, names: Names, walk: "_Walk") -> None:
        path = step.path
        names[step.alias] = (step.alias, ()) if step.binds_root else (step.module, path)
        if self._is_own(step.module, module):
            walk.own.append((step.module, ()))
            if path and self.resolver.exists(f"{step.module}.{path[0]}"):
                walk.own.append((f"{step.module}.{path[0]}", ()))
        if gap := self._import_gap(step, module):
            walk.gaps.append(gap)
            del names[step.alias]

    def _import_gap(self, step: Import, user: str) -> Gap | None:
        """Only vLLM and the set itself are judged: other packages may be installed where the patch runs."""
        is_missing_from_set = step.module.startswith("<set") and not self.resolver.exists(step.module)
        if not is_vllm(step.module) and not is_missing_from_set:
            return None
        gap = self._gap(step.module, step.path, user, step.line)
        if gap is None:
            return None
        return gap._replace(raises="ImportError" if self.resolver.exists(step.module) else "ModuleNotFoundError")

    def _run_read(self, step: Read, module: str, names: Names, walk: "_Walk") -> None:
        origin, path = names.get(step.chain[0], (module, step.chain[:1]))
        path += step.chain[1:]
        if is_vllm(origin):
            # A bare name was checked where it was imported.
            if len(step.chain) > 1 and (gap := self._gap(origin, path, module, step.line)):
                walk.gaps.append(gap)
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
            if self._may_appear(wanted, owner, answer):
                return None
        if answer.state == "missing":
            return Gap(user, line, wanted, "AttributeError")
        if answer.state == "unresolved" and not answer.symbols:
            return Gap(user, line, wanted, "AttributeError", doubt=answer.reason)
        return None

    def _may_appear(self, wanted: Target, owner: Symbol, answer: Answer) -> bool:
        """Whether a member that the source does not show may still be there at run time."""
        if answer.state == "present":
            return False
        return self.is_added(wanted) or (answer.state == "unresolved" and owner.kind == "class")

    def is_added(self, wanted: Target) -> bool:
        """Whether a patch adds this name, directly or as an entry in the module's table of lazy exports."""
        scope = self.resolver.scope(wanted.module)
        tables = scope.lazy_tables if scope else []
        if any((wanted.module, table, wanted.name) in self.added_keys for table in tables):
            return True
        return any(path == wanted.path and (len(path) > 1 or module == wanted.module) for module, path in self.added)

    @staticmethod
    def _is_own(other: str, module: str) -> bool:
        return other.partition(".")[0] == module.partition(".")[0]


class _Walk(NamedTuple):
    """What running some steps came across."""

    gaps: list[Gap]
    own: list[Name]  # What it reaches in its own set or package.

    def absorb(self, other: "_Walk") -> None:
        self.gaps.extend(other.gaps)
        self.own.extend(other.own)


def _handlers_of(error: str) -> set[str]:
    """The exception classes that catch this one."""
    handlers = {error, "Exception", "BaseException"}
    if error == "ModuleNotFoundError":
        handlers.add("ImportError")
    return handlers
