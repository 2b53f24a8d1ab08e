"""Turning each copy of a project into edits, and writing them in its place."""

import ast
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from itertools import takewhile
from typing import NamedTuple, cast

from mlu_patcher.analysis.import_effects import chains_in, first_effect, is_reached_by_dots
from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.analysis.originals import is_copy_of_target
from mlu_patcher.analysis.patching import exclude_each_other
from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.release import Baselines, Release
from mlu_patcher.analysis.standalone_copy import KIND_DECORATORS
from mlu_patcher.check.patches.checker import Checker
from mlu_patcher.check.patches.targets import target_key
from mlu_patcher.convert.shrink.adapting import NotShrinkable, adapt_to_upstream, markers_as_comments
from mlu_patcher.convert.shrink.comments import read_comments, without_comments
from mlu_patcher.convert.shrink.removing import CopyToRemove, remove_unused
from mlu_patcher.edits.definitions import decorator_names, definitions_of, paths_overlap
from mlu_patcher.edits.deriving.derive import Underivable, edits_of_target
from mlu_patcher.edits.engine import ModuleEditor, editor_for
from mlu_patcher.manifest.errors import ManifestError
from mlu_patcher.manifest.names import Reference, Target
from mlu_patcher.manifest.patch import EDIT, NO_GUARDS, Edit, Patch
from mlu_patcher.manifest.plan import source_mismatch
from mlu_patcher.manifest.reader import read_manifest
from mlu_patcher.manifest.relations import Relations
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import flush_left, shift
from mlu_patcher.pycode.imports import imports_that_run, origins_in
from mlu_patcher.pycode.scopes import global_names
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
    text: str  # The copy, as it is to be in upstream's file.
    comments: list[str]  # The author's, for which the edits have no place.
    copy: CopyToRemove
    lines: int


