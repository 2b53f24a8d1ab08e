"""The variants that could carry a patch's edits to another vLLM."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from mlu_patcher import syntax
from mlu_patcher.authoring.deriving.derive import Underivable, edits_of_target
from mlu_patcher.authoring.heirs import require_same_self
from mlu_patcher.authoring.merging import merge
from mlu_patcher.authoring.python_text import flush_left
from mlu_patcher.authoring.verdicts import Obsolete
from mlu_patcher.check import drift
from mlu_patcher.check.sources.contained import overlap_of
from mlu_patcher.check.workspace import Workspace
from mlu_patcher.editing import matching
from mlu_patcher.editing.definitions import definitions_of
from mlu_patcher.editing.engine import ModuleEditor
from mlu_patcher.editing.merge.planning import Conflict
from mlu_patcher.editing.shapes import Shapes
from mlu_patcher.editing.text import Source
from mlu_patcher.manifest.names import Target
from mlu_patcher.manifest.patch import Edit, Patch


def variants_of(patch: Patch, target: Target, workspace: Workspace, baseline: Workspace) -> Iterator[tuple[Patch, str]]:
    """Each with what was done for it, the surest first. `target` is the patch's own, followed if it has moved."""
    old, new = drift.locate(patch.target, baseline, workspace), drift.locate(target, workspace, baseline)
    if old is None or new is None:
        return
    home, move = _new_home(patch, old, new)
    overlap = overlap_of(patch, home.target, workspace, baseline)
    if len(overlap.contained) == len(patch.edits):
        raise Obsolete
    moves = [move] if home.target != patch.target else []
    moved = replace(patch, target=home.target, based_on=workspace.release.as_baseline)
    if overlap.doubtful or overlap.shared_variables:
        return
    if overlap.contained:
        rest = tuple(edit for edit in patch.edits if edit not in overlap.contained)
        yield replace(moved, edits=rest), " and ".join([*moves, "drops the edits that upstream now contains"])
    elif moves:
        yield moved, move
    with suppress(Underivable, *syntax.UNPARSABLE):
        if edits := _merged_edits(patch, old, home):
            yield replace(moved, edits=tuple(edits)), " and ".join([*moves, "merged with upstream's changes"])


def _new_home(patch: Patch, old: drift.Version, new: drift.Version) -> tuple[drift.Version, str]:
    """What is left in a delegate is only the way to the logic, even if a `find` matches there."""
    name = drift.logic_went_to(old, new)
    if heir := name and drift.locate(name, new.workspace, old.workspace):
        require_same_self("\n".join(edit.code for edit in patch.edits), old, heir)
        return heir, f"follows its code into `{heir.target}`"
    # A name that its old module still imports, or a method that is now inherited, is edited where it is written.
    defined = Target(new.symbols[0].module, new.symbols[0].path)
    return new._replace(target=defined), f"follows the move to `{defined}`"


def may_be_there_already(patch: Patch, workspace: Workspace) -> bool:
    """Whether upstream has the code that an edit would add. With no baseline, it may have gained that."""
    search = matching.search_in(Source(workspace.resolver.text(patch.target.module)), patch.target.path)
    return any(edit.operation != "replace" and matching.places_of(search, edit.code) for edit in patch.edits)


def _merged_edits(patch: Patch, old: drift.Version, home: drift.Version) -> list[Edit]:
    """By a three-way merge of the edited code, for edits whose `find` has changed where the edit does not."""
    editor = ModuleEditor(old.workspace.resolver.text(patch.target.module))
    upstream = Source(home.workspace.resolver.text(home.target.module))
    base = _text_of(editor.source, patch.target)
    # The `using` names stay as they are written.
    if editor.apply(replace(patch, using=())).refusal:
        return []
    theirs = _text_of(upstream, home.target)
    try:
        merged = merge(base, _text_of(editor.source, patch.target), theirs)
    except Conflict:
        return []
    edits = edits_of_target(Source(theirs), Source(merged), home.target.path[-1:], Shapes)
    # A merge also takes a deletion as done where upstream has only moved that code away.
    deletions = [sum(not edit.code for edit in some) for some in (patch.edits, edits)]
    return edits if deletions[1] >= deletions[0] else []


def _text_of(source: Source, target: Target) -> str:
    """With no margin."""
    if target.is_module:
        return source.text
    nodes = (node for node in definitions_of(source.tree, target.path) if isinstance(node, ast.stmt))
    return "".join(flush_left(source.text[slice(*source.line_span(node))].rstrip("\n").split("\n")) for node in nodes)
