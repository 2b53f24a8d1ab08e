"""Whether upstream has come to contain an edit, as it does a backported fix."""

import ast

from mlu_patcher import syntax
from mlu_patcher.check.workspace import Workspace
from mlu_patcher.editing import matching
from mlu_patcher.editing.engine import ModuleEditor
from mlu_patcher.editing.nearest import nearest
from mlu_patcher.editing.places.base import Search
from mlu_patcher.editing.text import Source
from mlu_patcher.manifest import snippets
from mlu_patcher.manifest.names import Target
from mlu_patcher.manifest.patch import Edit, Patch
from mlu_patcher.source.cache import remember


def contained_edits(patch: Patch, target: Target, workspace: Workspace, baseline: Workspace) -> list[Edit]:
    """Those of its edits that the workspace has at `target` without them, and that the baseline lacks."""
    then, now = baseline.resolver.text(patch.target.module), workspace.resolver.text(target.module)
    if then == now or patch.using:  # Upstream cannot have the patch's own names.
        return []
    key = ("contained", then, now, str(patch.target), str(target), ascii([edit.meaning for edit in patch.edits]))
    return [patch.edits[index] for index in remember(key, lambda: _positions(patch, target, then, now))]


def _positions(patch: Patch, target: Target, then: str, now: str) -> list[int]:
    try:
        editor, upstream = ModuleEditor(then), matching.search_in(Source(now), target.path)
    except syntax.UNPARSABLE:
        return []
    original = matching.search_in(editor.source, patch.target.path)
    refusal = editor.apply(patch).refusal
    if not upstream.roots or (refusal and refusal.code == "target-missing"):
        return []
    edited = None if refusal else matching.search_in(editor.source, patch.target.path)
    return [index for index, edit in enumerate(patch.edits) if _is_contained(edit, original, edited, upstream)]


def _is_contained(edit: Edit, original: Search, edited: Search | None, upstream: Search) -> bool:
    """Upstream has gained what the edit brings, and lost what it takes away."""
    if edit.operation == "replace" and edit.find is not None:
        left = _count(edited, edit.find) if edited else 0
        if _count(upstream, edit.find) > left:
            return False
    if snippets.is_blank(edit.code):
        # Code that is gone may only have been reworded, so nothing like it may be left.
        return edit.operation == "replace" and _is_gone_without_trace(edit, original, upstream)
    pieces = _pieces_of(edit.code)
    gains = [_count(upstream, piece) - _count(original, piece) for piece in pieces]
    wanted = [_count(edited, piece) - _count(original, piece) if edited else edit.matches for piece in pieces]
    return any(gain > 0 for gain in wanted) and all(gain >= want for gain, want in zip(gains, wanted, strict=True))


def _count(search: Search, code: str) -> int:
    return len(matching.places_of(search, code))


def _pieces_of(code: str) -> list[str]:
    """Upstream may have put other code between the statements."""
    reading = snippets.reading(code, "statements")
    if reading is None or len(reading.tree.body) < 2:
        return [code]
    return [ast.unparse(node) for node in reading.tree.body if not syntax.is_text_statement(node)] or [code]


def _is_gone_without_trace(edit: Edit, original: Search, upstream: Search) -> bool:
    assert edit.find is not None
    found = nearest(upstream, edit.find)
    return found is None or _count(original, found.text) > 0
