"""What merged code needs around it. A merge whose names would be missing, or mean something else, is refused."""

import warnings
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
from mlu_patcher.check.code.members import attributes_in, declarer_of
from mlu_patcher.check.code.reading.plugin import PythonFile
from mlu_patcher.check.workspace import is_vllm
from mlu_patcher.source.read.symbols import Symbol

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

    def first_without_its_attributes(self, drafts: list[Draft]) -> tuple[Draft, str] | None:
        """A merge that reads an attribute of `self` which nothing sets, or stops setting one that is read, and why."""
        changed = [(draft, _attributes(draft.before), _attributes(draft.after)) for draft in drafts]
        gained = {name for draft, _, (assigned, _) in changed for name in (*assigned, *_members(draft.after))}
        text = self._file.text
        for draft, (was_set, was_read), (is_set, is_read) in changed:
            owner, upstream = self._owners(draft.stale)
            resolver = self._comparison.now.resolver
            for name in sorted(is_read - was_read - gained):
                if (
                    owner
                    and upstream
                    and declarer_of(resolver, upstream, name)
                    and not declarer_of(resolver, owner, name)
                ):
                    return draft, f"upstream's new code uses `self.{name}`, which your class lacks"
            for name in sorted(was_set - is_set - gained):
                word = f"self.{name}"
                gone = sum(other.before.count(word) - other.after.count(word) for other in drafts)
                is_inherited = owner and any(
                    declarer_of(resolver, base, name) for base in resolver.classes.source_ancestors(owner)[1:]
                )
                if _count_in_class(text, draft, word) > gone and not is_inherited:
                    return draft, f"upstream no longer sets `{word}`, which your code uses"
        return None

    def _owners(self, stale: Stale) -> tuple[Symbol | None, Symbol | None]:
        """The class of `self` in the copy, and in the original. A free function takes the original's place."""
        now, block, symbol = self._comparison.now, stale.copy.block, stale.new.symbols[0]
        upstream = now.resolver.resolve(
            symbol.module, symbol.path[:-1] if symbol.kind == "function" else symbol.path
        ).symbol
        if block is None or upstream is None or upstream.kind != "class":
            return None, None
        classes = [one for one in self._file.blocks_at(block.line) if one.kind == "class"]
        for stand_in in self._comparison.stand_ins(now):
            if stand_in.block is block and stand_in.owner.kind == "class":
                return stand_in.owner, upstream
        return now.symbol_of(self._file, classes[-1]) if classes else upstream, upstream


def _count_in_class(text: str, draft: Draft, word: str) -> int:
    file, block = draft.stale.copy.file, draft.stale.copy.block
    classes = [one for one in file.blocks_at(block.line) if one.kind == "class"] if block else []
    return ("\n".join(file.code_of(classes[-1])) if classes else text).count(word)


def _global_names(text: str) -> set[str]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(text, "<merged>", "exec", dont_inherit=True)
        return global_names(text)
    except syntax.UNPARSABLE as error:
        raise Conflict(f"the merged code would not compile: {getattr(error, 'msg', error)}") from None


def _attributes(text: str) -> tuple[set[str], set[str]]:
    return attributes_in(text.split("\n"))


def _members(text: str) -> set[str]:
    """Of a class."""
    return {
        name
        for node in syntax.parse(text).body
        if hasattr(node, "bases")
        for name in syntax.bound_names(getattr(node, "body", ()))
    }
