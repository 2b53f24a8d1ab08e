"""A manifest's bytes as text. Apart from `document`, since a repeated command needs this and no YAML parser."""

import codecs
from pathlib import Path

from mlu_patcher.manifest.errors import Location, refuse

MAX_BYTES = 4 << 20
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def encoding_of(data: bytes) -> str:
    """The encoding that a byte order mark names, or else UTF-8."""
    return next((name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)), "utf-8")


def read_text(path: Path) -> str:
    """A manifest's text. A file that is unreadable, too large or badly encoded is a ManifestError."""
    try:
        with path.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        refuse(Location(path), f"cannot read the file: {error.strerror}")
    if len(data) > MAX_BYTES:
        refuse(Location(path), "the file is larger than 4 MiB", "split it into several manifests")
    try:
        return data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        refuse(Location(path, line), f"the file is not valid {error.encoding.upper()}", "save it as UTF-8")
