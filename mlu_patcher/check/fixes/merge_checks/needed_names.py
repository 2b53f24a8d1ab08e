"""The names that merged code needs. A merge is refused if one would be missing, or would mean something else."""

import ast
import warnings
from collections import Counter
from functools import cache

from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.import_edits import Binding, is_needed_elsewhere
from mlu_patcher.analysis.originals import Copy
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.analysis.standalone_copy import DefiningModule
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check.fixes.merge_checks import Merge
from mlu_patcher.check.fixes.merge_checks.name_clashes import NameClashes
from mlu_patcher.merge.planning import MergeConflict
from mlu_patcher.merge.texts import require_same_variables
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import is_builtin
from mlu_patcher.pycode.scopes import global_names

_source_module = cache(DefiningModule)


class NeededNames:
    """For one file."""

    def __init__(self, upgrade: Upgrade, file: PythonFile, copies: list[Copy]) -> None:
        self._upgrade, self._file = upgrade, file
        scope = upgrade.new.resolver.scope(file.module)
        self._bound = set(scope.names if scope else ())
        self._bound_for_types = {one.alias for one in file.facts.imports if not one.scope} - self._bound
        self._fork_of = next((copy.original.module for copy in copies if copy.block is None), None)
        tops = [copy for copy in copies if copy.block and len(copy.block.path) == len(copy.original.path) == 1]
        self._own_versions = {copy.original.name: copy.block.path[0] for copy in tops if copy.block}

    def has_source(self, name: str) -> bool:
        """Whether a name in the file is a function or a class of the plugin's or of vLLM's."""
        symbol = self._upgrade.new.resolver.reference(self._file.module, name).symbol
        return symbol is not None and symbol.kind in ("function", "class")

    def imports_for(self, merge: Merge) -> list[Binding]:
        before, after, base, theirs = map(_global_names, merge[1:])
        defined = set(syntax.bound_names(syntax.parse_shared(merge.after).body))
        block = merge.stale.copy.block
        if block is None:
            _require_no_second_definition(merge)
            self._require_kept(set(syntax.bound_names(syntax.parse_shared(merge.before).body)) - defined, after)
        elif block.kind == "class":
            _require_no_second_definition(merge)
            self._require_a_fork_for_new_methods(merge, block.path[-1])
        elif block.kind == "function":
            require_same_variables(merge.base, merge.before, merge.after)
        clashes = NameClashes(self._upgrade.new.resolver, self._file.module, merge.stale.old, merge.stale.new)
        clashes.require_relative_imports(merge.before, merge.after)
        for name in sorted((after - before) | _bound_once_more(merge)):
            clashes.require_same_meaning(name)
        for name in sorted(after & before & base & theirs) if block and block.kind == "function" else ():
            clashes.require_same_source(name)
        imports = []
        for name in sorted(after - before - defined):
            if name not in theirs:
                raise MergeConflict(f"the merged code would use `{name}` without setting it")
            if name not in self._bound:
                imports += self._imports_of(name, merge, was_upstreams=name in base)
        if block is None:
            self._bound |= defined
        return imports

    def _require_a_fork_for_new_methods(self, merge: Merge, class_name: str) -> None:
        """A class that only looks like another has other objects around it than the new method expects."""
        original = merge.stale.copy.original
        if self._fork_of or class_name == original.name:
            return
        if added := added_functions(merge):
            raise MergeConflict(f"`{original.name}` has gained `{added[0]}`, which your class may or may not want")

    def _require_kept(self, removed: set[str], used: set[str]) -> None:
        for name in sorted(removed):
            if name in used or is_needed_elsewhere(name, self._file, self._upgrade.project):
                raise MergeConflict(f"upstream has removed `{name}`, which your code uses")

    def _imports_of(self, name: str, merge: Merge, *, was_upstreams: bool) -> list[Binding]:
        new = merge.stale.new
        source = _source_module(new.release.resolver, new.symbols[0].module)
        found = [(alias, origin) for alias, origin in source.imports_for({name}) if alias == name]
        if is_builtin(name) and not found:
            return []
        if name in self._own_versions:
            raise MergeConflict(
                f"upstream's new code uses `{name}`, of which you have your own `{self._own_versions[name]}`"
            )
        if not found or name in source.variables:
            raise MergeConflict(f"upstream's new code uses `{name}`, which no import would give it")
        origin = found[0][1]
        if origin.for_types_only and name in self._bound_for_types:
            return []
        if was_upstreams and name not in self._bound_for_types and is_vllm(origin.module) and not origin.for_types_only:
            raise MergeConflict(f"upstream's new code uses `{name}`, which your copy has done without")
        if origin.module == source.module and self._fork_of == merge.stale.old.target.module:
            raise MergeConflict(f"upstream's new code uses `{name}`, which this file lacks")
        futures = [pair for pair in source.imports_for(set()) if origin.for_types_only and pair[0] not in self._bound]
        return [*found, *futures]


def added_functions(merge: Merge) -> list[str]:
    before, after = (
        {node.name for node in ast.walk(syntax.parse_shared(text)) if isinstance(node, syntax.Function)}
        for text in (merge.before, merge.after)
    )
    return sorted(after - before)


def _require_no_second_definition(merge: Merge) -> None:
    """Upstream may now assign a name, or define it under an `if`. That would take the place of the copy's."""
    before, after = syntax.parse_shared(merge.before).body, syntax.parse_shared(merge.after).body
    if merge.stale.copy.block:  # The names in question are those inside the class.
        before, after = getattr(before[0], "body", []), getattr(after[0], "body", [])
    own = {node.name for node in before if isinstance(node, syntax.Defining)}
    newly_bound = _bound_without_a_definition(after) - _bound_without_a_definition(before)
    if twice := own & newly_bound:
        raise MergeConflict(f"upstream now defines `{min(twice)}` in another way, which would take the place of yours")


def _bound_once_more(merge: Merge) -> set[str]:
    """The names that a forked file had, and that a new statement binds too."""
    before, after = (
        Counter(syntax.bound_names(syntax.parse_shared(text).body)) for text in (merge.before, merge.after)
    )
    return set(after - before) & set(before)


def _bound_without_a_definition(body: list[ast.stmt]) -> set[str]:
    return set(syntax.bound_names([node for node in body if not isinstance(node, syntax.Defining)]))


def _global_names(text: str) -> set[str]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(text, "<merged>", "exec", dont_inherit=True)
        return global_names(text)
    except syntax.UNPARSABLE as error:
        raise MergeConflict(f"the merged code would not compile: {getattr(error, 'msg', error)}") from None
