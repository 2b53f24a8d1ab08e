"""The findings that take type inference: ty's complaints that are new in a release, and are vLLM's doing."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

from mlu_patcher.analysis.cache import ObjectEntry
from mlu_patcher.analysis.calls import ArgumentType
from mlu_patcher.analysis.concerns import Concern, Declaration, Kind, Presence, inherited_names, names_of
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.members import declarer_of, may_have, vllm_ancestors
from mlu_patcher.analysis.names.resolver import module_name
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.analysis.project_on_release import ProjectOnRelease
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.cache_entries import fingerprint
from mlu_patcher.check import wording
from mlu_patcher.check.findings import ByDeclaredType, Finding, ToolFailure
from mlu_patcher.check.ty.documents import ReleaseDocuments, TyDocument, VisibleFiles
from mlu_patcher.check.ty.messages import ENABLED_RULES, TESTED_VERSION, misread_rules
from mlu_patcher.check.ty.program import Ty
from mlu_patcher.check.ty.queries import (
    CandidateFinding,
    ComplaintKeys,
    DocumentQueries,
    ask_about_each,
    candidates_in,
    keys_in,
    new_since,
)
from mlu_patcher.check.ty.server import TyFailure, kept_sandboxes
from mlu_patcher.manifest.errors import Location
from mlu_patcher.manifest.names import Target

_UNSEEN = "calls and attributes of objects are not checked"
_PRIVATE = re.compile(r"(_[A-Z]\w*)?__\w*[^_]_?")  # ty does not know that Python renames these.


class Inference:
    """Runs ty on both releases, for the documents that have changed since it last did."""

    def __init__(self, upgrade: Upgrade, ty: Ty | None) -> None:
        self._upgrade, self._ty = upgrade, ty
        self._new = ReleaseDocuments(upgrade, upgrade.new)
        self._old = ReleaseDocuments(upgrade, upgrade.old) if upgrade.old else None
        self._views = list(filter(None, [upgrade.new, upgrade.old]))
        self._visible = VisibleFiles(upgrade.project, self._views)
        self._key_of_file = cache(self._find_key_of_file)

    def findings(self) -> Iterator[Finding]:
        project = self._upgrade.project
        files = [file for file in project.checked if file.path in (project.asked_files or {file.path})]
        files = [file for file in files if not file.facts.problem and self._may_meet_vllm(file)]
        documents = [*map(self._new.of_file, files), *(one for one in self._new.edited.values() if _starts_of(one))]
        if self._ty is None:
            yield from _in_each(documents, _without_ty())
            return
        try:
            misread = misread_rules(self._ty) if documents else []
        except TyFailure as failure:
            yield from _in_each(documents, _failed(failure))
            return
        yield from self._findings_in(documents, self._ty)
        if misread:
            yield from _in_each(documents, _not_understood(misread))

    def _findings_in(self, documents: list[TyDocument], ty: Ty) -> Iterator[Finding]:
        new, *old = (view.release.key for view in self._views)
        keys = {document.path: (ty.identity, *old, self._key(document)) for document in documents}
        entries = {path: ObjectEntry("typed", new, *key) for path, key in keys.items()}
        unknown = []
        for document in documents:
            try:
                yield from entries[document.path].read()
            except LookupError:
                unknown.append(document)
        outcomes = self._candidates(
            ty, unknown, {one.path: ObjectEntry("baseline", *keys[one.path]) for one in unknown}
        )
        for document in unknown:
            outcome = outcomes[document.path]
            if isinstance(outcome, TyFailure):
                yield from _in_each([document], _failed(outcome))
            else:
                found = list(FindingBuilder(self._upgrade, document).findings(outcome))
                entries[document.path].write(found)
                yield from found

    def _may_meet_vllm(self, file: PythonFile) -> bool:
        packages = self._upgrade.project.packages
        imports = (one.module for one in file.facts.imports)
        imports_a_way_to_it = any(is_vllm(module) or module.partition(".")[0] in packages for module in imports)
        return imports_a_way_to_it or self._new.has_typed_receivers(file)

    def _key(self, document: TyDocument) -> str:
        seen = self._visible.reached_from(document.file)
        return fingerprint(document.path, *map(self._key_of_file, seen))

    def _find_key_of_file(self, file: PythonFile) -> str:
        """What ty is given of a file depends on the release, and on what other files do with its functions."""
        return fingerprint(file.key, *(side.of_file(file).text for side in (self._new, self._old) if side))

    def _earlier(self, document: TyDocument) -> TyDocument | None:
        if self._old and document.file:
            return self._old.of_file(document.file)
        return next(
            (one for one in (self._old.edited.values() if self._old else ()) if one.path == document.path), None
        )

    def _candidates(
        self, ty: Ty, documents: list[TyDocument], of_baseline: dict[str, ObjectEntry]
    ) -> dict[str, list[CandidateFinding] | TyFailure]:
        """One release after the other, to halve the memory. The baseline is asked only where there is a complaint."""
        known: dict[str, ComplaintKeys] = {}  # From a check of another release against this baseline.
        for path, entry in of_baseline.items():
            with suppress(LookupError):
                known[path] = entry.read()

        def complain(queries: DocumentQueries) -> list[CandidateFinding]:
            return candidates_in(queries, known.get(queries.document.path, set()))

        old, other = kept_sandboxes(ENABLED_RULES)
        new = other if old.is_filled else old  # A single check writes less with one for both sides.
        found = ask_about_each(ty.program, new, self._new, documents, complain)
        candidates = {path: outcome for path, outcome in found.items() if outcome and isinstance(outcome, list)}
        earlier = list(filter(None, (self._earlier(one) for one in documents if one.path in candidates)))

        def subtract(queries: DocumentQueries) -> list[CandidateFinding]:
            if (path := queries.document.path) not in known:
                known[path] = of_baseline[path].write(keys_in(queries))
            return new_since(queries, candidates[path], known[path])

        return found | ask_about_each(ty.program, old, self._old, earlier, subtract) if self._old else found


def _starts_of(document: TyDocument) -> list[tuple[Location, Location | None]]:
    """A file's, or that of an edit of each patch, with that patch."""
    if document.file:
        return [(Location(document.file.path), None)]
    first_edits = {one.patch: one.code for one in reversed(document.edited.writers if document.edited else [])}
    return [(code, patch) for patch, code in first_edits.items()]


