"""Reading wheels and sdists from memory: what is fetched, and what is refused."""

import io
import tarfile
import threading
import zipfile
import zlib
from contextlib import contextmanager, suppress

import pytest

from mlu_patcher.errors import PatchError
from mlu_patcher.releases import archives, pack
from mlu_patcher.releases.archives import read_archive, read_zip
from mlu_patcher.releases.pack import Pack, inflate

WHEEL = "vllm-1.0-py3-none-any.whl"
SDIST = "vllm-1.0.tar.gz"
CODE = b"def f():\n    return 1\n"
FILES = {"vllm/__init__.py": b"", "vllm/a.py": CODE, "vllm/b.py": CODE}
each_method = pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])


def wheel(files=FILES, method=zipfile.ZIP_DEFLATED, **claims):
    """`claims` are what the directory says of vllm/a.py, in place of the truth."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive:
        for name, content in files.items():
            member = zipfile.ZipInfo(name)
            member.extra = b"\xfe\xca\x02\x00ab"  # Moves the data, as the time stamps of other zip tools do.
            archive.writestr(member, content, method)
        for field, value in claims.items():
            setattr(archive.getinfo("vllm/a.py"), field, value)
    return stream.getvalue()


def sdist():
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz") as archive:
        for name, content in FILES.items():
            member = tarfile.TarInfo(f"vllm-1.0/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()


def read(data, name=WHEEL):
    return read_archive(io.BytesIO(data), name)


@each_method
def test_a_wheels_files_come_back_from_the_cache(tmp_path, method):
    files = {**FILES, "vllm/_C.abi3.so": b"binary", "vllm-1.0.dist-info/METADATA": b""}
    Pack.create(tmp_path / "pack", read(wheel(files, method)))
    opened = Pack.open(tmp_path / "pack")
    assert opened.version == "1.0"
    assert {path: opened.read(path) for path in opened.paths} == {
        "__init__.py": b"",
        "a.py": CODE,
        "b.py": CODE,
        "_C.abi3.so": b"",
    }


def test_neighbours_share_a_request_and_binaries_are_skipped():
    data = wheel({**FILES, "vllm/_C.so": bytes(2 << 20), "vllm/c.py": CODE}, zipfile.ZIP_STORED)
    requests, totals, steps = [], [], []

    def fetch(start, end):
        requests.append(end - start)
        return data[start:end]

    @contextmanager
    def progress(label, total):
        totals.append(total)
        yield steps.append

    contents = read_zip(fetch, len(data), WHEEL, progress, threads=2)
    assert inflate(contents.deflated["c.py"]) == CODE
    assert len(requests) == 3  # The directory, and a run on each side of the binary.
    assert sum(requests) < len(data) / 10
    assert totals == [sum(steps)] == [sum(requests[1:])]


def test_a_corrupted_member_is_refused():
    corrupted = wheel(method=zipfile.ZIP_STORED).replace(b"return 1", b"return 2", 1)
    with pytest.raises(PatchError, match=r"damaged.*vllm/a\.py"):
        read(corrupted)


@each_method
@pytest.mark.parametrize(
    "claims",
    [
        {"CRC": 1},
        {"file_size": 3, "CRC": zlib.crc32(CODE[:3])},
        {"file_size": 3, "CRC": zlib.crc32(CODE[:4])},
        {"compress_size": 5},
        {"header_offset": 7},
        {"flag_bits": 1},
    ],
)
def test_a_member_that_differs_from_the_directory_is_refused(method, claims):
    with pytest.raises(PatchError, match="damaged"):
        read(wheel(method=method, **claims))


@each_method
def test_no_changed_byte_gives_other_code_or_a_traceback(method):
    data = wheel(method=method)
    for offset in range(len(data)):
        changed = bytearray(data)
        changed[offset] ^= 0x41
        with suppress(PatchError):
            for path, deflated in read(changed).deflated.items():
                assert inflate(deflated) == FILES[f"vllm/{path}"]


def test_a_method_with_no_limit_on_inflating_is_refused():
    with pytest.raises(PatchError, match="neither stored nor deflated"):
        read(wheel(compress_type=zipfile.ZIP_BZIP2))


@pytest.mark.parametrize(
    ("name", "module", "limit", "value", "words"),
    [
        (WHEEL, pack, "MAX_MODULE_BYTES", len(CODE) - 1, "for a source file"),
        (WHEEL, pack, "MAX_FILES", len(FILES) - 1, "source files"),
        (WHEEL, pack, "MAX_SOURCE_BYTES", 2 * len(CODE) - 1, "of source"),
        (WHEEL, archives, "MAX_DIRECTORY_BYTES", 100, "its directory is larger"),
        (SDIST, pack, "MAX_MODULE_BYTES", len(CODE) - 1, "for a source file"),
        (SDIST, pack, "MAX_SOURCE_BYTES", 2 * len(CODE) - 1, "of source"),
        (SDIST, archives, "MAX_UNPACKED_BYTES", 1000, "unpacked"),
        (SDIST, archives, "MAX_TAR_ENTRIES", 1, "entries"),
    ],
    ids=lambda value: getattr(value, "__name__", None),
)
def test_an_archive_past_a_limit_is_refused(monkeypatch, name, module, limit, value, words):
    data = wheel() if name == WHEEL else sdist()
    read(data, name)
    monkeypatch.setattr(module, limit, value)
    with pytest.raises(PatchError, match=words):
        read(data, name)


def test_a_pack_of_another_format_is_not_read(tmp_path):
    path = tmp_path / "pack"
    Pack.create(path, read(wheel()))
    path.write_bytes(b"mlupack0" + path.read_bytes()[8:])
    assert Pack.open(path) is None


def test_an_interrupt_does_not_wait_for_a_stalled_request():
    has_begun, may_end, daemons = threading.Event(), threading.Event(), []

    def stall(start, end):
        daemons.append(threading.current_thread().daemon)
        has_begun.set()
        may_end.wait(30)
        daemons.clear()

    with pytest.raises(KeyboardInterrupt), archives.fetching([archives.Run(0, 1, [])] * 3, stall, threads=1):
        has_begun.wait(30)
        raise KeyboardInterrupt
    assert daemons == [True]
    may_end.set()
