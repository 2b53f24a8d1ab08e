"""What `import` says about a plugin: the summary, then what needs a decision, then the rest."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from mlu_patcher.authoring.importing.convert import Conversion
from mlu_patcher.authoring.importing.entries import Converted
from mlu_patcher.cli import terminal
from mlu_patcher.cli.terminal import counted, message, prose
from mlu_patcher.manifest.problems import short_path

_MOST_NOTES = _MOST_FILES = 10
_MOST_LEFT = 40


def as_json(conversion: Conversion) -> dict[str, object]:
    converted = []
    for patch in conversion.converted:
        for site in patch.sites:
            where = {"file": short_path(site.module.path), "line": site.statement.lineno}
            converted.append({**where, "target": str(patch.target), "action": patch.action, "remarks": patch.remarks})
    left = [{"file": short_path(site.file), "line": site.line, "reason": site.reason} for site in conversion.left]
    return {"converted": converted, "left": left, "remarks": conversion.order.remarks}


def as_text(conversion: Conversion) -> Iterator[str]:
    sites = counted(sum(len(patch.sites) for patch in conversion.converted), "site")
    patches = counted(len(conversion.converted), "patch")
    yield terminal.conclusion(f"Converted {sites} into {patches}; {len(conversion.left)} left.")
    yield from _misfits(conversion)
    yield from _left(conversion)
    notes = list(_notes(conversion))
    for note in notes[:_MOST_NOTES]:
        yield message("note", note)
    if len(notes) > _MOST_NOTES:
        yield message("note", f"--format json has {len(notes) - _MOST_NOTES} more.")


def _misfits(conversion: Conversion) -> Iterator[str]:
    misfits = [(patch, misfit) for patch in conversion.converted for misfit in patch.misfits]
    if misfits:
        yield prose(f"{counted(len(misfits), 'misfit')} had to be ignored. Each may be a real bug:")
    for patch, misfit in misfits:
        yield message("warning", f"{_heading(patch)}: {misfit}")


def _left(conversion: Conversion) -> Iterator[str]:
    """One line for all the sites of a file that stay for one reason, or in a long list for all such files."""
    lines: dict[tuple[Path, str], list[int]] = defaultdict(list)
    for left in conversion.left:
        lines[left.file, left.reason].append(left.line)
    rows: dict[object, tuple[list[str], str]] = {}
    for (file, reason), numbers in lines.items():
        places, _ = rows.setdefault(reason if len(lines) > _MOST_LEFT else (file, reason), ([], reason))
        places.append(f"{short_path(file)}:{', '.join(map(str, numbers))}")
    for places, reason in list(rows.values())[:_MOST_LEFT]:
        more = f" and {len(places) - _MOST_FILES} more in --format json" if len(places) > _MOST_FILES else ""
        yield message("left", f"{'; '.join(places[:_MOST_FILES])}{more}: {reason}", "warning")
    if len(rows) > _MOST_LEFT:
        yield message("left", f"--format json has {counted(len(rows) - _MOST_LEFT, 'more reason')}.", "warning")


def _notes(conversion: Conversion) -> Iterator[str]:
    yield from conversion.order.remarks
    patches_by_remark: dict[str, list[Converted]] = defaultdict(list)
    for patch in conversion.converted:
        for remark in patch.remarks:
            if remark not in patch.misfits:
                patches_by_remark[remark].append(patch)
    for remark, (first, *others) in patches_by_remark.items():
        yield f"{_heading(first)} and {len(others)} more: {remark}" if others else f"{_heading(first)}: {remark}"


def _heading(patch: Converted) -> str:
    first = patch.sites[0]
    return f"{short_path(first.module.path)}:{first.statement.lineno}: `{patch.target}`"
