"""Getting at some members of a zip file by byte ranges, without fetching the others."""

import io
import threading
import zipfile
from collections import deque
from collections.abc import Callable, Container, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass

MAX_DIRECTORY_BYTES = 64 << 20
_TAIL_BYTES = 66 << 10  # A zip's end record, with the longest comment that it can have.
_LARGEST_HEADER = 132 << 10  # A member's header, with the longest name and extra field.
_LARGEST_GAP = 64 << 10  # Cheaper to download than to ask twice.
_LARGEST_RUN = 4 << 20

ReadRange = Callable[[int, int], bytes]


@dataclass
class Run:
    """Members that lie close enough together to be fetched in one request."""

    start: int
    end: int
    members: list[zipfile.ZipInfo]

    def can_take(self, start: int, end: int) -> bool:
        return start - self.end <= _LARGEST_GAP and end - self.start <= _LARGEST_RUN


def plan_runs(archive: zipfile.ZipFile, wanted: Container[zipfile.ZipInfo]) -> list[Run]:
    """A few byte ranges that hold the wanted members, in the order of the file."""
    members = sorted(archive.infolist(), key=lambda member: member.header_offset)
    # The directory does not say how long a member's header is, so a member is taken to end where the next starts.
    next_starts = [member.header_offset for member in members[1:]] + [archive.start_dir]
    runs: list[Run] = []
    for member, next_start in zip(members, next_starts, strict=False):
        if member not in wanted:
            continue
        start = member.header_offset
        end = min(next_start, start + _LARGEST_HEADER + member.compress_size)
        if runs and runs[-1].can_take(start, end):
            runs[-1].members.append(member)
            runs[-1].end = end
        else:
            runs.append(Run(start, end, [member]))
    return runs


@contextmanager
def fetching(runs: list[Run], read: ReadRange, threads: int) -> Iterator[Iterator[bytes]]:
    """Gives the bytes of each run in turn. Python's own pool would make Ctrl-C wait for a stalled server."""
    results: deque[Future[bytes]] = deque(Future() for _ in runs)
    waiting = deque(zip(runs, results, strict=True))

    def work() -> None:
        with suppress(IndexError):  # Nothing is waiting any more.
            while True:
                run, result = waiting.popleft()
                try:
                    result.set_result(read(run.start, run.end))
                except BaseException as error:
                    result.set_exception(error)

    try:
        for _ in range(threads):
            threading.Thread(target=work, daemon=True).start()
        yield (results.popleft().result() for _ in runs)
    finally:
        waiting.clear()


class RangeFile(io.BytesIO):
    """A file for `zipfile` to read, of which only one range is in memory.

    At first that is the tail, and the rest of the directory is fetched on demand. After `serve`, nothing is fetched.
    """

    def __init__(self, fetch: ReadRange, size: int) -> None:
        super().__init__()
        self._fetch: ReadRange | None = fetch
        self._size = size
        self._position = 0
        self._held_start = max(0, size - _TAIL_BYTES)
        self._held = fetch(self._held_start, size) if size else b""

    def serve(self, start: int, data: bytes) -> None:
        """Answer reads from these bytes alone, so that a damaged member cannot cause more requests."""
        self._fetch = None
        self._held_start = start
        self._held = data

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = max(0, origins[whence] + offset)
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        start = self._position
        end = self._size if size is None or size < 0 else min(self._size, start + size)
        if end - start > MAX_DIRECTORY_BYTES:
            raise zipfile.BadZipFile("its directory is larger than 64 MiB")
        data = self._held[max(0, start - self._held_start) : max(0, end - self._held_start)]
        if start < (gap_end := min(end, self._held_start)):
            if self._fetch is None:
                raise zipfile.BadZipFile("a member is not where its directory says")
            data = self._fetch(start, gap_end) + data
        self._position += len(data)
        return data
