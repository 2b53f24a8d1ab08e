"""Asking ty about one release: each document's complaints, and the definitions that they are about."""

import ast
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

from mlu_patcher.analysis.files.facts import Call, Span, holds
from mlu_patcher.analysis.files.regions import span_of
from mlu_patcher.analysis.names.resolver import module_name
from mlu_patcher.analysis.names.symbols import Definition, Scope, Symbol
from mlu_patcher.analysis.project_on_release import ProjectOnRelease
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.check.ty.documents import ReleaseDocuments, TyDocument, all_checked
from mlu_patcher.check.ty.edited_code import EditedCode
from mlu_patcher.check.ty.messages import CANARY, RULES, Complaint, call_behind, complaints_in, end_of
from mlu_patcher.check.ty.server import TyFailure, TySandbox, TyServer
from mlu_patcher.manifest.errors import Location
from mlu_patcher.manifest.names import Target
from mlu_patcher.pycode import syntax

_MOST_STARTS = 3
_CALLED = ("__call__", "forward")
_MOST_NAMES = 30  # In search of what gave an expression its type.
Result = TypeVar("Result")
ComplaintKeys = set[tuple[object, ...]]


class DocumentQueries:
    """What can be asked about one document."""

    def __init__(self, server: TyServer, project: Path, view: ProjectOnRelease, document: TyDocument) -> None:
        self._server, self._project = server, project
        self.view, self.document = view, document
        self._nodes: dict[int, list[ast.AST]] = {}

    def complaints(self, *, of_upstream_too: bool) -> list[Complaint]:
        """`of_upstream_too` spares the proof that a complaint about vLLM's own lines is the edits' doing."""
        file, edited = self.document.file, self.document.edited
        has_star_import = file is not None and any(one.name == "*" for one in file.facts.imports)
        found = [one for one in self._all_complaints() if one.kind != "name" or has_star_import]
        return self._laid_to_edits(found, edited, of_upstream_too=of_upstream_too) if edited else found

    def _laid_to_edits(self, found: list[Complaint], edited: EditedCode, *, of_upstream_too: bool) -> list[Complaint]:
        """Each complaint once for every edit that answers for it."""
        unedited = cache(lambda: Counter() if of_upstream_too else self._without_the_edits(edited))
        lines, laid = self.document.text.split("\n"), []
        for complaint in found:
            writers = edited.writers_of(complaint.span)
            if not writers and (beside := edited.writers_beside(complaint.span[0])):
                key = _on_its_line(complaint, lines)
                if unedited()[key]:  # vLLM has it without the edits too.
                    unedited()[key] -= 1
                else:
                    writers = beside
            for writer in writers:
                laid.append(complaint._replace(where=writer.code, writer=writer, code=_code_of(complaint, edited)))
        return laid

    def _all_complaints(self) -> list[Complaint]:
        return list(complaints_in(self.document, self._server.diagnostics(self._project / self.document.path)))

    def _without_the_edits(self, edited: EditedCode) -> Counter[object]:
        """The complaints about the module as upstream has it."""
        path, text = self._project / self.document.path, all_checked(edited.upstream)
        self._server.change(path, text + CANARY)
        found, lines = self._all_complaints(), text.split("\n")
        self._server.change(path, self.document.text + CANARY)
        return Counter(_on_its_line(one, lines) for one in found)

    def definitions(self, line: int, column: int, *, of_type: bool = False) -> Callable[[], list[Symbol]]:
        """The innermost function or class around each definition. What lies outside the sandbox is `external`.

        ty is asked now. Its answer is looked up only on demand, since the baseline explains most complaints away.
        """
        found = self._server.definitions(self._project / self.document.path, line, column, of_type=of_type)
        return lambda: [self._symbol_at(path, line) for path, line in found]

    def callees(self, line: int, column: int) -> Callable[[], list[Symbol]]:
        """As `definitions`. For an attribute ty also gives the method that sets it, which is not what is called."""
        definitions = self.definitions(line, column)

        def find() -> list[Symbol]:
            found = definitions()
            return [one for one in found if one.kind == "function" and one.path[-1] in _CALLED] or found

        return find

    def names_behind(self, span: Span, *, through_variables: bool = True) -> Iterator[Target]:
        """vLLM's names in this code, and in the statements that set its variables."""
        own = self._project / self.document.path
        names = (node for node in self._nodes_around(span[0]) if isinstance(node, ast.Name | ast.Attribute))
        for node in islice((node for node in names if holds(span, *end_of(node))), _MOST_NAMES):
            name = node.id if isinstance(node, ast.Name) else node.attr
            for path, line in self._server.definitions(own, *end_of(node)):
                symbol = self._symbol_at(path, line)
                if is_vllm(symbol.module) and symbol.path:
                    owner = symbol.path if symbol.kind == "class" and symbol.path[-1] != name else symbol.path[:-1]
                    yield Target(symbol.module, (*owner, name))
                elif path == own and through_variables:
                    for value in self._values_assigned_at(line):
                        yield from self.names_behind(span_of(value), through_variables=False)

    def _values_assigned_at(self, line: int) -> list[ast.expr]:
        assignments = (node for node in self._nodes_around(line) if isinstance(node, ast.Assign | ast.AnnAssign))
        return [node.value for node in assignments if node.value and node.lineno <= line <= node.value.lineno]

    def _nodes_around(self, line: int) -> list[ast.AST]:
        """Those of the outermost function with this line, and those outside functions."""
        blocks = self.document.file.blocks_at(line) if self.document.file else []
        start = next((block.line for block in blocks if block.kind == "function"), 0)
        if start not in self._nodes:
            self._nodes[start] = list(syntax.walk(self.document.tree_at([line])))
        return self._nodes[start]

    def classes_around(self, line: int) -> list[Symbol]:
        """The innermost, unless it is inside a function."""
        inner = self._symbol_at(self._project / self.document.path, line)
        around = self.view.resolver.resolve(inner.module, inner.path[:-1]).symbol
        return [around] if around and around.kind == "class" else []

    def _symbol_at(self, path: Path, line: int) -> Symbol:
        if self._project not in path.parents or path.suffix == ".pyi":
            return Symbol(path.stem, (), Definition("external", path.stem))
        package, _, file = path.relative_to(self._project).as_posix().partition("/")
        module = module_name(file, package)
        symbol = Symbol(module, (), Definition("module", module))
        scope = self.view.resolver.scope(module)
        while scope and (inner := _definition_at(scope, line)):
            symbol = Symbol(module, (*symbol.path, inner.name), inner)
            scope = Scope(inner.members) if inner.kind == "class" else None
        return symbol


