"""The forms that could carry a patch's edits to another vLLM."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from mlu_patcher.analysis import drift
from mlu_patcher.analysis.release import Release
from mlu_patcher.check.fixes.copies.meanings import require_same_self, uses_of_self
from mlu_patcher.check.patches.edit_overlap import overlap_of
from mlu_patcher.edits import matching
from mlu_patcher.edits.definitions import definitions_of
from mlu_patcher.edits.deriving.derive import Underivable, edits_of_target
from mlu_patcher.edits.engine import editor_for
from mlu_patcher.manifest.names import Target
from mlu_patcher.manifest.patch import Edit, Patch
from mlu_patcher.merge.planning import MergeConflict
from mlu_patcher.merge.texts import merge
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import flush_left
from mlu_patcher.pycode.shapes import Shapes
from mlu_patcher.pycode.text import Source
from mlu_patcher.rebase.result import PatchOutcome


def attempts(patch: Patch, form: Patch, target: Target, release: Release, baseline: Release) -> Iterator[PatchOutcome]:
    """For edits that no longer fit as `form` has them, the surest first. `target` is where theirs is now."""
    old, new = drift.locate(patch.target, baseline, release), drift.locate(target, release, baseline)
    if old is None or new is None or not new.is_certain:
        return
    try:
        destination, move = _destination(patch, old, new)
    except MergeConflict as conflict:
        yield PatchOutcome(patch, "manual", str(conflict), diff=drift.difference(old, new))
        return
    if left := left_if_hoisted(patch, new.target, destination.target, release):
        yield left
        return
    overlap = overlap_of(form, destination.target, release, baseline)
    if len(overlap.contained) == len(patch.edits):
        yield PatchOutcome.obsolete(patch)
    if overlap.gained_elsewhere or overlap.shared_variables:
        return
    moves = [move] if destination.target != patch.target else []
    moved = replace(form, target=destination.target, based_on=release.source.as_baseline)
    rest = tuple(edit for edit in patch.edits if edit not in overlap.contained)
    if overlap.contained:
        done = " and ".join([*moves, "drops the edits that upstream now contains"])
        yield PatchOutcome(patch, "moved", done, replace(moved, edits=rest))
    elif moves:
        yield PatchOutcome(patch, "moved", move, moved)
    with suppress(Underivable, *syntax.UNPARSABLE):
        if edits := _merged_edits(replace(form, edits=rest), old, destination):
            done = " and ".join([*moves, "merged with upstream's changes"])
            yield PatchOutcome(patch, "moved", done, replace(moved, edits=tuple(edits)))


def _destination(patch: Patch, old: drift.TargetSource, new: drift.TargetSource) -> tuple[drift.TargetSource, str]:
    """What is left in a delegate is only the way to the logic, even if a `find` matches there."""
    name = drift.logic_went_to(old, new)
    if delegate := name and drift.locate(name, new.release, old.release):
        require_same_self([use for edit in patch.edits for use in uses_of_self(edit.code)], old, delegate)
        return delegate, f"follows its code into `{delegate.target}`"
    # A name that its old module still imports, or a method that is now inherited, is edited where it is written.
    defined = Target(new.symbols[0].module, new.symbols[0].path)
    return new._replace(target=defined), f"follows the move to `{defined}`"


def left_if_hoisted(patch: Patch, target: Target, destination: Target, release: Release) -> PatchOutcome | None:
    """A patch on one class does not follow its code into a base. `target` is where the patch's own is now."""
    owner, new_owner = (release.resolver.resolve(one.module, one.path[:-1]).symbol for one in (target, destination))
    ancestors = release.resolver.classes.source_ancestors(owner) if owner and owner.kind == "class" else []
    if new_owner == owner or new_owner not in ancestors:
        return None
    return PatchOutcome(patch, "manual", f"its code is now in `{destination}`, where it would change other classes too")


def may_be_there_already(patch: Patch, release: Release) -> bool:
    """Whether upstream has the code that an edit would add. With no baseline, it may have gained that."""
    search = matching.search_in(editor_for(release.resolver.text(patch.target.module)).source, patch.target.path)
    return any(edit.operation != "replace" and matching.places_of(search, edit.code) for edit in patch.edits)


def _merged_edits(patch: Patch, old: drift.TargetSource, destination: drift.TargetSource) -> list[Edit]:
    """By a three-way merge of the edited code, for edits whose `find` has changed where the edit does not."""
    editor = editor_for(old.release.resolver.text(patch.target.module))
    upstream = editor_for(destination.release.resolver.text(destination.target.module)).source
    then, now = (
        matching.search_in(editor.source, patch.target.path),
        matching.search_in(upstream, destination.target.path),
    )
    # Only the author knows whether a new match needs the edit too. A merge would take a `using` name for upstream's.
    finds = [*(edit.find for edit in patch.edits if edit.find), *dict(patch.using)]
    if any(len(matching.places_of(now, one)) > len(matching.places_of(then, one)) for one in finds):
        return []
    base = _text_of(editor.source, patch.target)
    # The `using` names stay as they are written.
    if editor.apply(replace(patch, using=()), compiling=False).refusal:
        return []
    ours, theirs = (
        _text_of(editor.source_around(patch.target.path), patch.target),
        _text_of(upstream, destination.target),
    )
    try:
        merged = merge(base, ours, theirs)
    except MergeConflict:
        return []
    # A merge also takes a deletion as done where upstream has only moved or reworded that code.
    if _size_of(merged) - _size_of(theirs) != _size_of(ours) - _size_of(base):
        return []
    return edits_of_target(Source(theirs), Source(merged), destination.target.path[-1:], Shapes)


def _size_of(text: str) -> int:
    return sum(1 for _ in syntax.walk(syntax.parse_shared(text)))


def _text_of(source: Source, target: Target) -> str:
    """With no margin."""
    if target.is_module:
        return source.text
    nodes = (node for node in definitions_of(source.tree, target.path) if isinstance(node, ast.stmt))
    return "".join(flush_left(source.text[slice(*source.line_span(node))].rstrip("\n").split("\n")) for node in nodes)
