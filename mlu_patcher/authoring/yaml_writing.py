"""New manifest entries as YAML, laid out as a person would write them."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping

import yaml

from mlu_patcher.manifest.patch import Edit, Patch

Entry = Mapping[str, object]
_ORDER = (
    *("target", "id", "vllm", "based_on", "requires", "env", "when"),
    *("action", "replacement", "value", "using", "edits"),
)


def new_manifest(entries: Iterable[Entry], **file_keys: str | None) -> str:
    heading = "".join(f"{line}\n" for line in lines_of(file_keys))
    return heading + "patches:\n" + "\n".join(block_of(entry, "  - ") for entry in entries)


def supply_of(patch: Patch) -> dict[str, object]:
    """The keys that say what a patch brings."""
    if patch.edits:
        return {"using": {name: str(reference) for name, reference in patch.using}, "edits": list(patch.edits)}
    return {"replacement": str(patch.replacement)} if patch.replacement else {"value": patch.value}


def ordered(entry: Entry) -> dict[str, object]:
    """The keys in their usual order, without the empty ones. An empty `value` is a value."""

    def position(key: str) -> int:
        return _ORDER.index(key) if key in _ORDER else len(_ORDER)

    kept = [key for key in entry if entry[key] or key == "value"]
    return {key: entry[key] for key in sorted(kept, key=position)}


def block_of(entry: Entry, dash: str) -> str:
    first, *rest = lines_of(entry)
    return "".join(f"{line}\n" for line in [dash + first, *_indented(rest, len(dash))])


def lines_of(entry: Entry) -> list[str]:
    lines = []
    for key, value in ordered(entry).items():
        if key == "edits" and isinstance(value, list):
            lines += ["edits:", *_indented([line for edit in value for line in _edit_lines(edit)], 2)]
        else:
            lines.append(f"{key}: {inline(value)}")
    return lines


def inline(value: object, *, nested: bool = False) -> str:
    """A value as YAML on one line. `nested` is for inside brackets, where more characters are syntax."""
    if isinstance(value, str):
        return _inline_text(value, nested=nested)
    if isinstance(value, Edit):
        return (
            "{"
            + ", ".join(f"{key}: {_quoted(code) if key != 'count' else code}" for key, code in _keys_of(value))
            + "}"
        )
    if isinstance(value, Mapping):
        pairs = (f"{inline(key, nested=True)}: {inline(item, nested=True)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(inline(item, nested=True) for item in value) + "]"
    return yaml.safe_dump([value], default_flow_style=True, width=math.inf).strip()[1:-1]


def _inline_text(text: str, *, nested: bool) -> str:
    """Without quotes only where YAML is sure to read it back the same."""
    pattern = r"[A-Za-z_][\w./=>-]*" if nested else r"\.?[A-Za-z_][\w./:\[\]\"=>-]*( [\w./,-]+)*"
    if re.fullmatch(pattern, text) and text[-1] != ":" and yaml.safe_load(text) == text:
        return text
    return json.dumps(text, ensure_ascii=not text.isprintable())


def _keys_of(edit: Edit) -> Iterator[tuple[str, str]]:
    if edit.find is not None:
        yield "find", edit.find
    if edit.matches != 1:
        yield "count", str(edit.matches)
    yield edit.operation, edit.code


def _edit_lines(edit: Edit) -> list[str]:
    first, *rest = (line for key, code in _keys_of(edit) for line in _code_lines(key, code))
    return [f"- {first}", *_indented(rest, 2)]


def _code_lines(key: str, code: str) -> list[str]:
    if "\n" in code and code.replace("\n", "").replace("\t", "").isprintable():
        return [f"{key}: |", *_indented(code.split("\n"), 2)]
    return [f"{key}: {code if _is_plain(code) else _quoted(code)}"]


def _is_plain(code: str) -> bool:
    """Whether YAML takes it as one scalar, whole."""
    return bool(re.fullmatch(r"\w.*(?<![: ])", code)) and code.isprintable() and ": " not in code and " #" not in code


def _quoted(code: str) -> str:
    if code and code.isprintable():
        return "'" + code.replace("'", "''") + "'"
    return yaml.safe_dump(code, default_style='"', width=math.inf).strip()


def _indented(lines: Iterable[str], width: int) -> list[str]:
    return [" " * width + line if line else line for line in lines]
