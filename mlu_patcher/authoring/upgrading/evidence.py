"""What is certain enough to rewrite code by. `check` may suggest on less."""

import re
from collections import Counter

from mlu_patcher.check.code.comparison import Comparison
from mlu_patcher.check.workspace import Workspace
from mlu_patcher.manifest.names import Target
from mlu_patcher.source.read import code
from mlu_patcher.syntax import last_name

_CLEAR_LEAD = 0.2  # In likeness, over the next candidate.
_LONG_ENOUGH, _MOSTLY = 60, 0.7  # Pairs of words, and likeness.
_CONTEXT = 3  # Words on each side of a name.


def certain_home(wanted: Target, comparison: Comparison) -> Target | None:
    """Where a name or module of the baseline's is now."""
    assert comparison.then is not None
    now, then = comparison.now.workspace, comparison.then.workspace
    old_lines, homes = _lines(wanted, then), comparison.now.homes_of(wanted)
    if then.target(wanted).state != "present":
        return None
    namesakes = [home for home in homes if last_name(str(home)) == last_name(str(wanted))]
    if len(namesakes) == 1:
        return namesakes[0]
    if not namesakes and not (homes and homes[0].is_module):
        renamed = [home for home in homes if _is_the_same(old_lines, wanted.name, _lines(home, now), home.name)]
        return renamed[0] if len(renamed) == 1 else None
    old = code.profile("\n".join(old_lines))
    scores = {home: code.likeness(old, code.profile("\n".join(_lines(home, now)))) for home in namesakes or homes}
    best, *others = sorted(scores, key=scores.__getitem__, reverse=True)
    return best if all(scores[best] - scores[other] >= _CLEAR_LEAD for other in others) else None


def new_name_of(name: str, old_lines: list[str], new_lines: list[str]) -> str | None:
    """For a parameter or member: the new word that stands in all of its places, between the same neighbours."""
    old, new = code.words_of(old_lines), code.words_of(new_lines)
    if name in new or name not in old:
        return None
    counts = Counter(new)
    candidates = [word for word in counts.keys() - set(old) if counts[word] == old.count(name) and word.isidentifier()]
    fitting = [word for word in candidates if _contexts(old, name) == _contexts(new, word)]
    return fitting[0] if len(fitting) == 1 else None


def _contexts(words: list[str], name: str) -> list[list[str]]:
    blanked = ["" if word == name else word for word in words]
    return [blanked[max(0, place - _CONTEXT) : place + _CONTEXT + 1] for place, word in enumerate(blanked) if not word]


def is_renamed(old_lines: list[str], old_name: str, new_lines: list[str], new_name: str) -> bool:
    """Whether a definition lives on under another name. Two short ones can look alike and have different jobs."""
    old, new = (code.profile("\n".join(lines)) for lines in (old_lines, new_lines))
    is_mostly_the_same = old.total() >= _LONG_ENOUGH and code.likeness(old, new) >= _MOSTLY
    return is_mostly_the_same or _is_the_same(old_lines, old_name, new_lines, new_name)


def _is_the_same(old_lines: list[str], old_name: str, new_lines: list[str], new_name: str) -> bool:
    return code.same_code([re.sub(rf"\b{old_name}\b", new_name, line) for line in old_lines], new_lines)


def _lines(target: Target, workspace: Workspace) -> list[str]:
    symbol = workspace.target(target).symbol
    if symbol and symbol.kind == "module":
        return workspace.resolver.text(symbol.module).split("\n")
    return code.code_lines(workspace.resolver, symbol) if symbol else []
