"""A report for programs, pull requests and GitHub Actions."""

import re
from collections.abc import Iterator, Sequence

from mlu_patcher.check.checker import Report
from mlu_patcher.check.findings import Finding, PatchResult
from mlu_patcher.cli import check_summary as summary
from mlu_patcher.cli.terminal import plain
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.problems import short_path

_GITHUB_LEVELS = {"error": "error", "warning": "warning", "note": "notice"}


def as_json(report: Report) -> dict[str, object]:
    results = [
        {"vllm": release.version, "label": release.label, "patches": list(map(_patch_json, release.patches))}
        for release in report.results
    ]
    widest = report.widest_guards() if len(report.results) > 1 else {}
    guards = [{**identify(patch), "guard": guard} for patch, guard in widest.items()]
    return {"results": results, "widest_guards": guards, "remarks": list(summary.remarks(report))}


def identify(patch: Patch) -> dict[str, object]:
    where = {"manifest": short_path(patch.manifest), "line": patch.location.line}
    return {"id": patch.id, "set": patch.patch_set.name, "target": str(patch.target), **where}


def _patch_json(result: PatchResult) -> dict[str, object]:
    findings = list(map(_finding_json, result.findings))
    return {**identify(result.patch), "status": result.status, "detail": result.skipped or "", "findings": findings}


def _finding_json(finding: Finding) -> dict[str, object]:
    return {
        "code": finding.code,
        "severity": finding.severity,
        "message": finding.message,
        "help": finding.help,
        "suggestions": list(finding.suggestions),
        "related": [{"label": label, "file": short_path(at.file), "line": at.line} for label, at in finding.related],
        **({"diff": finding.diff} if finding.diff else {}),
    }


def as_markdown(report: Report) -> Iterator[str]:
    yield from ("## mlu-patcher check", "", _prose(summary.closing_count(report)), "")
    columns, rows = summary.matrix(report)
    width = len(columns) + 1 + (len(report.results) > 1)
    yield _row(["patch", *map(_escaped, columns), "widest clean guard"][:width])
    yield _row(["---"] * width)
    for name, statuses, guard in rows:
        marked = [f"**{status}**" if status in ("error", "warning") else status for status in statuses]
        yield _row([_cell(name), *marked, _cell(guard)][:width])
    for entry in summary.folded_findings(report):
        finding = entry.finding
        where = _escaped(f"{entry.patch.location_of(finding.key)}, vLLM {entry.releases(report)}")
        yield from ("", f"**{finding.severity}** `{finding.code}` at {where}", "", _prose(finding.message))
        yield from ("", f"Help: {_prose(finding.help)}") if finding.help else ()
        if finding.diff:
            fence = "`" * max(3, 1 + max(map(len, re.findall("`+", finding.diff)), default=0))
            yield from ("", "<details><summary>Upstream diff</summary>", "", f"{fence}diff")
            yield from (*map(plain, finding.diff.rstrip("\n").split("\n")), fence, "", "</details>")
    for remark in summary.remarks(report):
        yield from ("", _prose(remark))


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _cell(text: str) -> str:
    """As code, unless it has something that could end the code span or the cell, or pass for a tag."""
    return _escaped(text) if re.search(r"[`|\\]|<[A-Za-z/!]|]\(", text) else f"`{plain(text)}`"


def _prose(message: str) -> str:
    """Our messages mark code with backticks. Whatever users' own backticks do to the pairing, each part is safe."""
    return "".join(
        _cell(part) if index % 2 and part else _escaped(part) for index, part in enumerate(message.split("`"))
    )


def _escaped(text: str) -> str:
    escaped = re.sub(r"[\\`*_\[\]|#~$!]|(?<=:)/(?=/)|(?<=www)\.", r"\\\g<0>", plain(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("@", "@&#8203;")


def as_github(report: Report) -> Iterator[str]:
    for entry in summary.folded_findings(report):
        finding = entry.finding
        where = entry.patch.location_of(finding.key)
        title = f"{finding.code} (vLLM {entry.releases(report)})"
        properties = (
            f"file={_property(short_path(where.file))},line={where.line},col={where.column},title={_property(title)}"
        )
        lines = [finding.message, *[f"help: {finding.help}"] * bool(finding.help), *(finding.diff or "").splitlines()]
        yield f"::{_GITHUB_LEVELS[finding.severity]} {properties}::" + "%0A".join(map(_data, lines))
    yield from (f"::notice::{_data(remark)}" for remark in [*summary.remarks(report), summary.closing_count(report)])


def _data(text: str) -> str:
    return plain(text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A"))


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
