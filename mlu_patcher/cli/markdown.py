"""Text for GitHub's Markdown, in which users' own text stays text."""

import re
from collections.abc import Iterator

from mlu_patcher.cli.terminal import plain


def diff_block(diff: str | None, title: str) -> Iterator[str]:
    if diff:
        # Longer than any run of backticks in the diff, so that none of them can close it.
        longest_run = max(map(len, re.findall("`+", diff)), default=0)
        fence = "`" * max(3, longest_run + 1)
        yield from ("", f"<details><summary>{title}</summary>", "", f"{fence}diff")
        yield from map(plain, diff.rstrip("\n").split("\n"))
        yield from (fence, "", "</details>")


def as_code(text: str) -> str:
    """As code, unless it has something that could end the code span or the cell, or pass for a tag."""
    return escaped(text) if re.search(r"[`|\\]|<[A-Za-z/!]|]\(", text) else f"`{plain(text)}`"


def prose(message: str) -> str:
    """Our messages mark code with backticks. Whatever users' own backticks do to the pairing, each part is safe."""
    return "".join(
        as_code(part) if index % 2 and part else escaped(part) for index, part in enumerate(message.split("`"))
    )


def escaped(text: str) -> str:
    """Text that GitHub shows as it is: no markup, link or mention."""
    escaped = re.sub(r"[\\`*_\[\]|#~$!]|(?<=:)/(?=/)|(?<=www)\.", r"\\\g<0>", plain(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("@", "@&#8203;")
