"""Applying the edits of several patches to one module's source: each patch wholly, or not at all."""

import ast
import copy
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from types import CodeType
from typing import NamedTuple, cast

from mlu_patcher.edits import effects, matching, sites
from mlu_patcher.edits.definitions import (
    Path,
    all_definitions,
    decorator_names,
    definitions_of,
    paths_overlap,
    why_undefined,
)
from mlu_patcher.edits.excerpts import EditedText, Narrowed
from mlu_patcher.edits.matching import nearest
from mlu_patcher.edits.outcomes import NOTE_CALL, EditOutcome, EditProblem, EditSite, never_run, using_variable
from mlu_patcher.edits.places import expressions, statements
from mlu_patcher.edits.places.base import Place, Search, Unfit
from mlu_patcher.manifest.patch import Edit, Patch
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.snippets import MAX_TEXT as MAX_TEXT
from mlu_patcher.pycode.text import Source, Splice, spliced

_LONGEST_QUOTE = 200
_MOST_LINES_NAMED = 10
_NOT_IN_AN_EXCERPT = EditProblem("edit-missing", "it is to be tried in the whole module")


class _Refused(Exception):
    def __init__(self, remark: EditProblem) -> None:
        self.remark = remark


class _Made(NamedTuple):
    """An edit that has gone in."""

    patch: Patch
    edit: Edit
    before: tuple[str, list[Splice]]
    appended: list[str]


