"""Every rule on one plugin, one release and one baseline."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from mlu_patcher.check.code import tolerance
from mlu_patcher.check.code.comparison import Comparison
from mlu_patcher.check.code.copies import stale
from mlu_patcher.check.code.patching import given_subclasses, is_met_by_patches
from mlu_patcher.check.code.reading.scanner import TOO_DEEP
from mlu_patcher.check.code.rules import (
    calls,
    constructors,
    loose_attributes,
    names,
    overrides,
    set_attributes,
    subclasses,
)
from mlu_patcher.check.code.typed.inference import Inference
from mlu_patcher.check.code.typed.program import Ty
from mlu_patcher.check.findings import Finding
from mlu_patcher.syntax import last_name

_SURE_ONLY_WITH_A_BASELINE = ("call-mismatch", "attribute-missing", "override-mismatch", "abstract-missing")


class Examination:
    def __init__(self, comparison: Comparison, ty: Ty | None) -> None:
        self._comparison = comparison
        self.inference = Inference(comparison, ty)

    def findings(self) -> list[Finding]:
        # Where two find the same thing, the earlier one says it better.
        rules: list[Callable[[Comparison], Iterable[Finding]]] = [
            *(names.findings, calls.findings, overrides.findings, subclasses.findings, constructors.findings),
            lambda _: self.inference.findings(),
            *(set_attributes.findings, loose_attributes.findings, stale.findings),
        ]
        found: dict[object, Finding] = {}
        for finding in [*self._unreadable_files(), *(finding for rule in rules for finding in rule(self._comparison))]:
            assert finding.location is not None
            key = (*finding.location[:2], _family(finding), _subject(finding))
            if key not in found and (weighed := self._weighed(finding)):
                found[key] = weighed
        return list(found.values())

    def _unreadable_files(self) -> Iterator[Finding]:
        for file in self._comparison.plugin.checked:
            if file.facts.problem:
                line, reason = file.facts.problem
                advice = "split the long chain or expression" if reason == TOO_DEEP else ""
                message = f"this file is not checked, because {reason}"
                yield Finding(
                    "unresolved", message, advice, location=file.location(line), cause=message, own_severity="error"
                )

    def _weighed(self, finding: Finding) -> Finding | None:
        has_baseline = self._comparison.then is not None
        if is_met_by_patches(finding, self._comparison):
            return None
        finding = given_subclasses(finding, self._comparison)
        if not has_baseline and finding.code in _SURE_ONLY_WITH_A_BASELINE:
            finding = finding.as_warning("")
        assert finding.location is not None
        file = self._comparison.plugin.by_path.get(finding.location.file)
        if file is None:  # It is in an edit.
            return finding
        around = file.blocks_at(finding.location.line)
        functions = [block for block in around if block.kind == "function"] or around[-1:]
        placed = replace(finding, within=tuple(functions[0].path) if functions else ())
        return tolerance.weighed(placed, file, self._comparison.now, has_baseline=has_baseline)


def _family(finding: Finding) -> str:
    return "attribute-missing" if finding.code in ("target-missing", "import-missing") else finding.code


def _subject(finding: Finding) -> str:
    """Rules may name one thing by its class or by a base, and a constructor by its class."""
    return (
        last_name(finding.name.removesuffix(".__init__")) if finding.code != "call-mismatch" else str(finding.location)
    )
