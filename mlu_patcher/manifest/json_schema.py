"""`schema.json`: what the loader accepts, for editors. Its keys and their help come from the models in `schema`.

An editor gives scalars their YAML types before it validates, while the loader reads them as text. So `id: 1` and
`reason: no` must pass. It also sees null both for an empty key, which counts as absent, and for a written `null`,
which is a value or code. Where that matters the schema accepts either reading.

Editors run the patterns in JavaScript and other tools in Python or Rust, so they use only what all of those share.
"""

import json
import keyword
from typing import Any, get_args

from mlu_patcher.manifest.codes import ignorable_codes
from mlu_patcher.manifest.names import MAX_NAME_LENGTH
from mlu_patcher.manifest.patch import ACTIONS, OPERATIONS
from mlu_patcher.manifest.reader import MAX_COUNT
from mlu_patcher.manifest.schema import FORMAT, GuardedEntry, ManifestFile, PatchEntry

Schema = dict[str, Any]

_NULL = {"type": "null"}
_SCALAR = {"type": ["string", "number", "boolean"]}
_HAS_COLON = {"type": "string", "pattern": ":"}
_HAS_CODE = {"pattern": r"\S"}


def _whole(pattern: str) -> str:
    """The loader ignores spaces around a text."""
    return rf"^\s*(?:{pattern})\s*$"


def _in_any_case(*words: str) -> str:
    """A schema's patterns have no flags."""
    return "|".join("".join(f"[{letter}{letter.upper()}]" for letter in word) for word in words)


# Written as the ASCII that cannot be in a name, so that the letters of every script can.
_IDENTIFIER = r"[^\x00-\x40\x5b-\x5e\x60\x7b-\x7f][^\x00-\x2f\x3a-\x40\x5b-\x5e\x60\x7b-\x7f]*"
_DOTTED = rf"{_IDENTIFIER}(?:\.{_IDENTIFIER})*"
_ATTRIBUTE = f"{_DOTTED}:{_DOTTED}"
_KEY = rf"""'[^'\\]*'|"(?:[^"\\]|\\["\\/bfnrtu])*"|-?(?:0|[1-9][0-9]*)|{_ATTRIBUTE}"""
_TARGET = rf"{_ATTRIBUTE}(?:\s*\[\s*(?:{_KEY})\s*\])?"

NAME = f"^{_IDENTIFIER}$"
TARGET = _whole(_TARGET)
TARGET_OR_MODULE = _whole(f"{_TARGET}|{_DOTTED}")
REFERENCE = _whole(rf"\.*{_ATTRIBUTE}")
REFERENCE_OR_MODULE = _whole(rf"\.*{_DOTTED}(?::{_DOTTED})?")
NAME_IN_VLLM = _whole(rf"vllm(?:\.{_DOTTED})?(?::{_DOTTED})?")
NAMES_A_FILE = r"^[^:]*\.py(?::|\s*$)"

# Versions and specifiers, as PEP 440 has them.
_RELEASE = r"(?:[0-9]+!)?[0-9]+(?:\.[0-9]+)*"
_NUMBERED = r"[-_.]?(?:{})[-_.]?[0-9]*"
_PRE = _NUMBERED.format(_in_any_case("alpha", "beta", "preview", "pre", "rc", "a", "b", "c"))
_POST = "-[0-9]+|" + _NUMBERED.format(_in_any_case("post", "rev", "r"))
_SUFFIXES = f"(?:{_PRE})?(?:{_POST})?(?:{_NUMBERED.format(_in_any_case('dev'))})?"
_LOCAL = r"(?:\+[A-Za-z0-9]+(?:[-_.][A-Za-z0-9]+)*)?"
_EXACT = rf"{_RELEASE}(?:\.\*|{_SUFFIXES}{_LOCAL})"
_CLAUSE = "|".join(
    [
        r"===\s*[^\s,;)]*",
        rf"[=!]=\s*[vV]?{_EXACT}",
        rf"(?:~=\s*[vV]?{_RELEASE}\.[0-9]+|[<>]=?\s*[vV]?{_RELEASE}){_SUFFIXES}",
    ]
)

