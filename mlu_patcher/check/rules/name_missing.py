"""A string names something that vLLM does not have: a variable, a flag, a key, or a method that is called by its name.

With a baseline, that is any word in a string which vLLM had and now has nowhere. With or without one, it is also a
variable that you set, a flag in a `vllm` command, an operator's name or a remote method that matches nothing.
"""

import difflib
import re
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from mlu_patcher.analysis.changed_words import ChangedWords, words_in
from mlu_patcher.analysis.code import has_in_code
from mlu_patcher.analysis.concerns import Mention
from mlu_patcher.analysis.files.facts import NameInString
from mlu_patcher.analysis.search import ReleaseSearch
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.rule import rule
from mlu_patcher.manifest.errors import Location, Related

_COMPOUND = re.compile(r"--|.*(_|[a-z][A-Z])")  # A plain word could mean anything.
_READING = ("", "read variable")
_NOUNS = {
    "variable": "variable",
    "read variable": "variable",
    "flag": "flag",
    "operator": "operator",
    "remote method": "method",
}


@rule("name-missing", "warning", is_about_absence=True)
def find(upgrade: Upgrade) -> Iterator[Finding]:
    own, lost_from = _own_names(upgrade), cache(partial(_lost_from, upgrade))
    strings = (one for file in upgrade.project.files.values() for one in file.facts.strings)
    may_be_read = {one.text for one in strings if one.use in _READING}
    for file in upgrade.project.checked:
        for one in file.facts.strings:
            if one.text in own and one.use != "operator":
                continue
            if upgrade.old_at(file, one.line, one.column):
                had = lost_from(one.text, one.use) if one.use or _COMPOUND.match(one.text) else []
                is_missing = bool(had)
            else:
                had = []
                is_missing = _must_be_vllms(one, may_be_read) and not _has(
                    upgrade.new.release.search, one.text, one.use
                )
            if is_missing and not _is_in_an_edit(upgrade, one.text):
                yield _finding(upgrade, one, had, file.location(one.line, one.column))


def _own_names(upgrade: Upgrade) -> set[str]:
    """What the project defines, adds to vLLM's tables, or reads from the environment under a name of its own."""
    own = {*upgrade.project.stored, *(name.key for name in upgrade.new.release.added if isinstance(name.key, str))}
    for file in upgrade.project.files.values():
        own.update(file.facts.names)
        for one in file.facts.strings:
            if one.use == "own flag" or (one.use == "read variable" and not one.text.startswith("VLLM_")):
                own.add(one.text)
    return own


def _must_be_vllms(one: NameInString, may_be_read: set[str]) -> bool:
    """Plugins have variables of their own that start with `VLLM_`, and read those themselves."""
    if one.use == "variable":
        return one.text.startswith("VLLM_") and one.text not in may_be_read
    return one.use not in _READING


def _lost_from(upgrade: Upgrade, text: str, use: str) -> list[str]:
    """The files that had the name, if none has it now."""
    assert upgrade.old is not None
    removed, new = upgrade.once(ChangedWords).removed, upgrade.new.release.search
    changed = sorted({file for word in _spellings(text) for file in removed.files_with(word)})
    if not changed or any(_files_naming(new, text, use, changed)) or _has(new, text, use):
        return []
    return list(dict.fromkeys(_files_naming(upgrade.old.release.search, text, use, changed)))


def _has(search: ReleaseSearch, text: str, use: str) -> bool:
    return any(_files_naming(search, text, use, None))


def _spellings(text: str) -> list[str]:
    """vLLM makes most flags from fields, each also with `--no-`."""
    field = text.removeprefix("--").removeprefix("no-").replace("-", "_")
    return [text, f"--{field.replace('_', '-')}", field] if text.startswith("--") else [text]


def _files_naming(search: ReleaseSearch, text: str, use: str, among: list[str] | None) -> Iterator[str]:
    """Those whose code has the name, in the way that its use asks for."""
    if use in ("operator", "remote method"):
        yield from (file for file, path in search.catalog.files_defining(text) if len(path) == 1 + (use != "operator"))
        return
    for word in dict.fromkeys(_spellings(text)):
        is_a_field = word != text and not word.startswith("--")
        for file in search.files_with(word) if among is None else filter(search.tree.has_file, among):
            if (not is_a_field or "arg" in file.rpartition("/")[2]) and has_in_code(search.tree, file, word):
                yield file


def _is_in_an_edit(upgrade: Upgrade, text: str) -> bool:
    return any(text in edit.code for module in upgrade.new.release.edited.values() for edit in module.edits)


def _finding(upgrade: Upgrade, one: NameInString, had: list[str], where: Location) -> Finding:
    noun = _NOUNS.get(one.use, "")
    message = (
        f"vLLM no longer has {f'the {noun} ' if noun else ''}`{one.text}`"
        if had
        else f"vLLM has no {noun} `{one.text}`"
    )
    trees = [view.release.search.tree for view in (upgrade.old or upgrade.new, upgrade.new)]
    before, after = (words_in(b" ".join(map(tree.read, filter(tree.has_file, had)))) for tree in trees)
    similar = tuple(difflib.get_close_matches(one.text, sorted(after - before), n=1, cutoff=0.75))
    return Finding(
        "name-missing",
        f"{message}, which this string names" if had and not noun else message,
        "".join(f"it may now be `{word}`" for word in similar),
        suggestions=similar,
        location=where,
        name=one.text,
        headline=message,
        particular="",
        related=tuple(Related("was in", Location(Path("vllm", file))) for file in had[:1]),
        concerns=tuple(Mention(tuple(dict.fromkeys(had)), word) for word in dict.fromkeys(_spellings(one.text))),
    )
