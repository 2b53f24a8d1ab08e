"""From a manifest's nodes to validated patches, with every mistake reported at once."""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from mlu_patcher.manifest import document
from mlu_patcher.manifest.actions import ACTIONS, EDIT
from mlu_patcher.manifest.combinations import misspells, mistaken_combinations
from mlu_patcher.manifest.decoding import read_text
from mlu_patcher.manifest.document import Node
from mlu_patcher.manifest.edit_reader import EditReader
from mlu_patcher.manifest.literals import ambiguities_in, literal_of
from mlu_patcher.manifest.names import parse_reference, parse_target
from mlu_patcher.manifest.patch import Edit, Guards, Patch, PatchSet
from mlu_patcher.manifest.problems import MOST_PROBLEMS_SHOWN, Location, ManifestError, Problem, did_you_mean
from mlu_patcher.manifest.schema import FORMAT, GuardedEntry, ManifestFile, PatchEntry

_EXPECTED = {
    "string_type": "text",
    "list_type": "a list",
    "dict_type": "a mapping",
    "model_type": "a mapping",
}


def read_sets(sets: Iterable[PatchSet], wanted: Callable[[Path], bool] | None = None) -> list[Patch]:
    """The patches of these sets, in order. With `wanted`, only from the manifests that it accepts."""
    patches: list[Patch] = []
    problems: list[Problem] = []
    for patch_set in sets:
        for path in filter(wanted, patch_set.manifests):
            try:
                patches += read_manifest(read_text(path), path, patch_set)
            except ManifestError as error:
                problems += error.problems
    if problems:
        raise ManifestError(problems)
    return patches


def read_manifest(text: str, path: Path, patch_set: PatchSet) -> list[Patch]:
    """The patches in one manifest's text. Raises a ManifestError that holds all of its mistakes."""
    problems: list[Problem] = []
    root = _parse_mapping(text, path, problems)
    _refuse_other_formats(root)
    entries = (root.get("patches") or root).items
    for node in entries:
        problems += mistaken_combinations(node)
    edits = list(map(EditReader(text, problems).edits_of, entries))
    try:
        manifest = ManifestFile.model_validate(_manifest_data(root, problems))
    except ValidationError as error:
        raise ManifestError([*problems, *_validation_problems(error, root)]) from None
    if problems:
        raise ManifestError(problems)
    file_guards = _guards(manifest)
    return [
        _patch(entry, node, own_edits, manifest, file_guards, patch_set)
        for entry, node, own_edits in zip(manifest.patches or [], entries, edits, strict=True)
    ]


def _parse_mapping(text: str, path: Path, problems: list[Problem]) -> Node:
    root = document.parse(text, path, problems)
    if root is None or root.kind != "mapping":
        found = "this file is empty" if root is None else "this file is not a mapping"
        problem = Problem(Location(path), found, "a manifest has a `patches:` key with a list under it")
        raise ManifestError([*problems, problem])
    return root


def _refuse_other_formats(root: Node) -> None:
    """Stop early, since the keys of another format would only give misleading errors."""
    node = root.get("format")
    if node is None or node.is_null or node.text == str(FORMAT):
        return
    if re.fullmatch(r"[0-9]{1,9}", node.text) and int(node.text) > FORMAT:
        message = f"this manifest has format {node.text}, and this mlu-patcher reads format {FORMAT}"
        raise ManifestError([Problem(node.start, message, "upgrade mlu-patcher")])
    raise ManifestError([Problem(node.start, f"`format` must be {FORMAT}")])


def _manifest_data(root: Node, problems: list[Problem]) -> dict[str, Any]:
    """The file as plain data for the schema to validate."""
    data = _entry_data(root, ManifestFile, problems)
    data.pop("format", None)
    if patches := root.get("patches"):
        listed = [
            _entry_data(item, PatchEntry, problems) if item.kind == "mapping" else _as_text(item)
            for item in patches.items
        ]
        data["patches"] = listed if patches.kind == "list" else _as_text(patches)
    return data


def _entry_data(entry: Node, model: type[GuardedEntry], problems: list[Problem]) -> dict[str, Any]:
    """Scalars stay text, so that 0.10 is not 0.1. An empty key is as good as none."""
    data: dict[str, Any] = {}
    for key, (_, node) in entry.entries.items():
        if key == "patches" or (node.is_null and key not in model.model_fields):
            data[key] = None
        elif key == "value":
            data[key] = literal_of(node, problems)
        elif key == "env" and node.kind == "mapping":
            data[key] = {name: _as_switch(value) for name, (_, value) in node.entries.items()}
        elif key == "all_or_none" and not node.is_null:
            data[key] = _as_switch(node)
        elif not node.is_null:
            data[key] = _as_text(node)
    return data


