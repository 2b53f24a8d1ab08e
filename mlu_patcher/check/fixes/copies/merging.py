"""The merge of one stale copy, with its layout kept and its syntax verified."""

import ast
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from mlu_patcher.analysis import code
from mlu_patcher.analysis.copies import Stale
from mlu_patcher.analysis.drift import TargetSource
from mlu_patcher.analysis.import_edits import Binding
from mlu_patcher.analysis.names.symbols import shape_of
from mlu_patcher.analysis.standalone_copy import UPSTREAM, copy_function
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check.fixes.copies import respelling
from mlu_patcher.merge.flow import Flow, Step, flow_of
from mlu_patcher.merge.merger import Merger
from mlu_patcher.merge.nesting import Versions, nested_alike
from mlu_patcher.merge.own_lines import require_independent
from mlu_patcher.merge.planning import MergeConflict
from mlu_patcher.merge.statements import Side, Statement, standing_alone, whole_module
from mlu_patcher.merge.texts import is_merged_already
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.attributes import attribute_uses, is_private
from mlu_patcher.pycode.editor import flush_left
from mlu_patcher.pycode.scopes import global_names
from mlu_patcher.pycode.text import OverlapError, Splice


@lru_cache(maxsize=64)
def _side_of(file_text: str) -> Side:
    return Side(file_text, syntax.parse_shared(file_text))


@dataclass(eq=False)
class Merge:
    """Four versions of a function, class or file. `base` and `theirs` may be spelled as the copy is."""

    stale: Stale
    base: Statement
    ours: Statement
    theirs: Statement
    merged: Statement
    splices: list[Splice]  # In the copy's file.
    dropped_changes: list[str]  # Upstream's, in parts that the copy lacks.
    imports: list[Binding] = field(default_factory=list)

    @cached_property
    def before(self) -> str:
        return text_of(self.ours)

    @cached_property
    def after(self) -> str:
        return text_of(self.merged)

    @cached_property
    def changed_parts(self) -> list[Flow]:
        """The copy before and after. Of a class or a file, only the statements that differ."""
        versions = self.ours, self.merged
        if isinstance(self.ours.node, syntax.Function):
            return [flow_of(one.node) for one in versions]
        shared = set.intersection(*({one.side.key_of(node) for node in one.node.body} for one in versions))
        bodies = ([node for node in one.node.body if one.side.key_of(node) not in shared] for one in versions)
        return [Flow(ast.Module(body, [])) for body in bodies]

    @cached_property
    def added_steps(self) -> list[Step]:
        before, after = self.changed_parts
        return _only_in(after, before)

    @cached_property
    def removed_steps(self) -> list[Step]:
        before, after = self.changed_parts
        return _only_in(before, after)


def _only_in(flow: Flow, other: Flow) -> list[Step]:
    keys = {step.key for step in other.steps}
    return [step for step in flow.steps if step.key not in keys]


def text_of(version: Statement) -> str:
    """With no margin."""
    return version.text if isinstance(version.node, ast.Module) else flush_left(version.lines.split("\n"))


def merge_copy(stale: Stale, upgrade: Upgrade, renamed: Mapping[str, str]) -> Merge:
    """`renamed` gives upstream's name for each definition in a copied class or file. Raises MergeConflict."""
    file, block = stale.copy.file, stale.copy.block
    side = _side_of(file.text)
    ours = side.definition_at(block.first_line) if block else Statement(side, side.source.tree)
    base, theirs = (_original(version, stale, ours, upgrade) for version in (stale.old, stale.new))

    def has_source(name: str) -> bool:
        symbol = upgrade.new.resolver.reference(file.module, name).symbol
        return symbol is not None and symbol.kind in ("function", "class")

    try:
        if block and block.kind == "function":
            return _of_function(stale, base, ours, theirs, has_source)
        return _of_remainder(stale, base, ours, theirs, renamed)
    except OverlapError:
        raise MergeConflict("two of upstream's changes fall on one place in your copy") from None
    except syntax.UNPARSABLE as error:
        raise MergeConflict(f"the merged code would not parse: {getattr(error, 'msg', error)}") from None


def _of_remainder(
    stale: Stale, base: Statement, ours: Statement, theirs: Statement, renamed: Mapping[str, str]
) -> Merge:
    try:
        merger, merged = _verified(base, ours, theirs, lambda merger: merger.remainder(renamed))
    except MergeConflict:
        base, theirs = respelling.with_own_types(base, ours, theirs)
        merger, merged = _verified(base, ours, theirs, lambda merger: merger.remainder(renamed))
    return Merge(stale, base, ours, theirs, merged, merger.splices, merger.dropped_changes)


def _of_function(
    stale: Stale, base: Statement, ours: Statement, theirs: Statement, has_source: Callable[[str], bool]
) -> Merge:
    conflicts: list[MergeConflict] = []
    for versions, checked, passed_over in _forms(base, ours, theirs, has_source):
        try:
            merger, merged = _verified(*versions, Merger.function)
            is_changed = bool(merger.splices) or versions[1] is not ours
            if is_changed:
                require_independent(checked[0].node, ours.node, checked[1].node, merged.node)
        except MergeConflict as conflict:
            conflicts.append(conflict)
            continue
        start, end = ours.source.start_of_line(ours.start), ours.source.end_of_line(ours.end)
        splices = [Splice(start, end, _all_lines(merged))] if is_changed else []
        return Merge(stale, checked[0], ours, checked[1], merged, splices, [*merger.dropped_changes, *passed_over])
    raise conflicts[-1]


