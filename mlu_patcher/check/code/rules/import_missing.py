"""An import from vLLM that fails, or a string that names something which is gone."""

from collections.abc import Iterator

from mlu_patcher.check.code import by_type, missing_names, wording
from mlu_patcher.check.code.comparison import Comparison
from mlu_patcher.check.code.reading.facts import Import, Quote
from mlu_patcher.check.code.reading.plugin import PythonFile
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.rule import rule
from mlu_patcher.check.workspace import is_vllm


@rule("import-missing", "error", raises="ImportError", is_about_absence=True)
def find(comparison: Comparison) -> Iterator[Finding]:
    yield from by_name(comparison)
    yield from by_type.with_code("import-missing", comparison)


def by_name(comparison: Comparison) -> Iterator[Finding]:
    yield from missing_names.with_code("import-missing", comparison)
    for file in comparison.plugin.checked:
        yield from filter(None, (_of_re_export(one, file, comparison) for one in file.facts.imports if one.path))
        yield from filter(None, (_of_quote(quote, file, comparison) for quote in file.facts.quotes))


def _of_re_export(imported: Import, file: PythonFile, comparison: Comparison) -> Finding | None:
    """A name that one of the project's modules had from `from vllm.module import *`."""
    holder = comparison.plugin.files.get(imported.module)
    if holder is None or not any(one.name == "*" for one in holder.facts.imports):
        return None
    then = comparison.earlier(file, imported.line, imported.column)
    before = then.resolver.resolve(imported.module, imported.path).symbol if then else None
    if before is None or not is_vllm(before.module) or imported.name in holder.facts.names:
        return None
    if comparison.now.resolver.resolve(imported.module, imported.path).state != "missing":
        return None
    return wording.import_missing(comparison, wording.target_of(before), file.location(imported.line, imported.column))


def _of_quote(quote: Quote, file: PythonFile, comparison: Comparison) -> Finding | None:
    """A string may be anything, such as a logger's name, so it counts only if it used to name something."""
    then = comparison.earlier(file, quote.line, quote.column)
    wanted = then.named_by(quote.text) if then else None
    if wanted is None or comparison.now.resolver.resolve(wanted.module, wanted.path).state != "missing":
        return None
    if comparison.now.workspace.is_added(wanted) or wanted in comparison.assigned:
        return None
    finding = wording.import_missing(comparison, wanted, file.location(quote.line, quote.column))
    return finding.as_warning(", though only a string names it")