class Shrinker:
    def __init__(self, project: Project, baselines: Baselines, default: Callable[[], Release]) -> None:
        """`default` gives the vLLM for a patch that has no `based_on`."""
        self._project, self._baselines, self._default = project, baselines, default
        self.changes = Changes()
        self._kept: dict[Patch, str] = {}  # With the reasons.
        self._edits_between, self._target_key = cache(_edits_between), cache(target_key)
        self._relations = Relations(project.all_patches)

    def run(self) -> list[Shrunk]:
        """Each round supposes that all the remaining copies go, and the next does without those that cannot."""
        patches = [patch for patch in self._project.patches if patch.action.discards_upstream and patch.replacement]
        while True:
            count = len(self._kept)
            drafts = self._round([patch for patch in patches if patch not in self._kept])
            if len(self._kept) == count:
                return [self._result(patch, drafts.get(patch)) for patch in patches]

    def _result(self, patch: Patch, draft: _Draft | None) -> Shrunk:
        if draft is None:
            return Shrunk(patch, detail=self._kept[patch])
        lines = len(lines_of(supply_of(draft.edited))) + len(draft.comments)
        return Shrunk(patch, draft.edited, "", draft.lines, lines)

    def _round(self, patches: list[Patch]) -> dict[Patch, _Draft]:
        self.changes, count = Changes(), len(self._kept)
        sides, drafts = {}, {}
        for patch in patches:
            with self._or_keep(patch):
                sides[patch] = _sides(patch, self._release_for(patch))
        per_target = Counter(patch.target for patch in self._project.all_patches)
        # Only where no other patch has its target does vLLM's name stand for just its code.
        alone = [patch for patch in sides if per_target[patch.target] == 1 and len(sides[patch][1].path) == 1]
        for patch, (ours, theirs) in sides.items():
            going = {str(sides[one][0]): sides[one][1] for one in alone if _applies_with(one, patch)}
            with self._or_keep(patch):
                if other := next((one for one in sides if _is_nested(theirs, sides[one][1])), None):
                    raise NotShrinkable(f"it overlaps with `{other.full_id}`, and as edits both would count")
                self._require_no_conflict(patch)
                drafts[patch] = self._draft(patch, ours, theirs, going, [one for one, _ in sides.values()])
        for manifest in dict.fromkeys(patch.manifest for patch in drafts):
            self._write_what_fits({patch: draft for patch, draft in drafts.items() if patch.manifest == manifest})
        drafts = {patch: draft for patch, draft in drafts.items() if patch not in self._kept}
        staying = remove_unused([draft.copy for draft in drafts.values()], self._project, self.changes)
        for patch, draft in drafts.items():
            if why := staying.get(draft.copy):
                self._kept[patch] = f"the copy would stay beside its edits, since {why}"
        if len(self._kept) == count:  # It is slow, and only the last round counts.
            self._verify(drafts)
        return drafts

    @contextmanager
    def _or_keep(self, patch: Patch) -> Iterator[None]:
        try:
            yield
        except NotShrinkable as reason:
            self._kept[patch] = str(reason)

    def _draft(
        self, patch: Patch, ours: Symbol, theirs: Symbol, going: dict[str, Symbol], copies: list[Symbol]
    ) -> _Draft:
        release = self._release_for(patch)
        resolver = release.resolver
        copy, original = flush_left(resolver.lines_of(ours)), flush_left(resolver.lines_of(theirs))
        text, using = adapt_to_upstream(patch, ours, theirs, release, going=going)
        for other in (one for one in self._project.all_patches if one.scope == "module"):
            if other.target.module == theirs.module and other.target.name in global_names(text):
                raise NotShrinkable(f"in vLLM's module, `{other.full_id}` gives `{other.target.name}` another meaning")
        if not is_copy_of_target(original, text):
            raise NotShrinkable("it is mostly its own code")
        above, below = _comments_around(resolver.text(ours.module), ours.path)
        comments = read_comments(above + text + below, comments_in(original))
        unmarked = without_comments(text, comments.of_markers)
        edits = self._edits_between(resolver.text(theirs.module), theirs.path, unmarked)
        if not edits:
            raise NotShrinkable("it is the same as upstream's code, so the patch can go")
        new_code = "\n".join(edit.code for edit in edits)
        using = {name: reference for name, reference in using.items() if re.search(rf"\b{name}\b", new_code)}
        assert patch.replacement is not None
        module = patch.replacement.module  # It may be that only the patch has imported it.
        if all(one.module != module for one in using.values()) and _must_run(ours, theirs, copies, resolver):
            using["_for_its_imports"] = Reference(module, ("__name__",))
        new_reasons = [one for one in dict.fromkeys(comments.reasons) if one not in (patch.reason or "")]
        reason = "; ".join(filter(None, [(patch.reason or "").rstrip(), *new_reasons])) if new_reasons else patch.reason
        edited = replace(patch, target=Target(theirs.module, theirs.path), action=EDIT, replacement=None)
        edited = replace(edited, edits=tuple(edits), using=tuple(using.items()), reason=reason)
        if len(lines_of(supply_of(edited))) > max(copy.count("\n"), _SHORT):
            raise NotShrinkable("its edits would be longer than it is")
        others = [comment for comment in comments.others if comment not in comments_in(new_code)]
        return _Draft(edited, text, others, _copy_at(patch, ours, release), copy.count("\n"))

    def _require_no_conflict(self, patch: Patch) -> None:
        """Edits of one target combine, where the runtime would have refused these."""
        release = self._release_for(patch)
        key = partial(self._target_key, release=release)
        for other in (one for one in self._project.all_patches if one is not patch and key(one) == key(patch)):
            is_on = (not release.version or other.admits(release.version)) and not source_mismatch(other, release.stock)
            conflicts = (one for one in self._relations.conflicts([patch, other], key) if one.over == "target")
            if is_on and not exclude_each_other(patch, other) and any(conflicts):
                raise NotShrinkable(f"it conflicts with `{other.full_id}` when both are on, and as edits it might not")

    def _release_for(self, patch: Patch) -> Release:
        baseline = self._baselines.of(patch)
        if isinstance(baseline, str):
            raise NotShrinkable(f"its `based_on` cannot be had: {baseline}")
        release = baseline or self._default()
        if release.version and not patch.admits(release.version):
            raise NotShrinkable(f"it is not for vLLM {release.version}, so it is no copy of what it replaces")
        return release

    def _verify(self, drafts: dict[Patch, _Draft]) -> None:
        project = self._project.with_patches({patch: [draft.edited] for patch, draft in drafts.items()})
        by_release: dict[Release, list[Patch]] = defaultdict(list)
        for patch in drafts:
            by_release[self._release_for(patch)].append(patch)
        for release, patches in by_release.items():
            checker = Checker(project, release, self._baselines, ignore_guards=True)
            results = checker.quick_results(drafts[patch].edited for patch in patches)
            for patch, result in zip(patches, results.values(), strict=True):
                with self._or_keep(patch):
                    _require_same_code(result.patch, release, drafts[patch].text)
                    for finding in (one for one in result.findings if one.severity == "error"):
                        raise NotShrinkable(f"as edits, {finding.message}")

    def _write_what_fits(self, drafts: dict[Patch, _Draft]) -> None:
        """They are of one manifest. Each writing reads it anew, so they are first tried all at once."""
        try:
            self._write(drafts)
        except NotShrinkable:
            for patch, draft in drafts.items():
                with self._or_keep(patch):
                    self._write({patch: draft})

    def _write(self, drafts: dict[Patch, _Draft]) -> None:
        first = next(iter(drafts))
        path, patch_set = first.manifest, first.patch_set
        meant = read_manifest(self.changes.read(path), path, patch_set)
        supplies, keys = {}, {}
        for index, patch in enumerate(one for one in self._project.patches if one.manifest == path):
            if draft := drafts.get(patch):
                meant[index] = draft.edited
                supplies[index], keys[index] = (
                    (supply_of(draft.edited), draft.comments),
                    _other_keys(patch, draft.edited),
                )
        text = ManifestText(self.changes.read(path), path)
        try:
            text.exchange_in_patches("replacement", supplies)
            text.set_in_patches(keys)
            written = read_manifest(text.text, path, patch_set)
        except Uneditable as refusal:
            raise NotShrinkable(str(refusal).partition("\n")[0]) from None
        except ManifestError:
            written = []
        if list(map(_meaning, written)) != list(map(_meaning, meant)):
            raise NotShrinkable("its entry shares keys with others through an anchor")
        self.changes.put(path, text.text)


