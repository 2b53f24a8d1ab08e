"""What `import` says about a diff or a fork."""

from collections.abc import Iterator

from mlu_patcher.authoring.backporting.backport import Backport
from mlu_patcher.cli import terminal
from mlu_patcher.cli.terminal import counted, message


def as_json(backport: Backport) -> dict[str, object]:
    """The fields of a plugin's conversion. A change is a whole file's, so its line is the first."""
    converted = [
        {
            "file": one.file,
            "line": 1,
            "target": str(one.patch.target),
            "action": one.patch.action,
            "remarks": one.remarks,
        }
        for one in backport.converted
    ]
    left = [{"file": file, "line": 1, "reason": reason} for file, reason in backport.left]
    return {"converted": converted, "left": left, "remarks": backport.remarks}


def as_text(backport: Backport) -> Iterator[str]:
    patches = [one.patch for one in backport.converted]
    files = counted(len({one.file for one in backport.converted}), "file")
    edits = counted(sum(len(patch.edits) for patch in patches), "edit")
    modules = counted(sum(not patch.edits for patch in patches), "module")
    yield terminal.conclusion(f"Converted {files} into {edits} and {modules}; {len(backport.left)} left.")
    for file, reason in backport.left:
        yield message("left", f"{file}: {reason}", "warning")
    remarks = [f"`{one.patch.target}`: {remark}" for one in backport.converted for remark in one.remarks]
    for remark in [*backport.remarks, *remarks]:
        yield message("note", remark)