def _on_its_line(complaint: Complaint, lines: list[str]) -> object:
    return lines[complaint.span[0] - 1].strip(), complaint.rule, complaint.words


def _code_of(complaint: Complaint, edited: EditedCode) -> str:
    """Of a call, no arguments, since upstream may have changed those that are its own."""
    code = " ".join(edited.text_at(complaint.span).split())
    if complaint.kind != "call":
        return code
    return "" if RULES[complaint.rule].marks_an_argument else code.partition("(")[0]


def _definition_at(scope: Scope, line: int) -> Definition | None:
    definitions = (one for name in scope.names for one in scope.get(name) if one.kind in ("function", "class"))
    return next((one for one in definitions if one.first_line <= line <= one.last_line), None)


def ask_about_each(
    program: Path,
    sandbox: TySandbox,
    documents: ReleaseDocuments,
    wanted: Sequence[TyDocument],
    ask: Callable[[DocumentQueries], Result],
) -> dict[str, Result | TyFailure]:
    """What `ask` gives for each wanted document, or how ty failed on it, by the document's path."""
    if not wanted:
        return {}
    try:
        project = sandbox.fill(documents.all_files())
    except TyFailure as failure:
        return dict.fromkeys([one.path for one in wanted], failure)
    return dict(_with_restarts(program, project, documents.view, list(wanted), ask))


def _with_restarts(
    program: Path,
    project: Path,
    view: ProjectOnRelease,
    waiting: list[TyDocument],
    ask: Callable[[DocumentQueries], Result],
) -> Iterator[tuple[str, Result | TyFailure]]:
    """A document on which ty fails is left out, and the others get a new server."""
    for starts_left in reversed(range(_MOST_STARTS)):
        try:
            with closing(TyServer(program, project.parent, project)) as server:
                server.start({project / document.path: document.text + CANARY for document in waiting})
                while waiting:
                    yield waiting[0].path, ask(DocumentQueries(server, project, view, waiting[0]))
                    del waiting[0]
        except TyFailure as failure:
            given_up = 1 if starts_left else len(waiting)
            yield from ((document.path, failure) for document in waiting[:given_up])
            del waiting[:given_up]
        if not waiting:
            return


@dataclass
class CandidateFinding:
    """A complaint with the definitions that it is about, in each release."""

    complaint: Complaint
    where: Location  # For an argument, that of its call.
    place: tuple[int, int] | None  # The last letter of the attribute, of the name, or of what is called.
    find_subjects: Callable[[], list[Symbol]] = list
    call: Call | None = None
    argument: int | str | None = None  # The position or keyword of the one that is marked.
    code: str = ""  # In an edited module: the expression that ends at `place`.
    is_in_the_baseline: bool = False  # That has this code too.
    names_behind: list[Target] = field(default_factory=list)  # In the baseline. They give what is marked its type.
    earlier: list[Symbol] = field(default_factory=list)  # What `place` was in the baseline.
    mismatched_before: bool = False  # The baseline has another complaint about the same call.

    @property
    def call_key(self) -> tuple[object, ...]:
        """The same for all complaints about one call."""
        return self.complaint.writer, self.where, self.place

    @cached_property
    def subjects(self) -> list[Symbol]:
        """The class of the object, or what is called."""
        return self.find_subjects()


