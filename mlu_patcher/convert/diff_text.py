"""Reading a diff file so that no line is lost: each is in a hunk, a header or a commit message, or is reported."""

import email
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, cast

from unidiff.errors import UnidiffParseError
from unidiff.patch import PatchedFile, PatchSet

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.decoding import encoding_of
from mlu_patcher.manifest.errors import short_path

MAX_BYTES, MAX_LINES = 128 << 20, 3_000_000
# The diff is kept as bytes, since one emoji would make a string take four times the memory.
_COMMIT_START = re.compile(rb"^(?=From \S+ +\w{3} \w{3} +\d+ \d+:\d\d|commit [0-9a-f]{7,64}\b)", re.MULTILINE)
_MAIL = re.compile(rb"(From .*\n)?([\w-]+:.*\n([ \t].*\n)*)*?Subject:")
_FIRST_SEPARATOR = re.compile(rb"^(diff --git |---\n)", re.MULTILINE)
_HUNK_HEADING = re.compile(rb"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")
# What changes no file: the headers of git and Subversion, and the end of a mail. A binary file is listed by its header.
_NO_CHANGE = re.compile(
    rb"(diff |index |(old|new|new file|deleted file) mode |(dis)?similarity index |(rename|copy) (from|to) "
    rb"|Binary file|Index: |={20}|\\ |base-commit: |prerequisite-patch-id: |Common subdirectories: ).*\n"
    rb"|--- .*\n\+\+\+ .*\n|GIT binary patch\n((literal|delta) \d+\n(\S+\n)+\n)+|-- *\n(?![-+@]|diff ).*\n|\s*?\n"
)
_UNREADABLE = {
    rb"diff --(cc|combined) |@@@": "is of a merge's combined diff, which omits changes: use `git diff MERGE^ MERGE`",
    rb"@@|\*{15}$|\d+(,\d+)?[acd]\d+(,\d+)?$|\x1b\[": "is of another format: use `git diff --no-color` or `diff -u`",
}
_WITHOUT_TEXT = re.compile(r"Only in .*: |Files .* differ$|File .* while file |Symbolic links |Submodule \S+ \w+\.\.")


class Hunk(NamedTuple):
    """In the place of the parser's, which has an object for every line."""

    source_start: int
    source_length: int
    target_start: int
    target_length: int
    body: bytes

    @property
    def lines(self) -> list[str]:
        """Each starts with a space, `-` or `+`."""
        return [line or " " for line in _text(self.body).split("\n")[:-1] if not line.startswith("\\")]


class DiffCommit(NamedTuple):
    """One mail, one entry of `git log`, or a whole plain diff."""

    files: list[PatchedFile]
    quoted: list[str]  # The files in diffs that its message quotes.
    unread: list[tuple[str, str]]  # Lines that may stand for a change, each with the reason.


def read_commits(path: Path) -> list[DiffCommit]:
    try:
        commits = [_commit(part) for part in _COMMIT_START.split(_as_utf8(path))]
    except (UnidiffParseError, UnicodeError) as error:
        raise PatchError(f"{short_path(path)} is not a whole unified diff: {str(error).strip()[:300]}") from None
    if not any(commit.files or commit.unread for commit in commits):
        raise PatchError(f"{short_path(path)} holds no unified diff: make it with `git diff` or `diff -u`")
    return commits