def _other_keys(patch: Patch, edited: Patch) -> dict[str, object]:
    """What changes in its entry besides the code."""
    keys: dict[str, object] = {"action": str(EDIT)} if "action" in patch.key_locations else {}
    keys |= {"reason": edited.reason} if edited.reason != patch.reason else {}
    return keys | ({"id": patch.id, "target": str(edited.target)} if edited.target != patch.target else {})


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
    if _is_in_a_registered_class(ours.symbol, release.resolver):
        raise NotShrinkable(f"its class, `{ours.symbol.path[0]}`, may be registered as it is defined")
    return ours.symbol, theirs


def _is_in_a_registered_class(copy: Symbol, resolver: Resolver) -> bool:
    tree = syntax.parse_shared(resolver.text(copy.module))
    classes = [one for one in definitions_of(tree, copy.path[:1]) if copy.path[1:] and isinstance(one, ast.ClassDef)]
    return any(first_effect(ast.Module([cls], []), copy.module, resolver, cls.body) for cls in classes)


def _is_nested(first: Symbol, second: Symbol) -> bool:
    """Whether one is a class, and the other a part of that."""
    return first.module == second.module and first.path != second.path and paths_overlap(first.path, second.path)


def _applies_with(patch: Patch, other: Patch) -> bool:
    """Whether it is in force wherever the other is."""
    has_same_guards = all(guards in (NO_GUARDS, *other.guards) for guards in patch.guards)
    return has_same_guards and patch.patch_set == other.patch_set and not (patch.may_yield or patch.needs)


def _must_run(ours: Symbol, theirs: Symbol, copies: list[Symbol], resolver: Resolver) -> bool:
    """Whether the copy's module has an effect without these copies, or loads a submodule for the copy's own code."""
    tree, package = syntax.parse_shared(resolver.text(ours.module)), resolver.package_of(ours.module)
    gone = {node for one in copies if one.module == ours.module for node in definitions_of(tree, one.path)}
    own, upstreams = (chains_in(syntax.parse(flush_left(resolver.lines_of(one)))) for one in (ours, theirs))
    imports = [pair for node in syntax.walk_scope(tree.body) for pair in origins_in(node, package)]
    is_a_loader = any(is_reached_by_dots(one, own - upstreams, imports) for one in imports_that_run(tree, package))
    return is_a_loader or bool(first_effect(tree, ours.module, resolver, gone))


def _comments_around(module: str, path: tuple[str, ...]) -> tuple[str, str]:
    """Those just above a definition, and those after its last statement."""
    source = _with_markers_as_comments(module)
    start, end = source.line_span(cast(ast.stmt, definitions_of(source.tree, path)[0]))
    above = list(takewhile(lambda line: line.lstrip().startswith("#"), source.text[:start].splitlines(True)[::-1]))
    below = takewhile(lambda line: re.match(r"\s+#|\s*$", line), source.text[end:].splitlines(True))
    return "".join(above[::-1]), "".join(below)


@lru_cache(maxsize=2)
def _with_markers_as_comments(module: str) -> Source:
    return Source(markers_as_comments(module, ""))


def _edits_between(module: str, path: tuple[str, ...], text: str) -> list[Edit]:
    upstream = editor_for(module).source_around(path)
    try:
        return edits_of_target(upstream, _in_place_of(upstream, path, text), path, partial(_shapes_for, text))
    except Underivable:
        raise NotShrinkable("no unambiguous edits give its code") from None


def _shapes_for(text: str) -> Shapes:
    """Annotations count if a decorator may read them, as those of Triton and of torch's operators do."""
    names = (name for node in ast.walk(syntax.parse(text)) for name in decorator_names(node))
    return Shapes(with_filler=False, annotations="ignored" if KIND_DECORATORS.issuperset(names) else "as written")


def _require_same_code(edited: Patch, release: Release, copy: str) -> None:
    path = edited.target.path
    upstream = editor_for(release.resolver.text(edited.target.module)).source_around(path)
    editor, goal = ModuleEditor(upstream.text), _in_place_of(upstream, path, copy)
    if refusal := editor.apply(edited, compiling=False).refusal:
        raise NotShrinkable(f"as edits, {refusal.message}")
    tree, using = editor.source.tree, dict(edited.using)
    if not _shapes_for(copy).same(tree, goal.tree):
        raise NotShrinkable("the edited code would not equal it")
    for name in _using_names_read_on_import(tree):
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
    supply = patch.action, patch.replacement, patch.value, patch.using, edits
    return patch.id, patch.target, supply, patch.guards, patch.reason
