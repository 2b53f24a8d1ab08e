"""The new name of a parameter or a member, where that is certain enough to rewrite code by."""

from collections import Counter

from mlu_patcher.analysis import code

_CONTEXT = 3  # Words on each side of a name.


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
