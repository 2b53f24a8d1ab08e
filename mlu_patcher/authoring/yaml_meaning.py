"""What a manifest says, whatever its layout, in a form that can be compared."""

import re
from functools import lru_cache
from typing import NamedTuple

import yaml

from mlu_patcher.authoring.yaml_layout import Part

TEXT = "tag:yaml.org,2002:str"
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
    file = keys_of(meaning_of(root))
    patches = file.pop("patches", [])
    return Contents(file, list(map(keys_of, patches)) if isinstance(patches, list) else [])


def keys_of(mapping: Meaning) -> Keys:
    """As the reader takes them: an empty key is as good as none, and code is text with or without a last LF."""
    if not isinstance(mapping, dict):
        return {}
    keys = {key.text: value for key, value in mapping.items() if value != NULL or key.text == "value"}
    if "edits" in keys:
        keys["edits"] = _as_code(keys["edits"])
    return keys


def meaning_of(part: Part) -> Meaning:
    """With aliases and merge keys followed."""
    part = part.source or part
    if part.kind == "scalar":
        return _scalar(part)
    if part.kind == "list":
        return [meaning_of(item) for item in part.children]
    own: dict[Scalar, Meaning] = {}
    merged: dict[Scalar, Meaning] = {}
    for key, value in part.pairs:
        name, meaning = _scalar(key.source or key), meaning_of(value)
        if name != Scalar("<<", None):
            own[name] = meaning
            continue
        for source in meaning if isinstance(meaning, list) else [meaning]:
            if isinstance(source, dict):
                merged = {**source, **merged}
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


def _as_code(meaning: Meaning) -> Meaning:
    if isinstance(meaning, Scalar):
        return meaning if meaning == NULL else Scalar(meaning.text.rstrip("\n"))
    if isinstance(meaning, list):
        return list(map(_as_code, meaning))
    return {key: _as_code(value) for key, value in meaning.items()}
