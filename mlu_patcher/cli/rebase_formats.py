"""The outcome of `rebase` for a program, and for a pull request."""

from collections import Counter
from collections.abc import Iterator

from mlu_patcher.authoring.upgrading.outcome import Mend
from mlu_patcher.cli.check_causes import Cause
from mlu_patcher.cli.check_json import finding_json, from_here, identify
from mlu_patcher.cli.markdown import as_code, diff_block, prose
from mlu_patcher.cli.rebase_summary import Summary, place_of
from mlu_patcher.manifest.problems import short_path


def as_json(summary: Summary) -> dict[str, object]:
    result = summary.result
    fields: dict[str, object] = {
        "vllm": summary.label,
        "written": summary.wrote,
        "files": list(map(from_here, result.changes.changed)),
        "patches": [{**identify(one.patch), "verdict": one.verdict, "detail": one.detail} for one in result.patches],
        "mended": list(map(_mend_json, result.mends)),
        "findings": list(map(finding_json, [*result.left, *result.still_stale])),
    }
    if summary.shows_diff:
        fields["diff"] = "".join(f"{diff}\n" for diff in result.changes.diffs())
    return fields


def _mend_json(mend: Mend) -> dict[str, object]:
    fields = {"kind": mend.kind, "file": from_here(mend.file), "name": mend.name, "detail": mend.detail}
    of_copy = {"copy": ".".join(mend.within), "cuda": mend.for_cuda, "passed_over": mend.passed_over}
    return {**fields, **of_copy} if mend.kind == "copy" else {**fields}


def markdown(summary: Summary) -> Iterator[str]:
    yield from (f"## Upgrade to vLLM {prose(summary.label)}", "", " ".join(map(prose, summary.opening())))
    copies = summary.copies
    sections = {
        "Left to do": [*_manual(summary), *(line for cause in summary.causes for line in _task(cause))],
        "Merged code that may be specific to CUDA": [_item(one, one.for_cuda) for one in copies if one.for_cuda],
        "Copies into which nothing more merges, though `check` may call them stale": [
            f"- {prose(line)}" for line in summary.still_different
        ],
        "Copies that are now called in another way": [
            _item(one, "look at your own calls") for one in copies if one.is_called_otherwise
        ],
        "Classes that have gained upstream's new methods": [
            _item(one, one.new_methods) for one in copies if one.new_methods
        ],
        "Patches": [
            f"- {as_code(one.patch.id)}: {one.verdict}" + (f", {prose(one.detail)}" if one.detail else "")
            for one in summary.result.patches
            if one.verdict != "manual"
        ],
        "Merged copies": [_item(mend, f"from `{mend.name}`") for mend in summary.merged],
        "Names and signatures": list(_followed(summary)),
    }
    for title, lines in sections.items():
        if lines:
            yield from ("", f"### {title}", "", *lines)
    if summary.shows_diff:
        yield from diff_block("\n".join(summary.result.changes.diffs()), "Diff")


def _manual(summary: Summary) -> Iterator[str]:
    for outcome in summary.manual:
        manifest = as_code(short_path(outcome.patch.manifest))
        yield f"- [ ] The patch {as_code(outcome.patch.id)} in {manifest}: {prose(outcome.detail)}"


def _task(cause: Cause) -> Iterator[str]:
    finding = cause.finding
    advice = f"; {prose(cause.advice)}" if cause.advice and not finding.diff else ""
    yield f"- [ ] **{finding.severity}** `{finding.code}`: {prose(cause.headline)}{advice}"
    for where, detail in cause.place_lines():
        says_more = detail and (len(cause.places) > 1 or finding.diff)
        yield f"  - {as_code(where)}" + (f": {prose(detail)}" if says_more else "")


def _item(mend: Mend, detail: str) -> str:
    return f"- {prose(place_of(mend))}: {prose(detail)}"


def _followed(summary: Summary) -> Iterator[str]:
    counts = Counter((mend.name, mend.detail) for mend in summary.result.mends if mend.kind != "copy")
    for (name, detail), count in sorted(counts.items()):
        yield f"- {as_code(name)} {prose(detail)}" + (f" ({count} places)" if count > 1 else "")
