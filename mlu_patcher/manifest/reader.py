"""From a manifest's nodes to validated patches, with every mistake reported at once."""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from mlu_patcher.manifest import document
from mlu_patcher.manifest.actions import ACTIONS, DEFAULT
from mlu_patcher.manifest.document import Node
from mlu_patcher.manifest.names import parse_reference, parse_target
from mlu_patcher.manifest.patch import Guards, Patch, PatchSet
from mlu_patcher.manifest.problems import MOST_PROBLEMS_SHOWN, Location, ManifestError, Problem, did_you_mean
from mlu_patcher.manifest.schema import FORMAT, GuardedEntry, ManifestFile, PatchEntry

_EXPECTED = {
    "string_type": "text",
    "list_type": "a list",
    "dict_type": "a mapping",
    "model_type": "a mapping",
}
# YAML 1.1 reads 1e-5 as text, which nobody means.
_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")


def read_sets(sets: Iterable[PatchSet], wanted: Callable[[Path], bool] | None = None) -> list[Patch]:
    patches: list[Patch] = []
    problems: list[Problem] = []
    for patch_set in sets:
        for path in filter(wanted, patch_set.manifests):
            try:
                patches += read_manifest(document.read_text(path), path, patch_set)
            except ManifestError as error:
                problems += error.problems
    if problems:
        raise ManifestError(problems)
    return patches


def read_manifest(text: str, path: Path, patch_set: PatchSet) -> list[Patch]:
    problems: list[Problem] = []
    root = document.parse(text, path, problems)
    if root is None or root.kind != "mapping":
        found = "this file is empty" if root is None else "this file is not a mapping"
        problem = Problem(Location(path), found, "a manifest has a `patches:` key with a list under it")
        raise ManifestError([*problems, problem])
    _refuse_other_formats(root)
    entries = (root.get("patches") or root).items
    problems += [problem for entry in entries for problem in _mistaken_combinations(entry)]
    try:
        manifest = ManifestFile.model_validate(_manifest_data(root, problems))
    except ValidationError as error:
        raise ManifestError([*problems, *_translate(error, root)]) from None
    if problems:
        raise ManifestError(problems)
    file_guards = _guards(manifest)
    return [
        _patch(entry, node, manifest, file_guards, patch_set)
        for entry, node in zip(manifest.patches or [], entries, strict=True)
    ]


def _refuse_other_formats(root: Node) -> None:
    node = root.get("format")
    if node is None or node.is_null or node.text == str(FORMAT):
        return
    if re.fullmatch(r"[0-9]{1,9}", node.text) and int(node.text) > FORMAT:
        message = f"this manifest has format {node.text}, and this mlu-patcher reads format {FORMAT}"
        raise ManifestError([Problem(node.start, message, "upgrade mlu-patcher")])
    raise ManifestError([Problem(node.start, f"`format` must be {FORMAT}")])


def _manifest_data(root: Node, problems: list[Problem]) -> dict[str, Any]:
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
            data[key] = _as_literal(node, problems)
        elif key == "env" and node.kind == "mapping":
            data[key] = {name: _as_switch(value) for name, (_, value) in node.entries.items()}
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
    switches = yaml.SafeLoader.bool_values
    return switches[node.text.lower()] if node.plain and node.text.lower() in switches else _as_text(node)


def _as_literal(node: Node, problems: list[Problem]) -> Any:
    if node.kind == "list":
        return [_as_literal(item, problems) for item in node.items]
    if node.kind == "mapping":
        return {_as_literal(key, problems): _as_literal(item, problems) for key, item in node.entries.values()}
    if node.plain and _EXPONENT.fullmatch(node.text):
        return float(node.text)
    loader: Any = yaml.SafeLoader("")
    tag = node.tag or loader.resolve(yaml.ScalarNode, node.text, (node.plain, False))
    try:
        return loader.construct_document(yaml.ScalarNode(tag, node.text))
    except (ValueError, LookupError, yaml.YAMLError):
        kind = tag.rpartition(":")[2]
        problems.append(Problem(node.start, f"this is not a valid YAML {kind}", "put quotes around text"))
        return None


def _mistaken_combinations(entry: Node) -> Iterator[Problem]:
    replacement, value, action = entry.get("replacement"), entry.get("value"), entry.get("action")
    has_replacement = replacement is not None and not replacement.is_null
    if value is not None and not (value.is_null and value.text == ""):
        if has_replacement:
            yield Problem(value.start, "a patch has `replacement` or `value`, not both", "remove one")
        elif action is not None and ACTIONS.get(action.text, DEFAULT).receives_original:
            yield Problem(value.start, f"`{action.text}` needs a function", "use `replacement`, not `value`")
    elif entry.kind == "mapping" and not has_replacement and not _misspells(entry, "replacement"):
        yield Problem(entry.start, "this patch has no `replacement` or `value`", "add `replacement: .module:name`")


def _misspells(entry: Node, key: str) -> bool:
    return any(did_you_mean(written, [key]) for written in entry.entries if written != key)


def _translate(error: ValidationError, root: Node) -> Iterator[Problem]:
    for detail in error.errors(include_url=False)[: MOST_PROBLEMS_SHOWN + 1]:
        kind, trail = detail["type"], detail["loc"]
        key_node, node = _follow(root, trail)
        key = next(str(step) for step in reversed(trail) if isinstance(step, str))
        if kind == "extra_forbidden":
            yield Problem(key_node.start, f"unknown key `{key}`", _place_key(key, in_patch=len(trail) > 1))
        elif kind == "missing":
            if not _misspells(node, key):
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
            fix = "start each item with `- `" if kind == "list_type" else ""
            if kind == "string_type" and node.kind == "mapping":
                fix = "text cannot have a space after a colon unless it is in quotes"
            yield Problem(node.start, f"{subject} must be {_EXPECTED.get(kind, detail['msg'])}", fix)


def _place_key(key: str, *, in_patch: bool) -> str:
    here, there = (PatchEntry, ManifestFile) if in_patch else (ManifestFile, PatchEntry)
    if key in there.model_fields:
        return f"`{key}` belongs " + ("at the top of the file" if in_patch else "in a patch, under `patches`")
    return did_you_mean(key, here.model_fields) or f"the keys here are {', '.join(here.model_fields)}"


def _follow(node: Node, trail: tuple[int | str, ...]) -> tuple[Node, Node]:
    key = node
    for step in trail:
        if isinstance(step, int) and step < len(node.items):
            key = node = node.items[step]
        elif step in node.entries:
            key, node = node.entries[str(step)]
    return key, node


def _guards(entry: GuardedEntry) -> Guards:
    when = parse_reference(entry.when) if entry.when else None
    return Guards(entry.vllm or None, tuple(entry.requires), tuple((entry.env or {}).items()), when)


def _patch(entry: PatchEntry, node: Node, file: ManifestFile, file_guards: Guards, patch_set: PatchSet) -> Patch:
    return Patch(
        id=entry.id or entry.target,
        is_variant=bool(entry.id),
        patch_set=patch_set,
        location=node.start,
        target=parse_target(entry.target),
        action=ACTIONS[entry.action],
        replacement=parse_reference(entry.replacement) if entry.replacement else None,
        value=entry.value,
        file_guards=file_guards,
        own_guards=_guards(entry),
        mismatch_is_error=file.on_mismatch == "error",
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