def _all_lines(function: Statement) -> str:
    """Of one that stands alone, with any comment that the merge has left above or below it."""
    return function.source.text.removeprefix("if True:\n" if function.indent else "").rstrip("\n")


def _forms(
    base: Statement, ours: Statement, theirs: Statement, has_source: Callable[[str], bool]
) -> Iterator[tuple[Versions, tuple[Statement, Statement], list[str]]]:
    """The versions to try, the plainest first.

    With each come upstream's two versions for telling own lines from upstream's, and what it leaves out of the change.
    """
    yield (base, ours, theirs), (base, theirs), []
    old, new = respelling.respelled_after_a_merge(base, ours, theirs, has_source)
    if is_merged_already(*(one.indent + one.text for one in (old, ours, new))):
        yield (theirs, ours, theirs), (base, theirs), []
    base, theirs = respelling.with_own_types(base, ours, theirs)
    base, theirs = respelling.with_own_variables(base, ours, theirs)
    theirs, passed_over = respelling.with_old_device_calls(base, ours, theirs)
    old, new = respelling.with_own_names(base, ours, theirs, has_source)
    yield (old, ours, new), (base, theirs), passed_over
    if (nested := nested_alike(old, ours, new)) != (old, ours, new):
        yield nested, (base, theirs), passed_over


def _verified(
    base: Statement, ours: Statement, theirs: Statement, run: Callable[[Merger], None]
) -> tuple[Merger, Statement]:
    """The text must have the tree that the same merge gives with no layout, and a second merge must change nothing."""

    def merge(*versions: Statement) -> tuple[Merger, Statement]:
        merger = Merger(*versions)
        run(merger)
        return merger, versions[1].spliced(merger.splices)

    merger, merged = merge(base, ours, theirs)
    if not merger.splices:
        return merger, merged
    if merged.key != merge(*map(_without_layout, (base, ours, theirs)))[1].key:
        raise MergeConflict("the merged text would not say what the merge means")
    try:
        again = merge(base, merged, theirs)[1]
    except (MergeConflict, OverlapError):
        return merger, merged
    if again.key != merged.key:
        raise MergeConflict("upstream's change fits your copy in more than one place")
    return merger, merged


def _without_layout(version: Statement) -> Statement:
    text = ast.unparse(version.node)
    return whole_module(f"{text}\n") if isinstance(version.node, ast.Module) else standing_alone(text)


def misplaced(merges: list[Merge]) -> Iterator[Merge]:
    """Of one file's merges, those that do not read as they should once all are made."""
    side = _side_of(merges[0].ours.source.spliced(splice for merge in merges for splice in merge.splices))
    for merge in merges:
        found = _definitions_at(side.source.tree, merge.stale.copy.path)
        inner = {other.stale.copy.path[len(merge.stale.copy.path) :][:1] for other in merges if other is not merge}
        names = {name for path in inner for name in path}
        if _outline(merge.merged, names) not in [_outline(Statement(side, node), names) for node in found]:
            yield merge


def _definitions_at(holder: ast.AST, path: tuple[str, ...]) -> list[ast.AST]:
    if not path:
        return [holder]
    named = (one for one in syntax.statements_in(holder) if isinstance(one, syntax.Defining) and one.name == path[0])
    return [found for node in named for found in _definitions_at(node, path[1:])]


def _outline(version: Statement, merged_apart: set[str]) -> object:
    """All of a function. Of a class or a file, all but the definitions that have a merge of their own."""
    if isinstance(version.node, syntax.Function):
        return version.key
    nodes = (node for node in syntax.statements_in(version.node) if not hasattr(node, "orelse"))
    plain = [node for node in nodes if not isinstance(node, ast.With | ast.Pass) and not syntax.is_text_statement(node)]
    return [
        name if (name := getattr(node, "name", "")) in merged_apart else version.side.key_of(node) for node in plain
    ]


def _original(version: TargetSource, stale: Stale, ours: Statement, upgrade: Upgrade) -> Statement:
    """In the form that the copy has: outside its class, or with the module's variables as `upstream.name`."""
    symbol, resolver = version.symbols[0], version.release.resolver
    if symbol.kind == "module":
        side = _side_of(resolver.text(symbol.module))
        return Statement(side, side.source.tree)
    assert stale.copy.block is not None
    own = upgrade.new.symbol_of(stale.copy.file, stale.copy.block)
    is_detached = len(symbol.path) > 1 and not ours.indent
    needs_its_class = is_detached and any(_needs_its_class(one.lines) for one in (stale.old, stale.new))
    shares_variables = any(use.owner == UPSTREAM for use in attribute_uses([ours.node]))
    if symbol.kind == "function" and (needs_its_class or shares_variables):
        keeps_kind = bool(own and shape_of(own.definition).binding)
        copy = copy_function(resolver, symbol, symbol.path[-1], stays_in_class=not is_detached, keeps_kind=keeps_kind)
        return Side(copy.code).definition_at(1)
    return _side_of(resolver.text(symbol.module)).definition_at(symbol.definition.first_line)


def _needs_its_class(lines: list[str]) -> bool:
    """Whether a method has code that `copy_function` writes otherwise outside its class."""
    statements = code.statements_of(lines)
    if any("__class__" in global_names(statement) for statement in statements):
        return True
    return any(use.owner == "super()" or is_private(use.name) for use in attribute_uses(statements))