def _as_text(node: Node) -> object:
    if node.kind == "list":
        return [_as_text(item) for item in node.items]
    if node.kind == "mapping":
        return {key: _as_text(value) for key, (_, value) in node.entries.items()}
    return None if node.is_null else node.text


def _as_switch(node: Node) -> object:
    """A bare word such as `on` is a boolean, and anything else is text."""
    switches = yaml.SafeLoader.bool_values
    if node.plain and node.text.lower() in switches:
        return switches[node.text.lower()]
    return _as_text(node)


def _validation_problems(error: ValidationError, root: Node) -> Iterator[Problem]:
    """Pydantic's errors in our words, each at its place in the file."""
    for detail in error.errors(include_url=False)[: MOST_PROBLEMS_SHOWN + 1]:
        kind, trail = detail["type"], detail["loc"]
        key_node, node = _follow(root, trail)
        key = next(str(step) for step in reversed(trail) if isinstance(step, str))
        if kind == "extra_forbidden":
            yield Problem(key_node.start, f"unknown key `{key}`", _unknown_key_help(key, in_patch=len(trail) > 1))
        elif kind == "missing":
            if not misspells(node, key):
                yield Problem(node.start, f"the key `{key}` is missing or empty")
        elif kind == "value_error":
            mistake = detail["ctx"]["error"]
            yield Problem(node.start, str(mistake), getattr(mistake, "fix", ""))
        elif kind == "literal_error":
            choices = re.findall(r"\w+(?=')", detail["ctx"]["expected"])
            message = f"`{key}` cannot be `{node.text}`: it is one of {', '.join(choices)}"
            yield Problem(node.start, message, did_you_mean(node.text, choices))
        else:
            subject = f"each item of `{key}`" if isinstance(trail[-1], int) else f"`{key}`"
            expected = _EXPECTED.get(kind, detail["msg"])
            yield Problem(node.start, f"{subject} must be {expected}", _wrong_type_help(kind, node))


def _wrong_type_help(error_type: str, node: Node) -> str:
    if error_type == "list_type":
        return "start each item with `- `"
    if error_type == "string_type" and node.kind == "mapping":
        return "text cannot have a space after a colon unless it is in quotes"
    return ""


def _unknown_key_help(key: str, *, in_patch: bool) -> str:
    if in_patch and key in ManifestFile.model_fields:
        return f"`{key}` belongs at the top of the file"
    if not in_patch and key in PatchEntry.model_fields:
        return f"`{key}` belongs in a patch, under `patches`"
    known = PatchEntry.model_fields if in_patch else ManifestFile.model_fields
    return did_you_mean(key, known) or f"the keys here are {', '.join(known)}"


def _follow(node: Node, trail: tuple[int | str, ...]) -> tuple[Node, Node]:
    """The key and the value that a pydantic error's trail leads to, or the nearest that exist."""
    key = node
    for step in trail:
        if isinstance(step, int) and step < len(node.items):
            key = node = node.items[step]
        elif step in node.entries:
            key, node = node.entries[str(step)]
    return key, node


def _guards(entry: GuardedEntry) -> Guards:
    when = parse_reference(entry.when) if entry.when else None
    has = tuple(parse_reference(name, may_be_module=True) for name in entry.has)
    lacks = tuple(parse_reference(name, may_be_module=True) for name in entry.lacks)
    return Guards(entry.vllm or None, tuple(entry.requires), tuple((entry.env or {}).items()), when, has, lacks)


def _patch(
    entry: PatchEntry, node: Node, edits: tuple[Edit, ...], file: ManifestFile, file_guards: Guards, patch_set: PatchSet
) -> Patch:
    return Patch(
        id=entry.id or entry.target,
        is_variant=bool(entry.id),
        patch_set=patch_set,
        location=node.start,
        target=parse_target(entry.target, may_be_module=True),
        action=EDIT if edits else ACTIONS[entry.action],
        replacement=parse_reference(entry.replacement, may_be_module=True) if entry.replacement else None,
        value=entry.value,
        ambiguities=tuple(ambiguities_in(value)) if (value := node.get("value")) else (),
        edits=edits,
        using=tuple((name, parse_reference(text, may_be_module=True)) for name, text in (entry.using or {}).items()),
        file_guards=file_guards,
        own_guards=_guards(entry),
        mismatch_is_error=file.on_mismatch == "error",
        all_or_none=file.all_or_none,
        needs=tuple(entry.needs),
        overrides=entry.overrides,
        scope=entry.scope,
        ignore=frozenset(entry.ignore),
        based_on=entry.based_on or file.based_on,
        watch=tuple(map(parse_target, entry.watch)),
        reason=entry.reason,
        link=entry.link,
        key_locations={key: value.start for key, (_, value) in node.entries.items()},
    )
