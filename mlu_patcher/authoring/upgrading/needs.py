"""The names that merged code needs. A merge is refused if one would be missing, or would mean something else."""

import ast
import warnings
from collections import Counter
from functools import cache
from typing import NamedTuple

from mlu_patcher import syntax
from mlu_patcher.authoring.copying import HomeModule
from mlu_patcher.authoring.python_text import global_names, is_builtin
from mlu_patcher.authoring.upgrading.import_edits import Binding, is_needed_elsewhere
from mlu_patcher.authoring.upgrading.merge.planning import Conflict
from mlu_patcher.check.code.comparison import Comparison
from mlu_patcher.check.code.copies.originals import Copy
from mlu_patcher.check.code.copies.stale import Stale
from mlu_patcher.check.code.reading.plugin import PythonFile
from mlu_patcher.check.workspace import is_vllm

_home_module = cache(HomeModule)


class Draft(NamedTuple):
    """One merge. Each text is a whole function, class or file, with no margin."""

    stale: Stale
    before: str
    after: str
    base: str
    theirs: str


class Needs:
    """For one file."""

    def __init__(self, comparison: Comparison, file: PythonFile, copies: list[Copy]) -> None:
        self._comparison, self._file = comparison, file
        scope = comparison.now.resolver.scope(file.module)
        self._bound = set(scope.names if scope else ())
        self._bound_for_types = {one.alias for one in file.facts.imports if not one.scope} - self._bound
        self._fork_of = next((copy.original.module for copy in copies if copy.block is None), None)
        tops = [copy for copy in copies if copy.block and len(copy.block.path) == len(copy.original.path) == 1]
        self._own_versions = {copy.original.name: copy.block.path[0] for copy in tops if copy.block}

    def imports_for(self, draft: Draft) -> list[Binding]:
        before, after, base, theirs = map(_global_names, draft[1:])
        defined = set(syntax.bound_names(syntax.parse(draft.after).body))
        if draft.stale.copy.block is None:
            self._require_kept(set(syntax.bound_names(syntax.parse(draft.before).body)) - defined, after)
        else:
            if draft.stale.copy.block.kind == "function":
                _require_same_variables(draft)
            self._require_a_fork_for_new_methods(draft)
        imports = []
        for name in sorted(after - before - defined):
            if is_builtin(name) and name in theirs:
                continue
            if name not in theirs:
                raise Conflict(f"the merged code would use `{name}` without setting it")
            if name not in self._bound:
                imports += self._imports_of(name, draft, was_upstreams=name in base)
        if draft.stale.copy.block is None:
            self._bound |= defined
        return imports

    def _require_a_fork_for_new_methods(self, draft: Draft) -> None:
        """A class that only looks like another has other objects around it than the new method expects."""
        block, original = draft.stale.copy.block, draft.stale.copy.original
        if block is None or block.kind != "class" or self._fork_of or block.path[-1] == original.name:
            return
        before, after = (
            {node.name for node in ast.walk(syntax.parse(text)) if isinstance(node, syntax.Function)}
            for text in (draft.before, draft.after)
        )
        if added := sorted(after - before):
            raise Conflict(f"`{original.name}` has gained `{added[0]}`, which your class may or may not want")

    def _require_kept(self, removed: set[str], used: set[str]) -> None:
        for name in sorted(removed):
            if name in used or is_needed_elsewhere(name, self._file, self._comparison.plugin):
                raise Conflict(f"upstream has removed `{name}`, which your code uses")

    def _imports_of(self, name: str, draft: Draft, *, was_upstreams: bool) -> list[Binding]:
        new = draft.stale.new
        home = _home_module(new.workspace.resolver, new.symbols[0].module)
        found = [(alias, origin) for alias, origin in home.imports_for({name}) if alias == name]
        if name in self._own_versions:
            raise Conflict(
                f"upstream's new code uses `{name}`, of which you have your own `{self._own_versions[name]}`"
            )
        if not found or name in home.variables:
            raise Conflict(f"upstream's new code uses `{name}`, which no import would give it")
        origin = found[0][1]
        if origin.for_types_only and name in self._bound_for_types:
            return []
        if was_upstreams and name not in self._bound_for_types and is_vllm(origin.module) and not origin.for_types_only:
            raise Conflict(f"upstream's new code uses `{name}`, which your copy has done without")
        if origin.module == home.module and self._fork_of == draft.stale.old.target.module:
            raise Conflict(f"upstream's new code uses `{name}`, which this file lacks")
        futures = [pair for pair in home.imports_for(set()) if origin.for_types_only and pair[0] not in self._bound]
        return [*found, *futures]


def _require_same_variables(draft: Draft) -> None:
    """The copy's own lines rely on what a variable holds, and upstream's on what a name means."""
    before, after, base = map(_Variables, (draft.before, draft.after, draft.base))
    for name in sorted(before.assignments - after.assignments):
        if before.mentions[name] > base.mentions[name] and after.mentions[name]:
            raise Conflict(f"upstream has changed what `{name}` holds, and your own lines use it")
    for name in sorted(after.mentions - before.mentions):
        if before.assignments[name] and not base.assignments[name]:
            raise Conflict(f"upstream's new code uses `{name}`, which is a variable of your own")


class _Variables:
    def __init__(self, text: str) -> None:
        nodes = list(ast.walk(syntax.parse(text)))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        self.mentions = Counter(node.id for node in names)
        self.assignments = Counter(node.id for node in names if isinstance(node.ctx, ast.Store))
        self.assignments.update(node.arg for node in nodes if isinstance(node, ast.arg))


def _global_names(text: str) -> set[str]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(text, "<merged>", "exec", dont_inherit=True)
        return global_names(text)
    except syntax.UNPARSABLE as error:
        raise Conflict(f"the merged code would not compile: {getattr(error, 'msg', error)}") from None
