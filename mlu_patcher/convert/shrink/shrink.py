"""Turning each copy of a project into edits, and writing them in its place."""

import ast
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.analysis.originals import is_copy_of_target
from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.release import Baselines, Release
from mlu_patcher.analysis.standalone_copy import KIND_DECORATORS
from mlu_patcher.check.patches.checker import Checker
from mlu_patcher.convert.shrink.adapting import NotShrinkable, adapt_to_upstream
from mlu_patcher.convert.shrink.removing import CopyToRemove, remove_unused
from mlu_patcher.edits.definitions import decorator_names, definitions_of
from mlu_patcher.edits.deriving.derive import Underivable, edits_of_target
from mlu_patcher.edits.engine import ModuleEditor
from mlu_patcher.manifest.errors import ManifestError
from mlu_patcher.manifest.names import Target
from mlu_patcher.manifest.patch import EDIT, Patch
from mlu_patcher.manifest.reader import read_manifest
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import flush_left, shift
from mlu_patcher.pycode.shapes import Shapes, is_using_variable
from mlu_patcher.pycode.snippets import comments_in
from mlu_patcher.pycode.text import Source, Splice
from mlu_patcher.releases.trees import Folder
from mlu_patcher.writing.changes import Changes
from mlu_patcher.writing.yaml_text import ManifestText, Uneditable
from mlu_patcher.writing.yaml_writing import lines_of, supply_of

_SHORT = 12  # Lines. So few edits are worth having even in the place of a shorter copy.


@dataclass
class Shrunk:
    """What became of one replacement."""

    patch: Patch
    edited: Patch | None = None
    detail: str = ""
    lines_before: int = 0
    lines_after: int = 0


class _Draft(NamedTuple):
    edited: Patch
    comments: list[str]  # The author's, for which the edits have no place.
    copy: CopyToRemove
    lines: int


class Shrinker:
    def __init__(self, project: Project, baselines: Baselines, default: Callable[[], Release]) -> None:
        """`default` gives the vLLM for a patch that has no `based_on`."""
        self._project, self._baselines, self._default = project, baselines, default
        self.changes = Changes()

    def run(self) -> list[Shrunk]:
        results, copies = [], {}
        for patch in self._project.patches:
            if not (patch.action.discards_upstream and patch.replacement):
                continue
            try:
                draft = self._draft(patch)
                lines = self._write(patch, draft)
            except NotShrinkable as reason:
                results.append(Shrunk(patch, detail=str(reason)))
            else:
                results.append(Shrunk(patch, draft.edited, "", draft.lines, lines))
                copies[patch] = draft.copy
                self._project = self._project.with_patches({patch: [draft.edited]})
        staying = remove_unused(list(copies.values()), self._project, self.changes)
        for result in results:
            if result.patch in copies and (why := staying.get(copies[result.patch])):
                result.detail = f"the copy stays, since {why}"
        return results

    def _draft(self, patch: Patch) -> _Draft:
        release = self._release_for(patch)
        resolver, (ours, theirs) = release.resolver, _sides(patch, release)
        copy, original = flush_left(resolver.lines_of(ours)), flush_left(resolver.lines_of(theirs))
        _require_no_effects_of_import(patch, ours, release)
        text, using = adapt_to_upstream(patch, ours, theirs, release)
        if not is_copy_of_target(original, text):
            raise NotShrinkable("it is mostly its own code")
        upstream = Source(resolver.text(theirs.module))
        goal = _in_place_of(upstream, theirs.path, text)
        shapes = partial(
            Shapes, with_filler=False, annotations="as written" if _may_read_annotations(text) else "ignored"
        )
        try:
            edits = edits_of_target(upstream, goal, theirs.path, shapes)
        except Underivable:
            raise NotShrinkable("no unambiguous edits give its code") from None
        if not edits:
            raise NotShrinkable("it is the same as upstream's code, so the patch can go")
        new_code = "\n".join(edit.code for edit in edits)
        needed = tuple((name, reference) for name, reference in using.items() if re.search(rf"\b{name}\b", new_code))
        target = Target(theirs.module, theirs.path)
        edited = replace(patch, target=target, action=EDIT, replacement=None, edits=tuple(edits), using=needed)
        if len(lines_of(supply_of(edited))) > max(copy.count("\n"), _SHORT):
            raise NotShrinkable("its edits would be longer than it is")
        _require_same_code(edited, upstream, goal, shapes())
        self._require_clean_check(patch, edited, release)
        known = {*comments_in(original), *comments_in(new_code)}
        comments = [comment for comment in comments_in(text) if comment not in known]
        return _Draft(edited, comments, _copy_at(patch, ours, release), copy.count("\n"))

    def _release_for(self, patch: Patch) -> Release:
        baseline = self._baselines.of(patch)
        if isinstance(baseline, str):
            raise NotShrinkable(f"its `based_on` cannot be had: {baseline}")
        release = baseline or self._default()
        if release.version and not patch.admits(release.version):
            raise NotShrinkable(f"it is not for vLLM {release.version}, so it is no copy of what it replaces")
        return release

    def _require_clean_check(self, patch: Patch, edited: Patch, release: Release) -> None:
        project = self._project.with_patches({patch: [edited]})
        findings = (
            Checker(project, release, self._baselines, ignore_guards=True).quick_results([edited])[edited].findings
        )
        for finding in findings:
            if finding.severity == "error":
                raise NotShrinkable(f"as edits, {finding.message}")

    def _write(self, patch: Patch, draft: _Draft) -> int:
        """Returns the number of lines that it has written."""
        path, edited = patch.manifest, draft.edited
        before = read_manifest(self.changes.read(path), path, patch.patch_set)
        index = [other for other in self._project.patches if other.manifest == path].index(patch)
        text = ManifestText(self.changes.read(path), path)
        keys = supply_of(edited)
        try:
            text.exchange_in_patch(index, "replacement", keys, draft.comments)
            if "action" in patch.key_locations:
                text.set_in_patch(index, "action", str(EDIT))
            if edited.target != patch.target:
                text.set_in_patch(index, "id", patch.id)
                text.set_in_patch(index, "target", str(edited.target))
            after = read_manifest(text.text, path, patch.patch_set)
        except Uneditable as refusal:
            raise NotShrinkable(str(refusal).partition("\n")[0]) from None
        except ManifestError:
            after = []
        if list(map(_meaning, after)) != list(map(_meaning, [*before[:index], edited, *before[index + 1 :]])):
            raise NotShrinkable("its entry shares keys with others through an anchor")
        self.changes.put(path, text.text)
        return len(lines_of(keys)) + len(draft.comments)