GUARD = rf"^\s*(?:(?:v?{_EXACT}|{_CLAUSE})\s*)?(?:,\s*(?:(?:{_CLAUSE})\s*)?)*$"
BASELINE = rf"^git:\s*\S|{_whole(f'[vV]?{_RELEASE}{_SUFFIXES}{_LOCAL}')}"

# A requirement, as PEP 508 has it. Its URL and its marker are left to the loader.
_DISTRIBUTION = "[A-Za-z0-9](?:[-_.A-Za-z0-9]*[_A-Za-z0-9])?"
_EXTRAS = rf"(?:\[\s*(?:{_DISTRIBUTION}\s*(?:,\s*{_DISTRIBUTION}\s*)*)?\]\s*)?"
_CLAUSES = rf"(?:(?:{_CLAUSE})\s*,\s*)*(?:(?:{_CLAUSE})\s*)?"
REQUIREMENT = rf"^\s*{_DISTRIBUTION}\s*{_EXTRAS}(?:@\s*\S.*|(?:\(\s*{_CLAUSES}\)\s*|{_CLAUSES})(?:;.*\S.*)?)$"


def json_schema() -> str:
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **_mapping_for(ManifestFile),
        "$defs": {"PatchEntry": {**_mapping_for(PatchEntry), **_combinations()}, "Edit": _edit(), **_texts()},
    }
    return json.dumps(schema, indent=2) + "\n"


def _mapping_for(model: type[GuardedEntry]) -> Schema:
    shapes, properties = _shapes(), {}
    for key, field in model.model_fields.items():
        default = {"default": field.default} if isinstance(field.default, str | int) else {}
        properties[key] = {"description": field.description, **default, **shapes[key]}
    return {
        "title": model.model_config["title"],
        "description": model.__doc__,
        "type": "object",
        "properties": properties,
        "required": [key for key, field in model.model_fields.items() if field.is_required()],
        "additionalProperties": False,
    }


def _shapes() -> dict[str, Schema]:
    """What each key of a file or of a patch can hold."""
    name = {"pattern": NAME, "not": {"anyOf": [{"enum": keyword.kwlist}, {"pattern": "^__"}]}}
    return {
        "format": {"enum": [FORMAT, str(FORMAT), None]},
        "on_mismatch": {"enum": [*get_args(ManifestFile.model_fields["on_mismatch"].annotation), None]},
        "patches": {"type": ["array", "null"], "items": _defined("PatchEntry")},
        "vllm": _optional(_defined("Guard")),
        "all_or_none": {"type": ["boolean", "null"]},
        "has": _one_or_many(_defined("NameInVllm")),
        "lacks": _one_or_many(_defined("NameInVllm")),
        "requires": _one_or_many(_defined("Requirement")),
        "env": {"type": ["object", "null"], "additionalProperties": _SCALAR},
        "when": _optional(_defined("Reference")),
        "based_on": _optional(_defined("Baseline")),
        "target": _defined("TargetOrModule"),
        "replacement": _optional(_defined("ReferenceOrModule")),
        "edits": {"type": ["array", "null"], "items": _defined("Edit"), "minItems": 1},
        "using": {
            "type": ["object", "null"],
            "propertyNames": name,
            "additionalProperties": _defined("ReferenceOrModule"),
        },
        "value": {},
        "action": {"enum": [*ACTIONS, None]},
        "id": _optional(_SCALAR),
        "needs": _one_or_many(_SCALAR),
        "overrides": _optional(_SCALAR),
        "scope": {"enum": [*get_args(PatchEntry.model_fields["scope"].annotation), None]},
        "ignore": _one_or_many({"enum": ignorable_codes()}),
        "watch": _one_or_many(_defined("Target")),
        "reason": _optional(_SCALAR),
        "link": _optional(_SCALAR),
    }