def _in_each(documents: list[TyDocument], finding: Finding) -> list[Finding]:
    return [replace(finding, location=where, of_patch=patch) for one in documents for where, patch in _starts_of(one)]


def _without_ty() -> Finding:
    message = f"ty is not installed, so {_UNSEEN}"
    return Finding("unresolved", message, "run `check` where `pip install ty` works", headline=message)


def _not_understood(rules: list[str]) -> Finding:
    names = ", ".join(f"`{rule}`" for rule in rules)
    message = f"this version of ty does not report {names} as expected, so calls and attributes are only partly checked"
    advice = f"upgrade mlu-patcher, or `pip install ty=={TESTED_VERSION}`"
    return Finding("unresolved", message, advice, headline=message)


def _failed(failure: TyFailure) -> Finding:
    message = f"ty {failure}, so {_UNSEEN} here"
    return Finding("unresolved", message, own_severity="error", details=ToolFailure())


class FindingBuilder:
    """Decides which of one document's complaints are vLLM's doing, and words them as findings."""

    def __init__(self, upgrade: Upgrade, document: TyDocument) -> None:
        self.upgrade, self.new, self.document = upgrade, upgrade.new, document

    def findings(self, candidates: Sequence[CandidateFinding]) -> Iterator[Finding]:
        calls = defaultdict(list)
        for one in sorted((one for one in candidates if one.complaint.kind == "call"), key=lambda one: one.where):
            calls[one.call_key].append(one)
        found = [(group[0], self._of_call(group)) for group in calls.values()]
        builders = {"attribute": self._of_attribute, "name": self._of_name, "type": self._of_type}
        found += [(one, builders[one.complaint.kind](one)) for one in candidates if one.complaint.kind != "call"]
        for candidate, finding in found:
            if finding:
                writer = candidate.complaint.writer
                yield replace(finding, of_patch=writer.patch) if writer else finding

    def _old(self, candidate: CandidateFinding) -> ProjectOnRelease | None:
        file, where = self.document.file, candidate.where
        return self.upgrade.old_at(file, where.line, file.column_of(where)) if file else self.upgrade.old

    def _of_call(self, candidates: list[CandidateFinding]) -> Finding | None:
        first = candidates[0]
        earlier = _vllm_callee(self.upgrade.old, first.earlier)
        callee = _vllm_callee(self.new, first.subjects) or (
            earlier and self.new.follow(wording.target_of(earlier)).symbol
        )
        if callee is None or not is_vllm(callee.module):
            return None
        reasons = list(dict.fromkeys(candidate.complaint.reason for candidate in candidates))
        finding = wording.call_mismatch(self.upgrade, callee, earlier, reasons, first.where, first.call)
        finding = replace(finding, concerns=(*finding.concerns, *self._declarations(first)))
        by_type = replace(finding, details=ByDeclaredType())
        # Then the object is likely to be of a subclass, whose method takes other arguments.
        return finding.as_warning("; nor did it quite fit before") if first.mismatched_before else by_type

    def _of_attribute(self, candidate: CandidateFinding) -> Finding | None:
        name, is_write = "".join(candidate.complaint.words), candidate.complaint.is_write
        if _PRIVATE.fullmatch(name):
            return None
        classes = [cls for cls in self._classes_of(candidate) if not declarer_of(self.new.resolver, cls, name)]
        owner = self._owner_of(candidate, classes, name)
        # An edit that the baseline lacks is judged as if there were none.
        is_unproven = owner is None and self.document.edited is not None and not candidate.is_in_the_baseline
        if (owner := self._declared_owner(candidate, classes, name) if is_unproven else owner) is None:
            return None
        finding = wording.attribute_missing(
            self.upgrade, Target(owner.module, (*owner.path, name)), candidate.where, is_write=is_write
        )
        if is_unproven:
            return finding.as_warning("")
        current = self.new.follow(wording.target_of(owner)).symbol
        if current is None or current.kind != "class":
            return finding
        if declarer_of(self.new.resolver, current, name):
            return self._of_another_type(candidate, owner, name)
        if is_write:
            return finding
        if self._may_have(current, name):
            return finding.as_warning(" that source shows")
        return replace(finding, details=ByDeclaredType()) if all(is_vllm(cls.module) for cls in classes) else finding

    def _owner_of(self, candidate: CandidateFinding, classes: list[Symbol], name: str) -> Symbol | None:
        """The class of vLLM's that should have the attribute. None if its absence is not vLLM's doing."""
        if self._old(candidate):
            return self._earlier_owner(candidate, classes, name)
        return self._declared_owner(candidate, classes, name)

    def _declared_owner(self, candidate: CandidateFinding, classes: list[Symbol], name: str) -> Symbol | None:
        if not classes or candidate.complaint.is_write or self._may_have(classes[0], name):
            return None
        return vllm_ancestors(self.new.resolver, classes[0])[0]

    def _may_have(self, cls: Symbol, name: str) -> bool:
        """The lines that an edit has brought cannot vouch for themselves."""
        upstream = self.new.release.upstream
        if self.document.file:
            return may_have(self.new.resolver, cls, name)
        unedited = upstream.target(wording.target_of(cls)).symbol
        return unedited is not None and unedited.kind == "class" and may_have(upstream.resolver, unedited, name)

    def _of_another_type(self, candidate: CandidateFinding, owner: Symbol, name: str) -> Finding:
        """The class still has the attribute, so it is the object that has changed."""
        is_sure = candidate.complaint.rule == "missing-attribute" and not candidate.complaint.is_write
        wanted = Target(owner.module, (*owner.path, name))
        message = f"this is no longer always a `{wording.short(owner)}`: {candidate.complaint.message}"
        headline = f"objects have changed type, and lack `{wanted}`"
        inherited = (Presence(inherited_names(self.upgrade, cls, name)) for cls in self._classes_of(candidate))
        concerns = (*inherited, *self._declarations(candidate))
        code = "attribute-missing" if is_sure else "type-mismatch"
        return Finding(code, message, location=candidate.where, name=str(wanted), headline=headline, concerns=concerns)

    def _classes_of(self, candidate: CandidateFinding) -> list[Symbol]:
        """What the object may be, of vLLM's classes and their subclasses."""
        classes = [symbol for symbol in candidate.subjects if symbol.kind == "class"]
        file = self.document.file
        if not classes and file and candidate.complaint.receiver == "super":
            around = [block for block in file.blocks_at(candidate.where.line) if block.kind == "class"]
            own = self.new.symbol_of(file, around[-1]) if around else None
            classes = vllm_ancestors(self.new.resolver, own)[:1] if own else []
        return [cls for cls in classes if vllm_ancestors(self.new.resolver, cls)]

    def _earlier_owner(self, candidate: CandidateFinding, classes: list[Symbol], name: str) -> Symbol | None:
        """The class in which the baseline had the attribute."""
        on_old = self._old(candidate)
        if on_old is None:
            return None
        holders = [self._class_around(on_old, symbol) for symbol in candidate.earlier if is_vllm(symbol.module)]
        for cls in classes:
            old = on_old.resolver.resolve(cls.module, cls.path).symbol
            holders.append(declarer_of(on_old.resolver, old, name) if old and old.kind == "class" else None)
        if classes and any(symbol.kind == "external" for symbol in candidate.earlier):  # It was a list, say.
            holders.append(vllm_ancestors(self.new.resolver, classes[0])[0])
        return next((holder for holder in holders if holder and is_vllm(holder.module)), None)

    @staticmethod
    def _class_around(view: ProjectOnRelease, symbol: Symbol) -> Symbol | None:
        holder = symbol if symbol.kind == "class" else view.resolver.resolve(symbol.module, symbol.path[:-1]).symbol
        return holder if holder and holder.kind == "class" else None

    def _of_name(self, candidate: CandidateFinding) -> Finding | None:
        """One that `from vllm.module import *` used to bring."""
        modules = [symbol.module for symbol in candidate.earlier if is_vllm(symbol.module)]
        if not modules:
            return None
        wanted = Target(modules[0], candidate.complaint.words)
        finding = wording.attribute_missing(self.upgrade, wanted, candidate.where)
        return finding.reworded("import-missing", f"`import *` no longer brings `{wanted}`")

    def _of_type(self, candidate: CandidateFinding) -> Finding | None:
        """Only vLLM differs between the two runs, so in code that both have, a new complaint is vLLM's doing."""
        message = candidate.complaint.message
        if self._old(candidate) is None:
            return None
        callee = _vllm_callee(self.new, candidate.subjects)
        named = callee or next(self._vllm_classes_named(candidate.complaint.class_names), None)
        headline = f"`{callee}` takes other types" if callee else f"types have changed: {message}"
        concerns = self._declarations(candidate)
        if candidate.complaint.is_write and (found := self._of_property(candidate)):
            return found
        if callee and candidate.argument is not None:
            names = names_of(self.upgrade, callee, _vllm_callee(self.upgrade.old, candidate.earlier))
            concerns += (ArgumentType(names, candidate.argument),)
        name = str(named or next(iter(candidate.names_behind), "vllm"))
        return Finding(
            "type-mismatch", message, location=candidate.where, name=name, headline=headline, concerns=concerns
        )

    def _of_property(self, candidate: CandidateFinding) -> Finding | None:
        """For an assignment to one that has no setter."""
        name, file = "".join(candidate.complaint.words), self.document.file
        blocks = [block for block in file.blocks_at(candidate.where.line) if block.kind == "class"] if file else []
        cls = (
            self.new.symbol_of(file, blocks[-1]) if file and blocks and candidate.complaint.receiver == "self" else None
        )
        found = self.new.resolver.classes.member(cls, name).symbol if cls else None
        if cls is None or found is None or not is_vllm(found.module):
            return None
        message = f"`{wording.short(found)}` is a property that cannot be assigned to"
        concerns = (Kind(inherited_names(self.upgrade, cls, name), if_absent="absent"),)
        related = self.new.release.place("defined at", found)
        return Finding(
            "kind-mismatch", message, location=candidate.where, name=str(found), related=related, concerns=concerns
        )

    def _declarations(self, candidate: CandidateFinding) -> tuple[Concern, ...]:
        return tuple(Declaration(names_of(self.upgrade, name)) for name in candidate.names_behind)

    def _vllm_classes_named(self, names: Sequence[str]) -> Iterator[str]:
        for name in names:
            for file, path in self.new.release.search.catalog.files_defining(name)[:1]:
                yield f"{module_name(file)}:{'.'.join(path)}"


def _vllm_callee(view: ProjectOnRelease | None, definitions: list[Symbol]) -> Symbol | None:
    """A call's definitions are such as a class and its `__init__`, or a variable and the `forward` of its class."""
    for symbol in reversed(definitions):
        if view and symbol.kind == "class":
            return next(iter(vllm_ancestors(view.resolver, symbol)), None)
        if symbol.kind == "function":
            return symbol if is_vllm(symbol.module) else None
    return None