class ModuleEditor:
    """`source` is the module with the patches so far. A copy of it goes its own way.

    Making one raises what the parser does.
    """

    def __init__(self, text: str, filename: str = "<edited>") -> None:
        if len(text) > MAX_TEXT:
            raise syntax.TooLarge("it is larger than 1 MiB")
        self._text = EditedText(Source(text))
        self._filename = filename
        self._code: CodeType | None = None
        self._made: tuple[_Made, ...] = ()

    @property
    def source(self) -> Source:
        return self._text.whole

    def source_around(self, path: Path) -> Source:
        """The module, or only as much of it as has this definition."""
        narrowed = self._text.narrowed(path)
        return narrowed.excerpt.source if narrowed else self.source

    def apply_all(self, patches: Sequence[Patch]) -> list[EditOutcome]:
        """Compiling is slow, so it is done once, and for each half again only if that leads to a refusal."""
        if len(patches) <= 1:
            return list(map(self.apply, patches))
        before = (self._text, self._code, self._made)
        outcomes = [self.apply(patch, compiling=False) for patch in patches]
        try:
            return self._with_sites(patches, outcomes)
        except (_Refused, *syntax.UNPARSABLE):
            self._text, self._code, self._made = before
            return [*self.apply_all(patches[: len(patches) // 2]), *self.apply_all(patches[len(patches) // 2 :])]

    def apply(self, patch: Patch, *, compiling: bool = True) -> EditOutcome:
        before = (self._text, self._code, self._made)
        try:
            outcome = self._apply_in_excerpt(patch) or self._apply(patch, None)
            if not compiling:
                return outcome
            self._compile(patch)
            return self._with_sites([patch], [outcome])[0]
        except _Refused as refused:
            self._text, self._code, self._made = before
            return EditOutcome(refused.remark)

    def to_run(self, patches: Sequence[Patch], outcomes: Sequence[EditOutcome]) -> tuple[CodeType, list[EditOutcome]]:
        """The code for this interpreter, and the outcomes with the sites that running it must confirm."""
        by_patch = self._sites([tuple(sys.version_info)])
        found = [[] if "no-effect" in patch.ignore else by_patch[patch] for patch in patches]
        tree = sites.reporting(self.source, [site for own in found for site in own])
        code = (
            compiled(tree or self.source.text, self._filename, -1) if tree or sys.flags.optimize else self._compiled()
        )
        return code, [outcome._replace(sites=own) for outcome, own in zip(outcomes, found, strict=True)]

    def written(self) -> Iterator[tuple[list[int], Patch, int]]:
        """Each stretch that an edit has written, with its patch and its index there. Later edits come later.

        A stretch is two pairs of a line and a column, as the parser counts them.
        """
        source = self.source

        def place(position: int) -> tuple[int, int]:
            return source.line_at(position), len(source.text[source.start_of_line(position) : position].encode())

        for owner, start, end in source.marks:
            text = source.text[start:end]
            if code := text.strip():
                start += text.index(code)
                yield ([*place(start), *place(start + len(code))], *cast(tuple[Patch, int], owner))

    def track_calls(self, patch: Patch) -> bool:
        """Have the patch's target note that it is called. Not a kernel, whose compiler would read that line too."""
        path, note = patch.target.path, f"{using_variable(patch)}.{NOTE_CALL}()"
        found = definitions_of(self.source.tree, path)
        is_kernel = any("jit" in name for node in found for name in decorator_names(node))
        if is_kernel or not found or not all(isinstance(node, syntax.Function) for node in found):
            return False
        for position in range(len(found)):
            self._text = EditedText(matching.prepended(self.source, path, position, note))
        self._code = None
        return True

    def _apply_in_excerpt(self, patch: Patch) -> EditOutcome | None:
        """What does not go in here is tried in the whole module, whose lines a refusal has to name."""
        before = (self._text, self._code, self._made)
        with suppress(_Refused, *syntax.UNPARSABLE):
            if narrowed := self._text.narrowed(patch.target.path):
                return self._apply(patch, narrowed)
        self._text, self._code, self._made = before
        return None

    def _apply(self, patch: Patch, narrowed: Narrowed | None) -> EditOutcome:
        target = patch.target
        source = original = narrowed.excerpt.source if narrowed else self.source
        if not definitions_of(original.tree, target.path):
            raise _Refused(EditProblem("target-missing", why_undefined(original.tree, target.module, target.path)))
        touched: dict[Path, None] = {}
        remarks = []
        for index in range(len(patch.edits)):
            search = matching.search_in(source, target.path)
            source, places = self._make(patch, index, search, narrowed)
            touched.update(dict.fromkeys(_paths_around(search, target.path, places)))
        for mismatch in effects.mismatches(original.tree, source.tree, touched):
            if mismatch.code not in patch.ignore:
                raise _Refused(mismatch)
            remarks.append(mismatch)
        changed = list(effects.changed(original.tree, source.tree, touched))
        return EditOutcome(None, remarks, list(touched), defaults=changed)

    def _with_sites(self, patches: Sequence[Patch], outcomes: Sequence[EditOutcome]) -> list[EditOutcome]:
        """Raises _Refused if one of their edits can never run, or they have cut off an earlier patch's."""
        found = self._sites(sites.EVERY_PYTHON)
        remarks = {patch: never_run(own) for patch, own in found.items()}
        for patch, remark in remarks.items():
            if remark and remark.code not in patch.ignore and patch in patches:
                raise _Refused(remark)
            if remark and remark.code not in patch.ignore:
                advice = f"add `overrides: {patch.full_id}` to supersede that patch"
                raise _Refused(
                    EditProblem(remark.code, f"it cuts off `{patch.full_id}`, in which {remark.message}", advice)
                )
        return [
            outcome._replace(warnings=[*outcome.warnings, *filter(None, [remarks.get(patch)])], sites=found[patch])
            for patch, outcome in zip(patches, outcomes, strict=True)
        ]

    def _sites(self, pythons: sites.Pythons) -> dict[Patch, list[EditSite]]:
        finder = sites.SiteFinder(self.source, self._compiled(), pythons)
        found: dict[Patch, list[EditSite]] = defaultdict(list)
        for mark in self.source.marks:
            patch, index = cast(tuple[Patch, int], mark.owner)
            found[patch] += finder.sites_at(mark, index)
        return found

    def _compiled(self) -> CodeType:
        self._code = self._code or compiled(self._text.text, self._filename)
        return self._code

    def _make(self, patch: Patch, index: int, search: Search, narrowed: Narrowed | None) -> tuple[Source, list[Place]]:
        edit = patch.edits[index]
        try:
            if max(len(edit.find or ""), len(edit.code)) > MAX_TEXT:
                raise Unfit("the code of this edit is larger than 1 MiB")
            places = matching.places_for(search, edit)
            if len(places) != edit.matches:
                raise _Refused(_NOT_IN_AN_EXCERPT if narrowed else self._miss(patch, index, search, places))
            if self._text.length + len(edit.code) * len(places) > MAX_TEXT:
                raise Unfit("with this edit the module would be larger than 1 MiB")
            code = expressions.qualified(edit.code, dict(patch.using), using_variable(patch))
            source = matching.edited(search, patch.target.path, edit._replace(code=code), places, (patch, index))
        except Unfit as unfit:
            raise _Refused(EditProblem("edit-missing", str(unfit), unfit.advice, index, True)) from None
        except syntax.UNPARSABLE as error:
            raise _Refused(_does_not_compile(error, index)) from None
        appended = statements.names_appended(places[0], edit.code) if edit.find is None else []
        self._require_new_names(patch, index, appended)
        if (text := narrowed.with_source(source) if narrowed else EditedText(source)) is None:
            raise _Refused(_NOT_IN_AN_EXCERPT)
        self._made += (_Made(patch, edit, self._text.parts, appended),)
        self._text, self._code = text, None
        return source, places

    def _compile(self, patch: Patch) -> None:
        """The compiler refuses more than the parser does, such as a `break` outside a loop."""
        try:
            self._compiled()
        except syntax.UNPARSABLE as error:
            after = [*(made.before for made in self._made[1:]), self._text.parts][-len(patch.edits) :]
            index = next(index for index, one in enumerate(after) if not _compiles(spliced(*one)))
            raise _Refused(_does_not_compile(error, index)) from None

    def _require_new_names(self, patch: Patch, index: int, appended: list[str]) -> None:
        for made in self._made if appended and "conflict" not in patch.ignore else ():
            shared = sorted(set(appended) & set(made.appended))
            if shared and made.patch is not patch and made.patch.target == patch.target:
                message = f"`{shared[0]}` is already added by `{made.patch.full_id}` at {made.edit.location}"
                advice = f"add `overrides: {made.patch.full_id}` to supersede it"
                raise _Refused(EditProblem("conflict", message, advice, index))

    def _miss(self, patch: Patch, index: int, search: Search, places: list[Place]) -> EditProblem:
        edit = patch.edits[index]
        assert edit.find is not None
        message = f"`find` matches {_counted(len(places))} in `{patch.target}`, and must match {edit.matches}"
        if rival := self._edit_in_the_way(patch, edit):
            message += f": the edit of `{rival.patch.full_id}` at {rival.edit.location} has changed that code"
            advice = "edits apply in order, so `find` must be the code as that edit leaves it"
            if rival.patch is not patch:
                advice += f"; `overrides: {rival.patch.full_id}` would supersede that patch"
            return EditProblem("edit-missing", message, advice, index)
        if places:
            lines = ", ".join(str(search.source.line_at(place.start)) for place in places[:_MOST_LINES_NAMED])
            advice = f"it is on line {lines}: say `count: {len(places)}` to edit each, or put more code in `find`"
            return EditProblem("edit-missing", message, advice, index)
        if matching.places_of(search, repr(edit.find)):
            advice = f"a text needs Python's quotes inside YAML's: write '\"{edit.find}\"'"
            return EditProblem("edit-missing", message, advice, index)
        found = nearest(search, edit.find)
        if found is None:
            return EditProblem("edit-missing", message, "no code there is like it; `mlu-patcher show` prints it", index)
        advice = f"the nearest code, on line {found.line}, is `{_in_one_line(found.text)}`"
        return EditProblem("edit-missing", message, advice, index, nearest=found.text)

    def _edit_in_the_way(self, patch: Patch, edit: Edit) -> _Made | None:
        """The last edit before which this one would still have matched."""
        for made in reversed(self._made):
            if paths_overlap(made.patch.target.path, patch.target.path):
                search = matching.search_in(Source(spliced(*made.before)), patch.target.path)
                if len(matching.places_for(search, edit)) == edit.matches:
                    return made
        return None


def editor_for(text: str) -> ModuleEditor:
    """For many trials on one module, which is parsed once."""
    return copy.copy(_unedited(text))


_unedited = lru_cache(maxsize=2)(ModuleEditor)


def compiled(module: ast.Module | str, filename: str, optimize: int = 0) -> CodeType:
    """With `optimize=-1`, as this interpreter's -O says."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # As in `syntax.parse`.
        return compile(module, filename, "exec", dont_inherit=True, optimize=optimize)


def _compiles(text: str) -> bool:
    try:
        compiled(text, "<edited>")
    except syntax.UNPARSABLE:
        return False
    return True


def _does_not_compile(error: BaseException, index: int) -> EditProblem:
    cause = error.msg if isinstance(error, SyntaxError) else f"{type(error).__name__}: {error}"
    line = (getattr(error, "text", None) or "").strip()
    advice = f"the line would read `{_in_one_line(line)}`" if line else ""
    return EditProblem("edit-missing", f"the edited code does not compile: {cause}", advice, index, True)


def _paths_around(search: Search, path: Path, places: Sequence[Place]) -> list[Path]:
    """The functions and variables that these places lie in. The end of a class or module is in none of its own."""
    if not any(isinstance(root, ast.Module | ast.ClassDef) for root in search.roots):
        return [path]
    inside = [place for place in places if not isinstance(place, statements.EndOfBody)]
    found = []
    for inner_path, node in (pair for root in search.roots for pair in all_definitions(root, path)):
        start, end = search.source.statement_span(node)
        if not isinstance(node, ast.ClassDef) and any(start <= place.start and place.end <= end for place in inside):
            found.append(inner_path)
    return found


def _counted(places: int) -> str:
    return {0: "nowhere", 1: "1 place"}.get(places, f"{places} places")


def _in_one_line(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _LONGEST_QUOTE else f"{line[:_LONGEST_QUOTE]} ..."
