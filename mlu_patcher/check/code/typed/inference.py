"""Running ty on both releases, for the documents that have changed since it last did."""

from collections.abc import Iterator
from contextlib import closing
from functools import cache
from pathlib import Path

from mlu_patcher.check.code import stored
from mlu_patcher.check.code.comparison import Comparison
from mlu_patcher.check.code.reading.plugin import PythonFile
from mlu_patcher.check.code.typed.dependencies import Dependencies
from mlu_patcher.check.code.typed.documents import Document, Documents
from mlu_patcher.check.code.typed.program import Ty
from mlu_patcher.check.code.typed.proof import misread_rules
from mlu_patcher.check.code.typed.rules import TESTED_VERSION
from mlu_patcher.check.code.typed.sandbox import Sandbox
from mlu_patcher.check.code.typed.server import TyFailure
from mlu_patcher.check.code.typed.session import Session, ask_about_each
from mlu_patcher.check.code.typed.suspects import Suspect, new_since, suspects_in
from mlu_patcher.check.code.typed.verdicts import Verdicts
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.workspace import is_vllm
from mlu_patcher.manifest.problems import Location
from mlu_patcher.source.cache import Entry, fingerprint

_UNSEEN = "calls and attributes of objects are not checked"


class Inference:
    def __init__(self, comparison: Comparison, ty: Ty | None) -> None:
        self._comparison, self._ty = comparison, ty
        self._now = Documents(comparison, comparison.now)
        self._then = Documents(comparison, comparison.then) if comparison.then else None
        self._scenes = list(filter(None, [comparison.now, comparison.then]))
        self._dependencies = Dependencies(comparison.plugin, self._scenes)
        self._key_of_file = cache(self._find_key_of_file)
        self.has_failed = False  # So another run may find more.

    def findings(self) -> Iterator[Finding]:
        files = [
            file for file in self._comparison.plugin.checked if not file.facts.problem and self._may_meet_vllm(file)
        ]
        documents = [*map(self._now.of_file, files), *(one for one in self._now.edited.values() if one.edits)]
        if self._ty is None:
            yield from (_without_ty(_start_of(document)) for document in documents)
            return
        try:
            misread = misread_rules(self._ty) if documents else []
        except TyFailure as failure:
            self.has_failed = True
            yield from (_failed(failure, _start_of(document)) for document in documents)
            return
        yield from self._findings_in(documents, self._ty)
        if misread:
            yield from (_not_understood(misread, _start_of(document)) for document in documents)

    def _findings_in(self, documents: list[Document], ty: Ty) -> Iterator[Finding]:
        shared_key = fingerprint(ty.identity, *(scene.setting.key for scene in self._scenes))
        entries = {document.path: Entry("typed", shared_key, self._key(document)) for document in documents}
        unknown = []
        for document in documents:
            try:
                yield from map(stored.finding_from, entries[document.path].read())
            except LookupError:
                unknown.append(document)
        outcomes = self._suspects(ty.program, unknown)
        for document in unknown:
            outcome = outcomes[document.path]
            if isinstance(outcome, TyFailure):
                self.has_failed = True
                yield _failed(outcome, _start_of(document))
            else:
                found = list(Verdicts(self._comparison, document).findings(outcome))
                entries[document.path].write(list(map(stored.finding_as_data, found)))
                yield from found

    def _may_meet_vllm(self, file: PythonFile) -> bool:
        packages = self._comparison.plugin.packages
        imports = (one.module for one in file.facts.imports)
        imports_a_way_to_it = any(is_vllm(module) or module.partition(".")[0] in packages for module in imports)
        return imports_a_way_to_it or self._now.has_typed_receivers(file)

    def _key(self, document: Document) -> str:
        seen = self._dependencies.reached_from(document.file)
        return fingerprint(document.path, *map(self._key_of_file, seen))

    def _find_key_of_file(self, file: PythonFile) -> str:
        """What ty is given of a file depends on the release, and on what other files do with its functions."""
        return fingerprint(file.key, *(side.of_file(file).text for side in (self._now, self._then) if side))

    def _earlier(self, document: Document) -> Document | None:
        if self._then and document.file:
            return self._then.of_file(document.file)
        return next(
            (one for one in (self._then.edited.values() if self._then else ()) if one.path == document.path), None
        )

    def _suspects(self, program: Path, documents: list[Document]) -> dict[str, list[Suspect] | TyFailure]:
        """One release after the other, to halve the memory. The baseline is asked only where there is a complaint."""
        with closing(Sandbox()) as sandbox:
            found = ask_about_each(program, sandbox, self._now, documents, suspects_in)
            suspects = {path: outcome for path, outcome in found.items() if outcome and isinstance(outcome, list)}
            earlier = list(filter(None, (self._earlier(one) for one in documents if one.path in suspects)))

            def subtract(session: Session) -> list[Suspect]:
                return new_since(session, suspects[session.document.path])

            return found | ask_about_each(program, sandbox, self._then, earlier, subtract) if self._then else found


def _start_of(document: Document) -> Location:
    return Location(document.file.path) if document.file else next(iter((document.edits or {}).values()))


def _without_ty(where: Location) -> Finding:
    message = f"ty is not installed, so {_UNSEEN}"
    return Finding("unresolved", message, "run `check` where `pip install ty` works", location=where, cause=message)


def _not_understood(rules: list[str], where: Location) -> Finding:
    names = ", ".join(f"`{rule}`" for rule in rules)
    message = f"this version of ty does not report {names} as expected, so calls and attributes are only partly checked"
    advice = f"upgrade mlu-patcher, or `pip install ty=={TESTED_VERSION}`"
    return Finding("unresolved", message, advice, location=where, cause=message)


def _failed(failure: TyFailure, where: Location) -> Finding:
    message = f"ty {failure}, so {_UNSEEN} here"
    return Finding("unresolved", message, location=where, cause=message, own_severity="error")
