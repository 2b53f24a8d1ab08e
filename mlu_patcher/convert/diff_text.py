"""Reading a diff file so that no line is lost: each is in a hunk, a header or a commit message, or is reported."""

import email
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from unidiff.errors import UnidiffParseError
from unidiff.patch import PatchedFile, PatchSet

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.decoding import encoding_of
from mlu_patcher.manifest.errors import short_path

MAX_BYTES = 256 << 20
_COMMIT_START = re.compile(r"^(?=From \S+ +\w{3} \w{3} +\d+ \d+:\d\d|commit [0-9a-f]{7,64}\b)", re.MULTILINE)
_MAIL = re.compile(r"(From .*\n)?([\w-]+:.*\n([ \t].*\n)*)*?Subject:")
_MESSAGE = re.compile(r"((?!diff --git ).*\n)*?---\n")
# What changes no file: the headers of git and Subversion, and the end of a mail. A binary file is listed by its header.
_NO_CHANGE = re.compile(
    r"(diff |index |(old|new|new file|deleted file) mode |(dis)?similarity index |(rename|copy) (from|to) "
    r"|Binary file|Index: |={20}|\\ |base-commit: |prerequisite-patch-id: |Common subdirectories: ).*\n"
    r"|--- .*\n\+\+\+ .*\n|GIT binary patch\n((literal|delta) \d+\n(\S+\n)+\n)+|-- *\n(?![-+@]|diff ).*\n|\s*?\n"
)
_UNREADABLE = {
    r"diff --(cc|combined) |@@@": "is of a merge's combined diff, which omits changes: use `git diff MERGE^ MERGE`",
    r"@@|\*{15}$|\d+(,\d+)?[acd]\d+(,\d+)?$|\x1b\[": "is of another format: use `git diff --no-color` or `diff -u`",
}
_WITHOUT_TEXT = re.compile(r"Only in .*: |Files .* differ$|File .* while file |Symbolic links |Submodule \S+ \w+\.\.")


class DiffCommit(NamedTuple):
    """One mail, one entry of `git log`, or a whole plain diff."""

    files: list[PatchedFile]
    quoted: list[str]  # The files in diffs that its message quotes.
    unread: list[tuple[str, str]]  # Lines that may stand for a change, each with the reason.


def read_commits(path: Path) -> list[DiffCommit]:
    with path.open("rb") as stream:
        data = stream.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise PatchError(f"{short_path(path)} is larger than 256 MiB")
    # A file that is no Python may be in any encoding. In one that is, these bytes are refused later.
    text = data.decode(encoding_of(data), "surrogateescape").replace("\r\n", "\n")
    try:
        commits = [_commit(part) for part in _COMMIT_START.split(text.removesuffix("\n") + "\n")]
    except UnidiffParseError as error:
        raise PatchError(f"{short_path(path)} is not a whole unified diff: {str(error).strip()[:300]}") from None
    if not any(commit.files or commit.unread for commit in commits):
        raise PatchError(f"{short_path(path)} holds no unified diff: make it with `git diff` or `diff -u`")
    return commits


def _commit(text: str) -> DiffCommit:
    body = _body_of_mail(text) if _MAIL.match(text) else text
    message = found[0] if body != text and (found := _MESSAGE.match(body)) else ""
    body = body.removeprefix(message)
    for pattern, reason in _UNREADABLE.items():  # The parser would take these for prose.
        if line := re.search(rf"^(?!@@ -\d+(,\d+)? \+\d+(,\d+)? @@)({pattern}).*", body, re.MULTILINE):
            raise UnidiffParseError(f"`{line[0][:80]}` {reason}")
    files = list(PatchSet(body))
    for file in files:
        is_whole = re.search(r"^(new file|deleted file|old mode|similarity index 100%)", header_of(file), re.MULTILINE)
        is_empty = not re.search(
            r"^index (?!0+\.\.(e69de29|473a0f4)|(e69de29|473a0f4)\w*\.\.0+$)", header_of(file), re.M
        )
        if not (len(file) or file.is_binary_file or (is_whole and is_empty)):
            raise UnidiffParseError(f"the hunks of {file.path} are missing")
    unread = list(_unread(body, files))
    is_cover_letter = re.search(r"^Subject: \[.*\b0+/\d+\]", text, re.MULTILINE)
    if _COMMIT_START.match(text) and not (files or unread or is_cover_letter):
        unread.append((text.partition("\n")[0], "this commit has no diff; for a merge, use `git diff MERGE^ MERGE`"))
    return DiffCommit(files, re.findall(r"^\+\+\+ ([^\t\n]+)", message, re.MULTILINE), unread)


def header_of(file: PatchedFile) -> str:
    """git's lines about this file, without any prose that came before."""
    header = str(file.patch_info or "")
    return header if header.startswith("diff --git ") else ""


def _body_of_mail(text: str) -> str:
    """With its attachments, decoded as `git am` would."""
    mail = email.message_from_bytes(text.encode("utf-8", "surrogateescape"))
    parts = (part.get_payload(decode=True) for part in mail.walk())
    body = b"".join(part.removesuffix(b"\n") + b"\n" for part in parts if isinstance(part, bytes))
    return body.decode("utf-8", "surrogateescape").replace("\r\n", "\n")


def _unread(body: str, files: list[PatchedFile]) -> Iterator[tuple[str, str]]:
    """What is neither in a hunk nor known to change nothing. Prose may come before the first file."""
    in_hunks = {line.diff_line_no for file in files for hunk in file for line in hunk}
    first = files[0].diff_line_no or 0 if files else len(body)
    position = known_until = 0
    is_below_hunk = False
    for number, line in enumerate(body.split("\n")[:-1], 1):
        is_below_hunk = number in in_hunks or (is_below_hunk and line[:1] in "+- \\")
        if position < known_until or number in in_hunks or line.startswith("@@ "):
            pass
        elif known := _NO_CHANGE.match(body, position):
            known_until = known.end()
        elif _WITHOUT_TEXT.match(line):
            yield line, "the diff lacks its text: make it with `git diff` or `diff -ruN`"
        elif is_below_hunk and line[0] in "+-":
            raise UnidiffParseError(f"`{line[:80]}` is in no hunk: the numbers after the `@@` above it may be wrong")
        elif number > first:
            yield line, "this line is no part of a unified diff"
        position += len(line) + 1
