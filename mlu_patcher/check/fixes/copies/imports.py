"""The imports that merged code needs, from the plugin's own copies where it has those."""

import ast
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from mlu_patcher.analysis import code
from mlu_patcher.analysis.copies import Stale
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.import_edits import Binding, is_needed_elsewhere
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.analysis.originals import Copy
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.analysis.standalone_copy import DefiningModule
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check.fixes.copies.meanings import NameClashes
from mlu_patcher.check.fixes.copies.merging import Merge, text_of
from mlu_patcher.manifest.errors import short_path
from mlu_patcher.manifest.names import Target
from mlu_patcher.merge.flow import global_reads
from mlu_patcher.merge.planning import MergeConflict
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.attributes import attribute_uses
from mlu_patcher.pycode.editor import is_builtin
from mlu_patcher.pycode.imports import Origin, origins_in, with_imports
from mlu_patcher.pycode.scopes import LexicalScope, all_statements, global_names
from mlu_patcher.pycode.unbound import unbound_names

_source_module = cache(DefiningModule)


class NeededNames:
    """For one file. `copies` are all of the project's."""

    def __init__(self, upgrade: Upgrade, file: PythonFile, copies: list[Copy]) -> None:
        self._upgrade, self._file = upgrade, file
        scope = upgrade.new.resolver.scope(file.module)
        self._bound = set(scope.names if scope else ())
        self._gained: set[str] = set()  # By the merge of the file's top level.
        self._bound_for_types = {one.alias for one in file.facts.imports if not one.scope} - self._bound
        self._fork_of = next((one.original.module for one in copies if one.file is file and not one.block), None)
        self._imported = {one.module for one in file.facts.imports}
        self._copies = sorted(copies, key=lambda one: one.file.module not in self._imported)
        self._loaded = {one.module for one in file.facts.imports if file.run_by(one.line, one.column) == ()}

    def imports_for(self, merge: Merge) -> list[Binding]:
        texts = merge.before, merge.after, text_of(merge.base), text_of(merge.theirs)
        before, after, base, theirs = map(_global_names, texts)
        defined = set(syntax.bound_names(syntax.parse_shared(merge.after).body))
        stale, block = merge.stale, merge.stale.copy.block
        if block is None:
            self._require_kept(set(syntax.bound_names(syntax.parse_shared(merge.before).body)) - defined)
        if block is None or block.kind == "class":
            _require_no_second_definition(merge)
        clashes = NameClashes(self._upgrade.new.resolver, self._file.module, stale.old, stale.new)
        clashes.require_relative_imports(merge.before, merge.after)
        clashes.require_type_arguments(merge.ours.node, merge.merged.node)
        for name in sorted((after - before) | _bound_once_more(merge)):
            clashes.require_same_meaning(name)
        for name in sorted(after & before & base & theirs) if block and block.kind == "function" else ():
            clashes.require_same_source(name)
        for alias, origin in sorted(_imports_in(merge.merged.node) - _imports_in(merge.ours.node)):
            if self._own_or_vllms(origin, stale) != origin:
                raise MergeConflict(f"upstream's new code imports vLLM's `{alias}`, of which you have your own")
        wanted = sorted((after - before - defined - self._bound - self._gained) & theirs)
        imports = [one for name in wanted for one in self._imports_of(name, stale, was_upstreams=name in base)]
        self._require_no_twins_in(imports, merge)
        if block is None:
            self._gained = defined
        return [*imports, *self._postponed_annotations(merge)]

    def _require_no_twins_in(self, imports: list[Binding], merge: Merge) -> None:
        """For `module.Name`, where the module is vLLM's and the plugin has its own `Name`."""
        modules = {alias: origin.full_name for alias, origin in imports}
        for owner, name, *_ in attribute_uses([merge.merged.node]) if modules else ():
            origin = Origin(modules.get(owner, ""), name)
            if self._own_or_vllms(origin, merge.stale) != origin:
                raise MergeConflict(f"upstream's new code uses vLLM's `{owner}.{name}`, of which you have your own")

    def _postponed_annotations(self, merge: Merge) -> list[Binding]:
        """Upstream's `from __future__ import annotations`, if a copied file has gained annotations that need it."""
        if merge.stale.copy.block or not merge.splices:
            return []
        futures = _source_module(merge.stale.new.release.resolver, merge.stale.new.symbols[0].module).imports_for(set())
        lacking = [pair for pair in futures if pair[0] not in self._bound]
        needs_it = lacking and len(unbound_names(merge.after)) > len(unbound_names(with_imports(merge.after, lacking)))
        return lacking if needs_it else []

    def imports_for_markers(self, stale: Stale) -> Iterator[Binding]:
        """Those that any of upstream's new code would need, as far as imports can give that."""
        if len(stale.new.symbols) > 1 or not (statements := code.statements_of(stale.new.lines)):
            return
        for name in sorted(set().union(*map(global_names, statements)) - self._bound):
            with suppress(MergeConflict):
                yield from self._imports_of(name, stale, was_upstreams=False)

    def _require_kept(self, removed: set[str]) -> None:
        for name in sorted(removed):
            if is_needed_elsewhere(name, self._file, self._upgrade.project):
                raise MergeConflict(f"upstream has removed `{name}`, which your code uses")

    def _imports_of(self, name: str, stale: Stale, *, was_upstreams: bool) -> list[Binding]:
        source = _source_module(stale.new.release.resolver, stale.new.symbols[0].module)
        found = [origin for alias, origin in source.imports_for({name}) if alias == name]
        if is_builtin(name) and not found:
            return []
        if not found or name in source.variables:
            raise MergeConflict(f"upstream's new code uses `{name}`, which no import would give it")
        origin = found[0]
        futures = [pair for pair in source.imports_for(set()) if origin.for_types_only and pair[0] not in self._bound]
        if origin.for_types_only and name in self._bound_for_types:
            return futures
        if origin.module == source.module and self._fork_of == stale.old.target.module:
            raise MergeConflict(f"upstream's new code uses `{name}`, which this file lacks")
        if (own := self._own_or_vllms(origin, stale)) != origin:
            return [(name, own), *futures]
        if was_upstreams and name not in self._bound_for_types and is_vllm(origin.module) and not origin.for_types_only:
            raise MergeConflict(f"upstream's new code uses `{name}`, which your copy has done without")
        return [*((name, one) for one in found), *futures]

    def _own_or_vllms(self, origin: Origin, stale: Stale) -> Origin:
        """The plugin's own copy of what is imported, where this file takes other names from that copy's module."""
        new, old = stale.new.release, stale.old.release
        is_a_name = origin.name and is_vllm(origin.module)
        theirs = new.target(Target(origin.module, (origin.name or "",))).symbol if is_a_name else None
        if theirs is None or not theirs.path:
            return origin
        for file, name in self._versions_of(Target(theirs.module, theirs.path), stale):
            ours = self._upgrade.new.resolver.resolve(file.module, (name,)).symbol
            is_near = file is self._file or file.module in self._imported
            # A module that is imported only inside a function may import this one.
            is_loaded = file.module in self._loaded or (is_near and origin.for_types_only)
            if is_loaded and name == origin.name and file is not self._file:
                return origin._replace(module=file.module)
            was = old.target(Target(theirs.module, theirs.path)).symbol
            differs = ours and not (
                was and code.same_code(self._upgrade.new.resolver.lines_of(ours), old.resolver.lines_of(was))
            )
            is_patched_in = Target(theirs.module, theirs.path) in self._upgrade.assigned
            if (is_near or (differs and name == origin.name)) and not is_patched_in:
                where = "" if file is self._file else f" in {short_path(file.path)}"
                raise MergeConflict(f"upstream's new code uses `{origin.name}`, and you have your own `{name}`{where}")
        if not old.target(Target(theirs.module, theirs.path)).symbols:
            self._require_no_own_parts(theirs, stale)
        return origin

    def _require_no_own_parts(self, theirs: Symbol, stale: Stale) -> None:
        """What is new in vLLM may be made from vLLM's version of something of which this file uses the plugin's."""
        resolver = stale.new.release.resolver
        statement = code.statement_of(resolver.lines_of(theirs))
        for word in sorted(global_reads(statement)) if statement else ():
            part = resolver.reference(theirs.module, word).symbol
            for file, name in self._versions_of(Target(part.module, part.path), stale) if part and part.path else ():
                ours = self._upgrade.new.resolver.resolve(file.module, (name,)).symbol
                if (
                    ours
                    and (file is self._file or file.module in self._imported)
                    and is_vllm(part.module if part else "")
                ):
                    raise MergeConflict(
                        f"upstream's new `{theirs.path[-1]}` is made with vLLM's `{word}`, of which you have your own"
                    )

    def _versions_of(self, name: Target, stale: Stale) -> Iterator[tuple[PythonFile, str]]:
        """The plugin's top-level definitions that stand for it, the files that this one imports from first."""
        is_new = not stale.old.release.target(name).symbols
        for copy in self._copies:
            if len(copy.path) == 1 and copy.original == name:
                yield copy.file, copy.path[0]
            elif not copy.path and copy.original.module == name.module and copy.file is not self._file:
                ours = self._upgrade.new.resolver.resolve(copy.file.module, name.path).symbol
                # A copied file gains what is new in its original, if it is merged.
                if (ours and ours.module == copy.file.module) or (is_new and copy.file.module in self._imported):
                    yield copy.file, name.name


