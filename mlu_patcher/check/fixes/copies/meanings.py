"""Names in upstream's new code that would mean something else in the copy's file or class."""

import ast
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from mlu_patcher.analysis import code, drift
from mlu_patcher.analysis.members import attributes_in, declarer_of, own_member
from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.analysis.names.symbols import Scope, Symbol
from mlu_patcher.analysis.own_code import OwnCode
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check.fixes.copies.merging import Merge
from mlu_patcher.manifest.names import Target
from mlu_patcher.merge.planning import MergeConflict
from mlu_patcher.pycode import snippets, syntax
from mlu_patcher.pycode.attributes import AttributeUse, attribute_uses, is_private
from mlu_patcher.pycode.imports import Origin, origins_in
from mlu_patcher.pycode.scopes import all_statements

_STANDARD_TYPES = {"typing", "typing_extensions", "collections", "contextlib"}  # They have aliases of each other's.
_ARGUMENTS_IN_TYPING = {"Generator": 3, "AsyncGenerator": 2}  # Before Python 3.13, `typing` has no defaults for them.


class NameClashes(NamedTuple):
    """For one copy. Each method raises MergeConflict where a person is needed."""

    resolver: Resolver  # Of the plugin beside the new release.
    module: str  # The copy's.
    old: drift.TargetSource
    new: drift.TargetSource

    def require_same_meaning(self, name: str) -> None:
        """A plugin may have its own version of something of vLLM's. It cannot have one of what vLLM has only now."""
        our_scope = self.resolver.scope(self.module) or Scope({})
        if name not in our_scope.names or name == "logger":
            return
        if name in our_scope.conditional and name not in _scope_around(self.new).conditional:
            raise MergeConflict(f"upstream's new code uses `{name}`, which your file has only under a condition")
        ours, theirs = self._meanings(name)
        packages = {symbol.module.partition(".")[0] for symbol in (ours, theirs) if symbol}
        if self._is_the_same(ours, theirs) or (packages and packages <= _STANDARD_TYPES):
            return
        if packages & sys.stdlib_module_names or not self._was_in_the_baseline(name, theirs):
            raise MergeConflict(f"upstream's new code uses `{name}`, which means something else in your file")

    def require_type_arguments(self, before: ast.AST, after: ast.AST) -> None:
        """`collections.abc` takes a `Generator[int]`, and the alias in `typing` raises as it is imported."""
        for name in sorted(_lacking_arguments(after) - _lacking_arguments(before)):
            ours, theirs = self._meanings(name)
            if ours and ours.module == "typing" and not self._is_the_same(ours, theirs):
                raise MergeConflict(f"upstream's new `{name}[...]` has fewer arguments than your `typing.{name}` needs")

    def means_the_same(self, name: str) -> bool:
        """Whether the copy's file takes the name as upstream now does, or does not have it."""
        ours, theirs = self._meanings(name)
        return (
            name == "logger"
            or name not in (self.resolver.scope(self.module) or Scope({})).names
            or self._is_the_same(ours, theirs)
        )

    def require_same_source(self, name: str) -> None:
        """Upstream may now take a name from another module, while the copy's file has the one that it used to."""
        ours, theirs = self._meanings(name)
        was = self.old.release.resolver.reference(self.old.symbols[0].module, name).symbol
        if ours and theirs and str(ours) == str(was) and is_vllm(ours.module) and not self.means_the_same(name):
            raise MergeConflict(f"upstream's `{name}` is now `{theirs}`, and your file has `{ours}`")

    def _meanings(self, name: str) -> list[Symbol | None]:
        """In the copy's file, and in the new original's."""
        return [self.resolver.reference(module, name).symbol for module in (self.module, self.new.symbols[0].module)]

    def require_relative_imports(self, before: str, after: str) -> None:
        """In the plugin they start from its own package, which may or may not be laid out as vLLM's is."""
        for origin in sorted(self._relative_imports(after) - self._relative_imports(before)):
            if self.resolver.resolve(origin.module, (origin.name or "",)).state != "present":
                raise MergeConflict(
                    f"upstream's new relative import would mean `{origin.full_name}`, which you do not have"
                )

    def _is_the_same(self, ours: Symbol | None, theirs: Symbol | None) -> bool:
        if ours is None or theirs is None:
            return False
        if str(ours).replace(":", ".") == str(theirs).replace(":", "."):  # `from a import b` is `import a.b as b`.
            return True
        has_code = {ours.kind, theirs.kind} <= {"function", "class", "value"}
        return has_code and code.same_code(self.resolver.lines_of(ours), self.resolver.lines_of(theirs))

    def _was_in_the_baseline(self, name: str, theirs: Symbol | None) -> bool:
        """In the original's module, or in another of vLLM's."""
        if name in _scope_around(self.old).names:
            return True
        return bool(theirs and drift.locate(Target(theirs.module, theirs.path), self.old.release, self.new.release))

    def _relative_imports(self, text: str) -> set[Origin]:
        statements = all_statements(syntax.parse_shared(text))
        nodes = (node for node in statements if isinstance(node, ast.ImportFrom) and node.level)
        return {origin for node in nodes for _, origin in origins_in(node, self.resolver.package_of(self.module))}