def _texts() -> dict[str, Schema]:
    """`patternErrorMessage` is what the YAML language server shows in place of a pattern."""

    def text(pattern: str, example: str, *other_types: str) -> Schema:
        return {"type": ["string", *other_types], "pattern": pattern, "patternErrorMessage": f"Write {example}."}

    name = {"maxLength": MAX_NAME_LENGTH, "not": {"type": "string", "pattern": NAMES_A_FILE}}
    return {
        "Guard": {**text(GUARD, 'a release, or a range such as ">=0.11,<0.14"', "number"), "minimum": 0},
        "Baseline": {**text(BASELINE, 'a release such as "0.11.2", or git:REV', "number"), "minimum": 0},
        "Requirement": {**text(REQUIREMENT, "one such as torch_mlu>=1.29", "number", "boolean"), "minimum": 0},
        "Target": {**text(TARGET, 'module:Qual.name or module:TABLE["key"]'), **name},
        "Reference": {**text(REFERENCE, "module:name"), **name},
        "NameInVllm": {**text(NAME_IN_VLLM, "one of vLLM's modules, or module:name"), **name},
        # A module may be called `on`.
        "TargetOrModule": {**text(TARGET_OR_MODULE, "module:Qual.name, or a module", "boolean"), **name},
        "ReferenceOrModule": {**text(REFERENCE_OR_MODULE, "module:name, or a module", "boolean"), **name},
    }


def _combinations() -> Schema:
    """The rules of the module `combinations`."""
    editing = [name for name, action in ACTIONS.items() if action.edits_source]
    needs_no_function = {"not": {"enum": [name for name, action in ACTIONS.items() if action.receives_original]}}
    with_edits = _keys(
        replacement=_NULL,
        value=_NULL,
        action={"enum": [*editing, None]},
        scope={"not": {"const": "module"}},
        target={"not": {"type": "string", "pattern": r"\["}},
    )
    module_for_module = _keys(replacement={"not": _HAS_COLON}, action=needs_no_function)
    without_edits = {
        **_keys(using=_NULL, action={"not": {"enum": editing}}),
        "if": _has("replacement"),
        "then": {
            **_keys(value=_NULL),
            "if": _keys(target=_HAS_COLON),
            "then": _keys(replacement=_HAS_COLON),
            "else": module_for_module,
        },
        "else": _keys(target=_HAS_COLON, action=needs_no_function),
    }
    return {
        "anyOf": [_has("replacement"), _has("edits"), {"required": ["value"]}],
        "if": _has("edits"),
        "then": with_edits,
        "else": without_edits,
    }


def _edit() -> Schema:
    """Code can be of any YAML type, since the loader takes it from the manifest's own text."""
    alternatives = []
    for operation in OPERATIONS:
        others = {other: _NULL for other in OPERATIONS if other != operation}
        if operation == "append":
            alternatives.append({"required": [operation], **_keys(find=_NULL, count=_NULL, **others)})
        else:
            alternatives.append({"required": ["find", operation], **_keys(**others)})
    return {
        "type": "object",
        "properties": {
            "find": {
                "description": "Python inside the target: an expression, statements or a header. Compared as syntax.",
                **_HAS_CODE,
            },
            "count": {
                "description": "How many places find must match. All are edited.",
                "type": ["integer", "string", "null"],
                "minimum": 1,
                "maximum": MAX_COUNT,
                "pattern": f"^(?:[1-9][0-9]{{0,{len(str(MAX_COUNT)) - 2}}}|{MAX_COUNT})$",
            },
            "replace": {"description": 'The code that takes the place of what is found. "" deletes it.'},
            "before": {"description": "Code to put before what is found.", **_HAS_CODE},
            "after": {"description": "Code to put after what is found.", **_HAS_CODE},
            "append": {
                "description": "Statements for the end of the target's body, or items for the end of its value.",
                **_HAS_CODE,
            },
        },
        "additionalProperties": False,
        "anyOf": alternatives,
    }


def _defined(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def _optional(shape: Schema) -> Schema:
    return {"anyOf": [shape, _NULL]}


def _one_or_many(item: Schema) -> Schema:
    return {"anyOf": [{"type": "array", "items": item}, item, _NULL]}


def _keys(**shapes: Schema) -> Schema:
    return {"properties": shapes}


def _has(key: str) -> Schema:
    return {"required": [key], "properties": {key: {"not": _NULL}}}
