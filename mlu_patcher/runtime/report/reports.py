"""Each process's status as a JSON file, and reading those files back."""

import json
import os
import socket
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from mlu_patcher.errors import PatchError
from mlu_patcher.files import write_atomically
from mlu_patcher.runtime.report.states import Record

FORMAT = 1


@dataclass(frozen=True)
class Report:
    """One process's report file: which process it is, and the record of each patch."""

    host: str
    pid: int
    process: str
    time: str
    vllm: str | None
    digest: str
    patches: list[Record]
    error: str | None = None  # Why the process could not read its sets.

    def as_json(self) -> dict[str, object]:
        return {"format": FORMAT, **asdict(self)}


def report_now(vllm: str | None, digest: str, records: Sequence[Record], error: str | None = None) -> Report:
    multiprocessing = sys.modules.get("multiprocessing.process")
    name = multiprocessing.current_process().name if multiprocessing else "MainProcess"
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    return Report(socket.gethostname(), os.getpid(), name, now, vllm, digest, list(records), error)


def write_report(report: Report, folder: Path) -> None:
    write_atomically(folder / f"{report.host}-{report.pid}.json", json.dumps(report.as_json(), indent=1).encode())


def read_reports(folder: Path) -> list[Report]:
    files = sorted(folder.glob("*.json"))
    if not files:
        raise PatchError(f"{folder} holds no reports: start the service with MLU_PATCHER_REPORT_DIR={folder}")
    return sorted(map(_read_report, files), key=lambda report: (report.host, report.pid))


def disagreements(reports: Sequence[Report]) -> Iterator[str]:
    if len({report.digest for report in reports if not report.error}) > 1:
        yield "the processes do not have the same patches: their digests differ"
    for report in reports:
        where = f" in {report.process} ({report.pid})" if len(reports) > 1 else ""
        if report.error:
            yield f"the patches could not be read{where}: {report.error}"
        for record in report.patches:
            if record.is_problem:
                verb = "was displaced" if record.state == "displaced" else record.state
                yield f"`{record.id}` {verb}{where}: {record.detail}"


PatchKey = tuple[str, str, str, int]  # Its set, id and target, and how many records before it have the same.


def by_patch(reports: Sequence[Report]) -> dict[PatchKey, dict[int, Record]]:
    """Each patch's record in each report that has one, by the report's position."""
    table: dict[PatchKey, dict[int, Record]] = defaultdict(dict)
    for position, report in enumerate(reports):
        repeats: Counter[tuple[str, str, str]] = Counter()
        for record in report.patches:
            name = (record.set, record.id, record.target)
            table[(*name, repeats[name])][position] = record
            repeats[name] += 1
    return table


def sets_not_applied(reports: Sequence[Report], names: Iterable[str]) -> Iterator[str]:
    """Those of the sets of which no process has applied a patch."""
    applied = {record.set for report in reports for record in report.patches if record.state == "applied"}
    return (name for name in dict.fromkeys(names) if name not in applied)


def unported(reports: Sequence[Report]) -> Iterator[Record]:
    for found in by_patch(reports).values():
        yield from [record for record in found.values() if record.unported][:1]


def never_called(reports: Sequence[Report]) -> Iterator[Record]:
    """The tracked patches that no process has called."""
    for found in by_patch(reports).values():
        records = list(found.values())
        # A process that has it in and does not track it, as for a class, may well have used it.
        may_be_used = any(record.called or (record.state == "applied" and record.called is None) for record in records)
        uncalled = [record for record in records if record.called is False]
        if uncalled and not may_be_used:
            yield next((record for record in uncalled if record.state != "pending"), uncalled[0])


def _read_report(file: Path) -> Report:
    try:
        data = json.loads(file.read_bytes())
        if isinstance(data, dict) and isinstance(data.get("format"), int) and data["format"] > FORMAT:
            raise PatchError(f"{file} has format {data['format']}: upgrade mlu-patcher")
        return TypeAdapter(Report).validate_python(data)
    except (ValueError, ValidationError, RecursionError):
        raise PatchError(f"{file} is not a report of mlu-patcher") from None
