"""One release under ty: asking about documents in turn, and going on after a crash."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from mlu_patcher.check.code.scene import Scene
from mlu_patcher.check.code.typed.complaints import CANARY, Complaint, complaints_in
from mlu_patcher.check.code.typed.documents import Document, Documents
from mlu_patcher.check.code.typed.sandbox import Sandbox
from mlu_patcher.check.code.typed.server import Server, TyFailure
from mlu_patcher.source.read.modules import module_name
from mlu_patcher.source.read.outline import Definition, Scope
from mlu_patcher.source.read.symbols import Symbol

_MOST_STARTS = 3
Result = TypeVar("Result")


class Session:
    """What can be asked about one document."""

    def __init__(self, server: Server, project: Path, scene: Scene, document: Document) -> None:
        self._server, self._project = server, project
        self.scene, self.document = scene, document

    def complaints(self) -> list[Complaint]:
        found = complaints_in(self.document, self._server.diagnostics(self._project / self.document.path))
        file = self.document.file
        has_star_import = file is not None and any(one.name == "*" for one in file.facts.imports)
        return [one for one in found if one.kind != "name" or has_star_import]

    def definitions(self, line: int, column: int, *, of_type: bool = False) -> Callable[[], list[Symbol]]:
        """The innermost function or class around each definition. What lies outside the sandbox is `external`.

        ty is asked now. Its answer is looked up only on demand, since the baseline explains most complaints away.
        """
        found = self._server.definitions(self._project / self.document.path, line, column, of_type=of_type)
        return lambda: [self._symbol_at(path, line) for path, line in found]

    def classes_around(self, line: int) -> list[Symbol]:
        """The innermost, unless it is inside a function."""
        inner = self._symbol_at(self._project / self.document.path, line)
        around = self.scene.resolver.resolve(inner.module, inner.path[:-1]).symbol
        return [around] if around and around.kind == "class" else []

    def _symbol_at(self, path: Path, line: int) -> Symbol:
        if self._project not in path.parents or path.suffix == ".pyi":
            return Symbol(path.stem, (), Definition("external", path.stem))
        package, _, file = path.relative_to(self._project).as_posix().partition("/")
        module = module_name(file, package)
        symbol = Symbol(module, (), Definition("module", module))
        scope = self.scene.resolver.scope(module)
        while scope and (inner := _definition_at(scope, line)):
            symbol = Symbol(module, (*symbol.path, inner.name), inner)
            scope = Scope(inner.members) if inner.kind == "class" else None
        return symbol


def _definition_at(scope: Scope, line: int) -> Definition | None:
    definitions = (one for name in scope.names for one in scope.get(name) if one.kind in ("function", "class"))
    return next((one for one in definitions if one.first_line <= line <= one.last_line), None)


def ask_about_each(
    program: Path, sandbox: Sandbox, documents: Documents, wanted: Sequence[Document], ask: Callable[[Session], Result]
) -> dict[str, Result | TyFailure]:
    """By the documents' paths."""
    if not wanted:
        return {}
    try:
        project = sandbox.fill(documents.all_files())
    except TyFailure as failure:
        return dict.fromkeys([one.path for one in wanted], failure)
    return dict(_with_restarts(program, project, documents.scene, list(wanted), ask))


def _with_restarts(
    program: Path, project: Path, scene: Scene, waiting: list[Document], ask: Callable[[Session], Result]
) -> Iterator[tuple[str, Result | TyFailure]]:
    """A document on which ty fails is left out, and the others get a new server."""
    for starts_left in reversed(range(_MOST_STARTS)):
        try:
            with closing(Server(program, project.parent, project)) as server:
                server.start({project / document.path: document.text + CANARY for document in waiting})
                while waiting:
                    yield waiting[0].path, ask(Session(server, project, scene, waiting[0]))
                    del waiting[0]
        except TyFailure as failure:
            given_up = 1 if starts_left else len(waiting)
            yield from ((document.path, failure) for document in waiting[:given_up])
            del waiting[:given_up]
        if not waiting:
            return
