"""A report for programs."""

import os
from pathlib import Path

from mlu_patcher.check.findings import Finding, PatchResult
from mlu_patcher.check.report import CheckReport
from mlu_patcher.cli import check_summary as summary
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.problems import short_path
from mlu_patcher.source.trees import Provenance


def as_json(report: CheckReport) -> dict[str, object]:
    results = [
        {
            "vllm": release.version,
            "label": release.label,
            "source": _source_json(release.provenance),
            "patches": list(map(_patch_json, release.patches)),
            "findings": list(map(finding_json, release.findings)),
        }
        for release in report.results
    ]
    widest = report.widest_guards if len(report.results) > 1 else {}
    guards = [{**identify(patch), "guard": guard} for patch, guard in widest.items()]
    return {"results": results, "widest_guards": guards, "remarks": list(summary.remarks(report))}


def identify(patch: Patch) -> dict[str, object]:
    """The fields by which every JSON output names a patch."""
    where = {"manifest": short_path(patch.manifest), "line": patch.location.line}
    return {"id": patch.id, "set": patch.patch_set.name, "target": str(patch.target), **where}


def _source_json(source: Provenance | None) -> dict[str, object] | None:
    if source is None:
        return None
    return {"file": source.file, "index": source.index_label, "hash": source.digest, "installer": source.installer}


def _patch_json(result: PatchResult) -> dict[str, object]:
    findings = list(map(finding_json, result.findings))
    return {**identify(result.patch), "status": result.status, "detail": result.skipped or "", "findings": findings}


def finding_json(finding: Finding) -> dict[str, object]:
    fields: dict[str, object] = {
        "code": finding.code,
        "severity": finding.severity,
        "message": finding.message,
        "help": finding.help,
        "suggestions": list(finding.suggestions),
        "related": [{"label": label, "file": short_path(at.file), "line": at.line} for label, at in finding.related],
    }
    if finding.location:
        fields.update(file=from_here(finding.location.file), line=finding.location.line, name=finding.name)
    if finding.diff:
        fields["diff"] = finding.diff
    return fields


def from_here(file: Path) -> str:
    """Also for a file outside the working directory."""
    try:
        return Path(os.path.relpath(file)).as_posix()
    except ValueError:  # On another drive.
        return str(file)
