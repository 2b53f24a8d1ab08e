"""The author's comments in a copy, and the markers among them that say why it was changed."""

import re
from collections.abc import Collection
from typing import NamedTuple

from mlu_patcher.pycode.snippets import STRING_OR_COMMENT

_RULER = re.compile(r"^#|([^\w\s] ?)?[-=#*~─]{3,}( ?[^\w\s]$)?")
_LABEL = re.compile(
    r"(modif(?:y|ied) by [\w-]+(?: \w+)?|\w+ modifications?|@brief)(?:[:.]| -|(?<=@brief) |$)\s*(.*)", re.I
)
# The end of a change, a directive, or code that was commented out.
_NO_REASON = re.compile(r"(?i:end of )|(type:|noqa|import |return )|[\w.]+(, [\w.]+)*(\(| ?=)|(if|for|with|def) .*:$")


class Comments(NamedTuple):
    reasons: list[str]
    others: list[str]  # With the markers' labels, and without their rulers.
    of_markers: set[str]  # As they are written.


def read_comments(text: str, upstreams: Collection[str]) -> Comments:
    """A reason follows a label such as `Modify by vendor`, `Vendor modification:` or `@brief:`, and may wrap."""
    found, in_marker, end = Comments([], [], set()), False, 0
    for match in STRING_OR_COMMENT.finditer(text):
        comment, gap, end = match[0].rstrip(), text[end : match.start()], match.end()
        in_marker = in_marker and gap.strip(" \t") == "\n"
        words = _RULER.sub("", comment).strip()
        if not comment.startswith("#") or comment in upstreams:
            in_marker = False
        elif label := _LABEL.match(words):
            in_marker = True
            found.reasons.append(label[2].strip())
            found.others.extend([f"# {label[1] if label[2] else words}"] if label[1] != "@brief" else [])
            found.of_markers.add(comment)
        elif not words:
            found.of_markers.update([comment] if comment != "#" else [])
        elif in_marker := in_marker and not _NO_REASON.match(words):
            found.reasons[-1] = f"{found.reasons[-1]} {words}".strip()
            found.of_markers.add(comment)
        else:
            found.others.append(comment)
    return found._replace(reasons=list(filter(None, found.reasons)), others=list(dict.fromkeys(found.others)))


def without_comments(text: str, comments: Collection[str]) -> str:
    pattern = rf"\s*({STRING_OR_COMMENT.pattern})"
    return re.sub(pattern, lambda match: "" if match[1].rstrip() in comments else match[0], text, flags=re.DOTALL)