def _lacking_arguments(tree: ast.AST) -> Counter[str]:
    subscripts = (node for node in syntax.walk(tree) if isinstance(node, ast.Subscript))
    given = ((syntax.dotted(one.value) or "", len(getattr(one.slice, "elts", [one]))) for one in subscripts)
    return Counter(name for name, count in given if count < _ARGUMENTS_IN_TYPING.get(name, 0))


def _scope_around(version: drift.TargetSource) -> Scope:
    return version.release.resolver.scope(version.symbols[0].module) or Scope({})


def require_same_members(merge: Merge, upgrade: Upgrade, own: OwnCode) -> None:
    """For what upstream's new code finds on `self` or `super()`."""
    copy, original, resolver = merge.stale.copy, merge.stale.new.symbols[0], upgrade.new.resolver
    path = original.path[:-1] if original.kind == "function" else original.path
    upstreams = resolver.resolve(original.module, path).symbol
    if copy.block is None or upstreams is None or upstreams.kind != "class" or not merge.splices:
        return
    of_self = None if merge.stale.is_delegate else own.class_of_self(copy.file, copy.block)
    if of_self is None:
        return
    for reason in [
        *_inside_a_subclass(merge, of_self, upstreams, resolver),
        *_members(merge, of_self, upstreams, resolver),
    ]:
        raise MergeConflict(reason)


def _inside_a_subclass(merge: Merge, of_self: Symbol, upstreams: Symbol, resolver: Resolver) -> Iterator[str]:
    """Python takes the meaning of `super()` and of a private name from the class that they are written in."""
    copy = merge.stale.copy
    written_in = [one for one in copy.file.blocks_at(copy.block.line) if one.kind == "class"] if copy.block else []
    if not written_in or str(upstreams) not in map(str, resolver.classes.source_ancestors(of_self)):
        return
    for name in _new_in(merge, lambda use: use.owner == "super()"):
        if is_vllm(of_self.module) or own_member(resolver, upstreams, name):
            yield f"upstream's new `super().{name}` would mean something else in your class"
    if written_in[-1].path[-1] != upstreams.path[-1]:
        for name in _new_in(merge, lambda use: is_private(use.name)):
            yield f"upstream's new code uses `{name}`, which is private to its class"


def _members(merge: Merge, of_self: Symbol, upstreams: Symbol, new: Resolver) -> Iterator[str]:
    baseline, original = merge.stale.old.release.resolver, merge.stale.old.symbols[0]
    earlier = baseline.resolve(original.module, original.path[: len(upstreams.path)]).symbol
    bases = {str(base) for base in new.classes.source_ancestors(of_self)}
    gained = set(syntax.bound_names(merge.merged.node.body)) if isinstance(merge.merged.node, ast.ClassDef) else set()
    for name in _new_in(merge, lambda use: use.owner == "self" and not use.is_write):
        ours, theirs = (new.classes.member(cls, name).symbol for cls in (of_self, upstreams))
        if not (ours and theirs):
            continue
        if is_vllm(ours.module):
            is_overridden = theirs.kind == "function" and str(declarer_of(new, upstreams, name)) not in bases
            if is_overridden and name not in gained:
                yield f"upstream's new code uses its own `self.{name}`, where your class has only a base's"
        elif earlier and earlier.kind == "class" and not declarer_of(baseline, earlier, name):
            # A member that the plugin's class had before vLLM's did is no version of that one.
            is_the_same = code.same_code(new.lines_of(ours), new.lines_of(theirs))
            if not is_the_same:
                yield f"upstream's new code uses its new `self.{name}`, and your class has one of its own"


def _new_in(merge: Merge, counts: Callable[[AttributeUse], bool]) -> list[str]:
    before, after = (
        Counter(use.name for use in attribute_uses([one.node]) if counts(use)) for one in (merge.ours, merge.merged)
    )
    return sorted(after - before)


def uses_of_self(text: str, but_for: str = "") -> Iterator[str]:
    """The attribute of each `self` in a piece of code, or "" where it is passed on. Lines of `but_for` do not count."""
    if reading := snippets.first_reading(text):
        skipped, lines = set(but_for.split("\n")), reading.text.split("\n")
        attributes = {use.node.value: use.name for use in attribute_uses([reading.tree])}
        for node in ast.walk(reading.tree):
            if isinstance(node, ast.Name) and node.id == "self" and lines[node.lineno - 1] not in skipped:
                yield attributes.get(node, "")
    elif "self" in text:
        yield ""


def require_same_self(own_uses: Iterable[str], old: drift.TargetSource, delegate: drift.TargetSource) -> None:
    """In another class `self` is another object, so it must have each attribute that the copy's own lines use."""
    before, after = old.symbols[0], delegate.symbols[0]
    if before.path[:-1] == after.path[:-1]:
        return
    resolver = delegate.release.resolver
    owner = resolver.resolve(after.module, after.path[:-1]).symbol
    ancestors = resolver.classes.ancestors(owner) if owner and owner.kind == "class" else []
    classes = [ancestor.symbol for ancestor in ancestors if ancestor.symbol]
    of_classes = [attributes_in(resolver.lines_of(cls)) for cls in classes]
    known = {name for one in of_classes for name in (*one.assigned, *one.read)}
    known.update(name for cls in classes[:1] for name in resolver.classes.names(cls))
    for attribute in own_uses:
        if attribute not in known:
            used = f"self.{attribute}".rstrip(".")
            raise MergeConflict(
                f"the old logic is now in `{delegate.target}`, where the patch's `{used}` means something else"
            )
