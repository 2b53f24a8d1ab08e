"""The variants that could carry a patch's edits to another vLLM."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from mlu_patcher import syntax
from mlu_patcher.authoring.deriving.derive import Underivable, edits_of_target
from mlu_patcher.authoring.heirs import require_same_self
from mlu_patcher.authoring.merging import merge
from mlu_patcher.authoring.python_text import shift
from mlu_patcher.authoring.verdicts import Obsolete
from mlu_patcher.check import drift
from mlu_patcher.check.sources.contained import contained_edits
from mlu_patcher.check.workspace import Workspace
from mlu_patcher.editing import matching
from mlu_patcher.editing.definitions import definitions_of
from mlu_patcher.editing.engine import ModuleEditor
from mlu_patcher.editing.shapes import Shapes
from mlu_patcher.editing.text import Source, indent_of
from mlu_patcher.manifest.names import Target
from mlu_patcher.manifest.patch import Edit, Patch


def variants_of(patch: Patch, target: Target, workspace: Workspace, baseline: Workspace) -> Iterator[tuple[Patch, str]]:
    """Each with what was done for it, the surest first. `target` is the patch's own, followed if it has moved."""
    old, new = drift.locate(patch.target, baseline, workspace), drift.locate(target, workspace, baseline)
    if old is None or new is None:
        return
    homes = [(_as_defined(new), f"follows the move to `{_as_defined(new).target}`")]
    if heir := drift.logic_went_to(old, new):
        found = drift.locate(heir, workspace, baseline)
        homes += [(found, f"follows its code into `{heir}`")] if found else []
    for home, _ in homes:
        if len(contained_edits(patch, home.target, workspace, baseline)) == len(patch.edits):
            raise Obsolete
    # What is left in a delegate is only the way to the logic, even if `find` matches there.
    for home, move in reversed(homes):
        if home.target == heir:
            require_same_self("\n".join(edit.code for edit in patch.edits), old, home)
        moves = [move] if home.target != patch.target else []
        for variant, done in _at(patch, old, home):
            if moves or done:
                yield variant, " and ".join([*moves, *done])


def may_be_there_already(patch: Patch, workspace: Workspace) -> bool:
    """Whether upstream has the code that an edit would add. With no baseline, it may have gained that."""
    search = matching.search_in(Source(workspace.resolver.text(patch.target.module)), patch.target.path)
    return any(edit.operation != "replace" and matching.places_of(search, edit.code) for edit in patch.edits)


def _as_defined(version: drift.Version) -> drift.Version:
    """A name that its old module still imports, or a method that is now inherited, is edited where it is written."""
    symbol = version.symbols[0]
    return version._replace(target=Target(symbol.module, symbol.path))


def _at(patch: Patch, old: drift.Version, home: drift.Version) -> Iterator[tuple[Patch, list[str]]]:
    contained = contained_edits(patch, home.target, home.workspace, old.workspace)
    moved = replace(patch, target=home.target, based_on=home.workspace.release.as_baseline)
    rest = tuple(edit for edit in patch.edits if edit not in contained)
    yield replace(moved, edits=rest), ["drops the edits that upstream now contains"] if contained else []
    with suppress(Underivable, *syntax.UNPARSABLE):
        if edits := _merged_edits(patch, old, home):
            yield replace(moved, edits=tuple(edits)), ["merged with upstream's changes"]


def _merged_edits(patch: Patch, old: drift.Version, home: drift.Version) -> list[Edit]:
    """By a three-way merge of the edited code, for edits whose `find` has changed where the edit does not."""
    editor = ModuleEditor(old.workspace.resolver.text(patch.target.module))
    upstream = Source(home.workspace.resolver.text(home.target.module))
    base = _text_of(editor.source, patch.target)
    # The `using` names stay as they are written.
    if editor.apply(replace(patch, using=())).refusal:
        return []
    theirs = _text_of(upstream, home.target)
    merged = merge(base, _text_of(editor.source, patch.target), theirs)
    if merged is None:
        return []
    edits = edits_of_target(Source(theirs), Source(merged), home.target.path[-1:], Shapes)
    if not edits:
        raise Obsolete
    return edits


def _text_of(source: Source, target: Target) -> str:
    """With no margin."""
    if target.is_module:
        return source.text
    parts = [
        source.text[slice(*source.line_span(node))]
        for node in definitions_of(source.tree, target.path)
        if isinstance(node, ast.stmt)
    ]
    return "".join(shift(part.removesuffix("\n") + "\n", indent_of(part), "") for part in parts)