def _imports_in(node: ast.stmt | ast.Module) -> set[Binding]:
    return {binding for inner in all_statements(node) for binding in origins_in(inner, "")}


def _require_no_second_definition(merge: Merge) -> None:
    """Upstream may now assign a name, or define it under an `if`. That would take the place of the copy's."""
    before, after = syntax.parse_shared(merge.before).body, syntax.parse_shared(merge.after).body
    if merge.stale.copy.block:  # The names in question are those inside the class.
        before, after = getattr(before[0], "body", []), getattr(after[0], "body", [])
    own = {node.name for node in before if isinstance(node, syntax.Defining)}
    newly_bound = _bound_without_a_definition(after) - _bound_without_a_definition(before)
    assigning = ast.Assign, ast.AnnAssign, ast.If, ast.Try
    newly_assigned = _bound_by(after, *assigning) - _bound_by(before, *assigning)
    if twice := (own & newly_bound) | (_bound_by(after, ast.Import, ast.ImportFrom) & newly_assigned):
        raise MergeConflict(f"upstream now defines `{min(twice)}` in another way, which would take the place of yours")


def _bound_by(body: list[ast.stmt], *kinds: type[ast.stmt]) -> set[str]:
    return set(syntax.bound_names([node for node in body if isinstance(node, kinds)]))


def _bound_once_more(merge: Merge) -> set[str]:
    """The names that a forked file had, and that a new statement binds too."""
    before, after = (
        Counter(syntax.bound_names(syntax.parse_shared(text).body)) for text in (merge.before, merge.after)
    )
    return set(after - before) & set(before)


def _bound_without_a_definition(body: list[ast.stmt]) -> set[str]:
    return set(syntax.bound_names([node for node in body if not isinstance(node, syntax.Defining)]))


def _global_names(text: str) -> set[str]:
    if error := syntax.compile_error(text):
        raise MergeConflict(f"the merged code would not compile: {getattr(error, 'msg', error)}")
    return LexicalScope(syntax.parse_shared(text)).free_names
