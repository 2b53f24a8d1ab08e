"""New manifest entries as YAML, laid out as a person would write them."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping

import yaml

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.patch import Edit, Patch
from mlu_patcher.writing.yaml_layout import TEXT, Keys, Layout, ManifestContents, Meaning, Scalar, bare, contents_of

Entry = Mapping[str, object]
_ORDER = (
    *("target", "id", "vllm", "based_on", "has", "lacks", "requires", "env", "when"),
    *("action", "replacement", "value", "using", "edits"),
)


def new_manifest(entries: Iterable[Entry], **file_keys: str | bool | None) -> str:
    """The text of a manifest, which is read back to see that it says just this."""
    entries = list(entries)
    heading = "".join(f"{line}\n" for line in lines_of(file_keys))
    text = heading + "patches:\n" + "\n".join(block_of(entry, "  - ") for entry in entries)
    if not _reads_as(text, ManifestContents(intended_keys(file_keys), list(map(intended_keys, entries)))):
        culprits = [entry.get("target") for entry in entries if not _can_be_written(entry)]
        project = f"the entry for `{culprits[0]}`" if culprits else "a new manifest"
        raise PatchError(f"{project} holds a value that YAML would not read back the same")
    return text


def intended_keys(entry: Entry) -> Keys:
    """What an entry has to mean once it is written."""
    return {key: _intended(value) for key, value in ordered(entry).items()}


def _intended(value: object) -> Meaning:
    if isinstance(value, str):
        return Scalar(value)
    if isinstance(value, Edit):
        return {Scalar(key): Scalar(code.rstrip("\n")) for key, code in _keys_of(value)}
    if isinstance(value, Mapping):
        return {Scalar(key) if isinstance(key, str) else bare(inline(key)): _intended(value[key]) for key in value}
    if isinstance(value, list | tuple):
        return list(map(_intended, value))
    return bare(inline(value))


def _can_be_written(entry: Entry) -> bool:
    return _reads_as("patches:\n" + block_of(entry, "- "), ManifestContents({}, [intended_keys(entry)]))


def _reads_as(text: str, intended: ManifestContents) -> bool:
    try:
        return contents_of(Layout(text).root) == intended
    except yaml.YAMLError:
        return False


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
    if isinstance(value, Scalar):
        return _inline_scalar(value, nested=nested)
    if isinstance(value, Edit):
        return (
            "{"
            + ", ".join(f"{key}: {_quoted(code) if key != 'count' else code}" for key, code in _keys_of(value))
            + "}"
        )
    if isinstance(value, Mapping):
        pairs = (f"{inline(key, nested=True)}: {inline(item, nested=True)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(inline(item, nested=True) for item in value) + "]"
    return yaml.safe_dump([value], default_flow_style=True, width=math.inf).strip()[1:-1]


def _inline_scalar(scalar: Scalar, *, nested: bool) -> str:
    if scalar.tag is None:
        return scalar.text
    if scalar.tag == TEXT:
        return _inline_text(scalar.text, nested=nested)
    return f"!!{scalar.tag.rpartition(':')[2]} {_double_quoted(scalar.text)}"


def _inline_text(text: str, *, nested: bool) -> str:
    """Without quotes only where YAML is sure to read it back the same."""
    pattern = r"[A-Za-z_][\w./=>-]*" if nested else r"\.?[A-Za-z_][\w./:\[\]\"=>-]*( [\w./,-]+)*"
    if re.fullmatch(pattern, text) and text[-1] != ":" and ": " not in text and bare(text) == Scalar(text):
        return text
    return _double_quoted(text)


def _double_quoted(text: str) -> str:
    """Not as JSON would, which splits an emoji into two escapes that YAML refuses."""
    return '"' + "".join(map(_escaped, text)) + '"'


def _escaped(character: str) -> str:
    if character == '"':
        return '\\"'
    if character.isprintable() and character != "\\":
        return character
    return character.encode("unicode_escape").decode()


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
    # YAML would take white space at the start for the block's own indentation.
    if "\n" in code and not code[0].isspace() and code.replace("\n", "").replace("\t", "").isprintable():
        return [f"{key}: |", *_indented(code.split("\n"), 2)]
    return [f"{key}: {code if _is_plain(code) else _quoted(code)}"]


def _is_plain(code: str) -> bool:
    """Whether YAML takes it as one scalar, whole."""
    return bool(re.fullmatch(r"\w.*(?<![: ])", code)) and code.isprintable() and ": " not in code and " #" not in code


def _quoted(code: str) -> str:
    if code and code.isprintable():
        return "'" + code.replace("'", "''") + "'"
    return _double_quoted(code)


def _indented(lines: Iterable[str], width: int) -> list[str]:
    return [" " * width + line if line else line for line in lines]
