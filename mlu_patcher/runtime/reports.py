"""Each process's status as a JSON file, and reading those files back."""

import json
import os
import socket
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from mlu_patcher.errors import PatchError
from mlu_patcher.files import write_atomically
from mlu_patcher.runtime.status import Record

FORMAT = 1


@dataclass(frozen=True)
class Report:
    host: str
    pid: int
    process: str
    time: str
    vllm: str | None
    digest: str
    patches: list[Record]

    def as_json(self) -> dict[str, object]:
        return {"format": FORMAT, **asdict(self)}


def report_now(vllm: str | None, digest: str, records: Sequence[Record]) -> Report:
    multiprocessing = sys.modules.get("multiprocessing.process")
    name = multiprocessing.current_process().name if multiprocessing else "MainProcess"
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    return Report(socket.gethostname(), os.getpid(), name, now, vllm, digest, list(records))


def write_report(report: Report, folder: Path) -> None:
    write_atomically(folder / f"{report.host}-{report.pid}.json", json.dumps(report.as_json(), indent=1).encode())


def read_reports(folder: Path) -> list[Report]:
    files = sorted(folder.glob("*.json"))
    if not files:
        raise PatchError(f"{folder} holds no reports: start the service with MLU_PATCHER_REPORT_DIR={folder}")
    return sorted(map(_read_report, files), key=lambda report: (report.host, report.pid))


def disagreements(reports: Sequence[Report]) -> Iterator[str]:
    if len({report.digest for report in reports}) > 1:
        yield "the processes do not have the same patches: their digests differ"
    for report in reports:
        where = f" in {report.process} ({report.pid})" * (len(reports) > 1)
        yield from (
            f"`{r.id}` {'was ' * (r.state == 'displaced')}{r.state}{where}: {r.detail}"
            for r in report.patches
            if r.is_problem
        )


def _read_report(file: Path) -> Report:
    try:
        data = json.loads(file.read_bytes())
        if isinstance(data, dict) and isinstance(data.get("format"), int) and data["format"] > FORMAT:
            raise PatchError(f"{file} has format {data['format']}: upgrade mlu-patcher")
        return TypeAdapter(Report).validate_python(data)
    except (ValueError, ValidationError, RecursionError):
        raise PatchError(f"{file} is not a report of mlu-patcher") from None