def _as_utf8(path: Path) -> bytes:
    """A file that is no Python may be in any encoding. In one that is, such bytes are refused later."""
    with path.open("rb") as stream:
        data = stream.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES or data.count(b"\n") > MAX_LINES:
        raise PatchError(f"{short_path(path)} has more than 128 MiB or 3 million lines: make it for `vllm/` alone")
    result = io.BytesIO()
    for line in io.TextIOWrapper(io.BytesIO(data), encoding_of(data), "surrogateescape", newline="\n"):
        result.write(line.replace("\r\n", "\n").removesuffix("\n").encode("utf-8", "surrogateescape") + b"\n")
    return result.getvalue()


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def _commit(data: bytes) -> DiffCommit:
    body, message = data, b""
    if _MAIL.match(data):
        body = _body_of_mail(data)
        if (found := _FIRST_SEPARATOR.search(body)) and found[0] == b"---\n":
            message, body = body[: found.end()], body[found.end() :]
    for pattern, reason in _UNREADABLE.items():  # The parser would take these for prose.
        if line := re.search(rb"^(?!%b)(%b).*" % (_HUNK_HEADING.pattern, pattern), body, re.MULTILINE):
            raise UnidiffParseError(f"`{_text(line[0])[:80]}` {reason}")
    files = list(PatchSet(map(_text, io.BytesIO(body)), metadata_only=True))
    for file in files:
        is_whole = re.search(r"^(new file|deleted file|old mode|similarity index 100%)", header_of(file), re.MULTILINE)
        is_empty = not re.search(
            r"^index (?!0+\.\.(e69de29|473a0f4)|(e69de29|473a0f4)\w*\.\.0+$)", header_of(file), re.M
        )
        if not (len(file) or file.is_binary_file or (is_whole and is_empty)):
            raise UnidiffParseError(f"the hunks of {file.path} are missing")
    unread = list(_read_hunks(body, files))
    is_cover_letter = re.search(rb"^Subject: \[.*\b0+/\d+\]", data, re.MULTILINE)
    if _COMMIT_START.match(data) and not (files or unread or is_cover_letter):
        unread.append(
            (_text(data.partition(b"\n")[0]), "this commit has no diff; for a merge, use `git diff MERGE^ MERGE`")
        )
    return DiffCommit(files, re.findall(r"^\+\+\+ ([^\t\n]+)", _text(message), re.MULTILINE), unread)


def header_of(file: PatchedFile) -> str:
    """git's lines about this file, without any prose that came before."""
    header = str(file.patch_info or "")
    return header if header.startswith("diff --git ") else ""


def hunks_of(file: PatchedFile) -> list[Hunk]:
    return cast(list[Hunk], file)


def _body_of_mail(data: bytes) -> bytes:
    """With its attachments, decoded as `git am` would."""
    parts = (part.get_payload(decode=True) for part in email.message_from_bytes(data).walk())
    return b"".join(part.removesuffix(b"\n") + b"\n" for part in parts if isinstance(part, bytes)).replace(
        b"\r\n", b"\n"
    )


def _read_hunks(body: bytes, files: list[PatchedFile]) -> Iterator[tuple[str, str]]:
    """Give the files their hunks, and yield what else is not known to change nothing. Prose may come first."""
    places = ((hunks_of(file), index) for file in files for index in range(len(file)))
    first = files[0].diff_line_no or 0 if files else len(body)
    stream, number, known_until, is_below_hunk = io.BytesIO(body), 0, 0, False
    for data in stream:
        position, number, line = stream.tell() - len(data), number + 1, _text(data[:-1])
        is_below_hunk = is_below_hunk and line[:1] in "+- \\"
        if heading := _HUNK_HEADING.match(data):
            hunks, index = next(places)
            hunks[index] = hunk = _hunk(heading, stream)
            number, is_below_hunk = number + hunk.body.count(b"\n"), True
        elif position < known_until:
            pass
        elif known := _NO_CHANGE.match(body, position):
            known_until = known.end()
        elif _WITHOUT_TEXT.match(line):
            yield line, "the diff lacks its text: make it with `git diff` or `diff -ruN`"
        elif is_below_hunk and line[0] in "+-":
            raise UnidiffParseError(f"`{line[:80]}` is in no hunk: the numbers after the `@@` above it may be wrong")
        elif number > first:
            yield line, "this line is no part of a unified diff"


def _hunk(heading: re.Match[bytes], stream: io.BytesIO) -> Hunk:
    """The parser has made sure that its lines are all there."""
    source_start, old, target_start, new = (int(number or 1) for number in heading.groups())
    hunk, body = Hunk(source_start, old, target_start, new, b""), io.BytesIO()
    while old or new:
        body.write(line := stream.readline())
        old, new = old - (line[:1] not in b"+\\"), new - (line[:1] not in b"-\\")
    return hunk._replace(body=body.getvalue())