def _sides(patch: Patch, release: Release) -> tuple[Symbol, Symbol]:
    """The copy and upstream's definition."""
    assert patch.replacement is not None
    answer, ours = release.target(patch.target, patch), release.own_code(patch.replacement, patch)
    if answer.symbol is None or ours.symbol is None:
        raise NotShrinkable(answer.reason if answer.symbol is None else ours.reason)
    theirs = answer.symbol
    if patch.target.key is not None or theirs.kind not in ("function", "class") or ours.symbol.kind != theirs.kind:
        raise NotShrinkable("it is no copy of a function or class")
    if answer.inherited or patch.scope != "everywhere" or theirs.path[-1] != patch.target.name:
        raise NotShrinkable("an edit would change the definition for others that share it")
    if "conflict" in patch.ignore:
        raise NotShrinkable("it lies on top of another replacement")
    for symbol in (ours.symbol, theirs):
        found = definitions_of(syntax.parse_shared(release.resolver.text(symbol.module)), symbol.path)
        if len(found) != 1 or len(answer.symbols) > 1 or not isinstance(found[0], syntax.Defining):
            raise NotShrinkable(f"`{'.'.join(symbol.path)}` is not one plain definition")
    if ours.symbol.module.partition(".")[0] == patch.target.package:
        raise NotShrinkable("the replacement is upstream's own code")
    return ours.symbol, theirs


def _require_no_effects_of_import(patch: Patch, ours: Symbol, release: Release) -> None:
    """A file beside the manifest may run only because the patch names it."""
    assert patch.replacement is not None
    body = syntax.parse_shared(release.resolver.text(ours.module)).body
    for node in syntax.walk_scope(body) if patch.replacement.module.startswith(".") else ():
        is_call = isinstance(node, ast.Expr) and not syntax.is_text_statement(node)
        if is_call or (isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load)):
            raise NotShrinkable(f"importing its module also runs line {vars(node)['lineno']}, which an edit would not")


def _may_read_annotations(text: str) -> bool:
    """Whether it has a decorator that may, as those of Triton and of torch's operators do."""
    names = (name for node in ast.walk(syntax.parse(text)) for name in decorator_names(node))
    return not KIND_DECORATORS.issuperset(names)


def _require_same_code(edited: Patch, upstream: Source, goal: Source, shapes: Shapes) -> None:
    editor = ModuleEditor(upstream.text)
    if refusal := editor.apply(edited).refusal:
        raise NotShrinkable(f"as edits, {refusal.message}")
    if not shapes.same(editor.source.tree, goal.tree):
        raise NotShrinkable("the edited code would not equal it")
    using = dict(edited.using)
    for name in _using_names_read_on_import(editor.source.tree):
        if using[name].module.partition(".")[0] not in sys.stdlib_module_names:
            raise NotShrinkable(f"as edits, it would need `{using[name]}` while vLLM is half imported")


def _using_names_read_on_import(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Attribute) and is_using_variable(node.value):
        yield node.attr
    later = node.body if isinstance(node, syntax.Function) else []
    for child in ast.iter_child_nodes(node):
        if child not in later:
            yield from _using_names_read_on_import(child)


def _in_place_of(upstream: Source, path: tuple[str, ...], text: str) -> Source:
    (node,) = definitions_of(upstream.tree, path)
    assert isinstance(node, ast.stmt)
    start, end = upstream.line_span(node)
    return Source(upstream.spliced([Splice(start, end, shift(text, "", upstream.indent_at(start)))]))


def _copy_at(patch: Patch, ours: Symbol, release: Release) -> CopyToRemove:
    tree = release.resolver.tree_of(ours.module)
    roots = (patch.patch_set.folder, *([tree.root] if isinstance(tree, Folder) else []))
    return CopyToRemove(release.resolver.location(ours.module, 1).file, ours.path, roots)


def _meaning(patch: Patch) -> object:
    edits = [edit.meaning for edit in patch.edits]
    return patch.id, patch.target, patch.action, patch.replacement, patch.value, patch.using, edits, patch.guards
