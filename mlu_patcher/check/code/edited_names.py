"""The names of vLLM's that an edit makes a module import or read, and that are not there."""

from collections import Counter
from collections.abc import Hashable
from pathlib import Path

from mlu_patcher.check.code import missing_names
from mlu_patcher.check.code.comparison import Comparison
from mlu_patcher.check.code.examination import weighed
from mlu_patcher.check.code.reading.facts import Import, Use, holds
from mlu_patcher.check.code.reading.plugin import PythonFile
from mlu_patcher.check.findings import MissingName
from mlu_patcher.check.subject import Subject
from mlu_patcher.check.workspace import Workspace
from mlu_patcher.manifest.names import Target


def newly_missing(module: str, before: str, after: str, patched: Workspace) -> list[Target]:
    """Only what is new in the text is looked up, since a module of vLLM's may import a hundred others."""
    package, path = module.partition(".")[0], patched.resolver.file_of(module) or ""
    old, new = (PythonFile(Path(package, path), package, path, text) for text in (before, after))
    had, has = (Counter(_key(file, fact) for fact in _facts(file)) for file in (old, new))
    fresh = [fact for fact in _facts(new) if has[_key(new, fact)] > had[_key(new, fact)]]
    if not fresh:
        return []
    upgrade = Comparison(Subject([], [], [], frozenset()).with_files([new], [new]), None, patched)
    errors = [one for one in weighed(missing_names.among(fresh, new, upgrade), upgrade) if one.severity == "error"]
    return list(dict.fromkeys(one.details.name for one in errors if isinstance(one.details, MissingName)))


def _facts(file: PythonFile) -> list[Import | Use]:
    facts: list[Import | Use] = [*file.facts.imports, *file.facts.uses]
    return [fact for fact in facts if file.run_by(fact.line, fact.column) is not None]


def _key(file: PythonFile, fact: Import | Use) -> Hashable:
    """The same for code that has only moved to other lines, under the same conditions."""
    guards = [(one.kind, one.text) for one in file.facts.regions if holds(one.span, fact.line, fact.column)]
    named = (fact.module, fact.name) if isinstance(fact, Import) else (fact.chain, fact.is_write)
    return named, file.run_by(fact.line, fact.column), *guards