def candidates_in(queries: DocumentQueries, known: ComplaintKeys) -> list[CandidateFinding]:
    """None at all if the baseline is `known` to have every complaint too."""
    complaints = _complaints_of(queries, of_upstream_too=False)
    if all(complaint.keys <= known for complaint in complaints):
        return []
    lines = [complaint.span[0] for complaint in complaints if complaint.is_in_a_call]
    tree = queries.document.tree_at(lines) if lines else ast.Module([], [])
    return [_candidate(complaint, queries, tree) for complaint in complaints]


def _complaints_of(queries: DocumentQueries, *, of_upstream_too: bool) -> list[Complaint]:
    """ty marks the first argument that is too many, which may be on another line in each release. Its call is not."""
    complaints = queries.complaints(of_upstream_too=of_upstream_too)
    excess = {index: one for index, one in enumerate(complaints) if one.rule == "too-many-positional-arguments"}
    if not (excess and queries.document.file):
        return complaints
    tree = queries.document.tree_at([complaint.span[0] for complaint in excess.values()])
    for index, complaint in excess.items():
        call = call_behind(complaint, tree)
        if call and (start := queries.document.location(call.lineno, call.col_offset)):
            complaints[index] = complaint._replace(where=start)
    return complaints


def _candidate(complaint: Complaint, queries: DocumentQueries, tree: ast.Module) -> CandidateFinding:
    _, _, line, end = complaint.span
    if complaint.kind == "attribute":
        before_the_dot = end - len("".join(complaint.words).encode()) - 2
        classes: Callable[[], list[Symbol]] = list
        if complaint.receiver == "self":  # ty does not say where that type is defined.
            classes = partial(queries.classes_around, line)
        elif before_the_dot >= 0:
            classes = queries.definitions(line, before_the_dot, of_type=True)
        return CandidateFinding(complaint, complaint.where, (line, end - 1), classes, code=complaint.code)
    if complaint.kind == "name":
        return CandidateFinding(complaint, complaint.where, (line, end - 1))
    call = call_behind(complaint, tree) if complaint.is_in_a_call else None
    if call is None:
        return CandidateFinding(complaint, complaint.where, None)
    is_laid_to_the_call = complaint.kind == "call" and queries.document.file
    start = queries.document.location(call.lineno, call.col_offset) if is_laid_to_the_call else None
    arguments: dict[int | str | None, ast.expr] = dict(enumerate(call.args))
    arguments.update((keyword.arg, keyword.value) for keyword in call.keywords)
    marked = next((key for key, value in arguments.items() if holds(span_of(value), line, end - 1)), None)
    fact = Call.of(call, syntax.dotted(call.func) or "")
    callee = queries.callees(*end_of(call.func))
    code = queries.document.edited.text_at(span_of(call.func)) if queries.document.edited else ""
    return CandidateFinding(complaint, start or complaint.where, end_of(call.func), callee, fact, marked, code)


def keys_in(queries: DocumentQueries) -> ComplaintKeys:
    return {key for complaint in _complaints_of(queries, of_upstream_too=True) for key in complaint.keys}


def new_since(
    queries: DocumentQueries, candidates: list[CandidateFinding], known: ComplaintKeys
) -> list[CandidateFinding]:
    """Those that the baseline does not have too, with what the baseline says of each."""
    mismatched = {one.call_key for one in candidates if one.complaint.kind == "call" and one.complaint.keys & known}
    found = []
    for candidate in candidates:
        fresh = [word for _, _, word in sorted(candidate.complaint.keys - known, key=str)]
        if fresh:
            candidate.mismatched_before = candidate.call_key in mismatched
            candidate.complaint = candidate.complaint._replace(words=tuple(filter(None, map(str, fresh))))
            if place := _place_in(queries.document, candidate):
                candidate.is_in_the_baseline = True
                candidate.earlier = (queries.callees if candidate.call else queries.definitions)(*place)()
            if _may_be_of_another_type(candidate.complaint) and queries.document.file:
                candidate.names_behind = list(dict.fromkeys(queries.names_behind(candidate.complaint.span)))
            found.append(candidate)
    return found


def _place_in(baseline: TyDocument, candidate: CandidateFinding) -> tuple[int, int] | None:
    if baseline.edited is None:
        return candidate.place
    writer = candidate.complaint.writer
    return baseline.edited.end_of_same(candidate.code, writer) if writer and candidate.code else None


def _may_be_of_another_type(complaint: Complaint) -> bool:
    """What `self` lacks, its class has lost."""
    is_about_an_object = complaint.kind == "attribute" and complaint.receiver == "other"
    return is_about_an_object or complaint.kind == "type" or complaint.rule == "not-callable"
