"""What a manifest says, whatever its layout, in a form that can be compared."""

import re
from functools import lru_cache
from typing import NamedTuple

import yaml

from mlu_patcher.authoring.yaml_layout import Part

TEXT = "tag:yaml.org,2002:str"
_AS_WRITTEN = "as-written"
_NULLS = ("", "~", "null", "Null", "NULL")
_EXPONENT = re.compile(r"[-+]?[\d_.]+[eE][-+]?\d+")  # A number to the manifest reader, though not to YAML 1.1.


class Scalar(NamedTuple):
    text: str
    tag: str | None = TEXT  # None for a bare word that has a type, such as `1` or `on`.


Meaning = Scalar | list["Meaning"] | dict[Scalar, "Meaning"]
Keys = dict[str, Meaning]
NULL = Scalar("null", None)


class Contents(NamedTuple):
    """A manifest: its own keys but for `patches`, and the keys of each patch."""

    file: Keys
    patches: list[Keys]


def contents_of(root: Part) -> Contents:
    pairs = _pairs_of(root)
    patches = pairs.pop(Scalar("patches"), None)
    items = patches.children if patches and patches.kind == "list" else []
    return Contents(_keys(pairs), [_keys(_pairs_of(item)) for item in items])


def meaning_of(part: Part) -> Meaning:
    """With aliases and merge keys followed."""
    part = part.source or part
    if part.kind == "scalar":
        return _scalar(part)
    if part.kind == "list":
        return [meaning_of(item) for item in part.children]
    return {key: meaning_of(value) for key, value in _pairs_of(part).items()}


def _keys(pairs: dict[Scalar, Part]) -> Keys:
    """As the reader takes them: a key that is empty or null is as good as none, but `value: null` is a value."""
    keys: Keys = {}
    for key, part in pairs.items():
        if key.text == "edits" and part.kind == "list":
            keys[key.text] = list(map(_edit, part.children))
        elif (meaning := meaning_of(part)) != NULL or (key.text == "value" and part.text):
            keys[key.text] = meaning
    return keys


def _edit(edit: Part) -> Meaning:
    """The reader takes code as text, and goes by the layout of what YAML would fold or make a collection of."""
    meaning: dict[Scalar, Meaning] = {}
    for key, code in _pairs_of(edit).items():
        if code.written:
            meaning[key] = Scalar(code.written, _AS_WRITTEN)
        elif code.text or code.style:
            meaning[key] = Scalar(code.text.rstrip("\n"))
    return meaning


def _pairs_of(mapping: Part) -> dict[Scalar, Part]:
    """Its own keys win over those merged with `<<`, and earlier merges over later."""
    mapping = mapping.source or mapping
    own: dict[Scalar, Part] = {}
    merged: dict[Scalar, Part] = {}
    for key, value in mapping.pairs if mapping.kind == "mapping" else ():
        name, value = _scalar(key.source or key), value.source or value
        if name != Scalar("<<", None):
            own[name] = value
            continue
        for source in value.children if value.kind == "list" else [value]:
            merged = {**_pairs_of(source), **merged}
    return {**merged, **own}


def _scalar(part: Part) -> Scalar:
    if part.tag or part.style:
        return Scalar(part.text, TEXT if part.tag in (None, "!") else part.tag)
    return bare(part.text)


@lru_cache(maxsize=4096)
def bare(text: str) -> Scalar:
    """What this means with no quotes around it."""
    if text in _NULLS:
        return NULL
    patterns = [pattern for _, pattern in yaml.SafeLoader.yaml_implicit_resolvers.get(text[0], [])]
    has_type = _EXPONENT.fullmatch(text) or any(pattern.match(text) for pattern in patterns)
    return Scalar(text, None if has_type else TEXT)
