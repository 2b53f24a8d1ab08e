"""From a manifest's nodes to validated patches and edits, with every mistake reported at once."""

import ast
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from mlu_patcher.manifest import document
from mlu_patcher.manifest.decoding import read_text
from mlu_patcher.manifest.document import LINE_BREAK, Node, ambiguities_in, literal_of
from mlu_patcher.manifest.errors import MOST_PROBLEMS_SHOWN, Location, ManifestError, ManifestProblem, did_you_mean
from mlu_patcher.manifest.names import parse_reference, parse_target
from mlu_patcher.manifest.patch import ACTIONS, EDIT, OPERATIONS, Edit, Guards, Patch, PatchSet
from mlu_patcher.manifest.schema import FORMAT, GuardedEntry, ManifestFile, PatchEntry, misspells, mistaken_combinations
from mlu_patcher.pycode import snippets

_EXPECTED = {
    "string_type": "text",
    "list_type": "a list",
    "dict_type": "a mapping",
    "model_type": "a mapping",
}
MAX_COUNT = 10_000
_KEYS = ("find", "count", *OPERATIONS)
_ANCHOR = re.compile(r"^ *&\S+\s+")
_LINE_END = "\ue000"  # A character for private use, which marks where YAML joins two lines.
_USE_A_BLOCK = "YAML reads code as it is in a block: write `{key}: |`, and the code on the lines below"


def read_sets(sets: Iterable[PatchSet], wanted: Callable[[Path], bool] | None = None) -> list[Patch]:
    """The patches of these sets, in order. With `wanted`, only from the manifests that it accepts."""
    patches: list[Patch] = []
    problems: list[ManifestProblem] = []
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
    problems: list[ManifestProblem] = []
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


def _parse_mapping(text: str, path: Path, problems: list[ManifestProblem]) -> Node:
    root = document.parse(text, path, problems)
    if root is None or root.kind != "mapping":
        found = "this file is empty" if root is None else "this file is not a mapping"
        problem = ManifestProblem(Location(path), found, "a manifest has a `patches:` key with a list under it")
        raise ManifestError([*problems, problem])
    return root


def _refuse_other_formats(root: Node) -> None:
    """Stop early, since the keys of another format would only give misleading errors."""
    node = root.get("format")
    if node is None or node.is_null or node.text == str(FORMAT):
        return
    if re.fullmatch(r"[0-9]{1,9}", node.text) and int(node.text) > FORMAT:
        message = f"this manifest has format {node.text}, and this mlu-patcher reads format {FORMAT}"
        raise ManifestError([ManifestProblem(node.start, message, "upgrade mlu-patcher")])
    raise ManifestError([ManifestProblem(node.start, f"`format` must be {FORMAT}")])


def _manifest_data(root: Node, problems: list[ManifestProblem]) -> dict[str, Any]:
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


def _entry_data(entry: Node, model: type[GuardedEntry], problems: list[ManifestProblem]) -> dict[str, Any]:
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


def _validation_problems(error: ValidationError, root: Node) -> Iterator[ManifestProblem]:
    """Pydantic's errors in our words, each at its place in the file."""
    for detail in error.errors(include_url=False)[: MOST_PROBLEMS_SHOWN + 1]:
        kind, trail = detail["type"], detail["loc"]
        key_node, node = _follow(root, trail)
        key = next(str(step) for step in reversed(trail) if isinstance(step, str))
        if kind == "extra_forbidden":
            yield ManifestProblem(
                key_node.start, f"unknown key `{key}`", _unknown_key_help(key, in_patch=len(trail) > 1)
            )
        elif kind == "missing":
            if not misspells(node, key):
                yield ManifestProblem(node.start, f"the key `{key}` is missing or empty")
        elif kind == "value_error":
            mistake = detail["ctx"]["error"]
            yield ManifestProblem(node.start, str(mistake), getattr(mistake, "fix", ""))
        elif kind == "literal_error":
            choices = re.findall(r"\w+(?=')", detail["ctx"]["expected"])
            message = f"`{key}` cannot be `{node.text}`: it is one of {', '.join(choices)}"
            yield ManifestProblem(node.start, message, did_you_mean(node.text, choices))
        else:
            subject = f"each item of `{key}`" if isinstance(trail[-1], int) else f"`{key}`"
            expected = _EXPECTED.get(kind, detail["msg"])
            yield ManifestProblem(node.start, f"{subject} must be {expected}", _wrong_type_help(kind, node))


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


class EditReader:
    """Reads the edits of one manifest, and adds their mistakes to `problems`."""

    def __init__(self, manifest_text: str, problems: list[ManifestProblem]) -> None:
        self._lines = LINE_BREAK.split(manifest_text)
        self._problems = problems

    def edits_of(self, patch: Node) -> tuple[Edit, ...]:
        listed = patch.get("edits")
        if listed is None or listed.is_null:
            return ()
        if not listed.items:
            self._problems.append(
                ManifestProblem(listed.start, "`edits` must be a list of edits", "start each with `- find:`")
            )
        return tuple(filter(None, map(self._edit, listed.items)))

    def _edit(self, node: Node) -> Edit | None:
        if mistakes := list(_mistaken_keys(node)):
            self._problems += mistakes
            return None
        operation = next(key for key in OPERATIONS if _has(node, key))
        code_node = node.entries[operation][1]
        code = self._code(code_node, operation)
        if operation == "append":
            return Edit(None, 1, operation, code, code_node.start, code_node.start)
        find_node = node.entries["find"][1]
        find = self._code(find_node, "find")
        return Edit(find, self._count(node), operation, code, find_node.start, code_node.start)

    def _count(self, edit: Node) -> int:
        if not _has(edit, "count"):
            return 1
        node = edit.entries["count"][1]
        if re.fullmatch(r"[1-9][0-9]{0,4}", node.text) and int(node.text) <= MAX_COUNT:
            return int(node.text)
        self._problems.append(ManifestProblem(node.start, f"`count` must be a whole number from 1 to {MAX_COUNT:,}"))
        return 1

    def _code(self, node: Node, key: str) -> str:
        advice = _USE_A_BLOCK.format(key=key)
        if node.kind == "list" and not node.flow:
            self._problems.append(
                ManifestProblem(node.start, f"`{key}` is one piece of Python, not a YAML list", advice)
            )
            return ""
        is_read_by_yaml = node.kind == "scalar" and (not node.plain or node.start.line == node.end[0])
        text = node.text if is_read_by_yaml else self._as_written(node)
        code = _without_margin(text)
        if len(code) > snippets.MAX_TEXT:  # Parsing it could take gigabytes, and no module takes this edit.
            return code
        if is_read_by_yaml and node.folds and _is_changed_by_folding(self._with_line_ends(node), code):
            message = f"YAML joins the lines of `{key}`, which makes other code of them"
            self._problems.append(ManifestProblem(node.start, message, advice))
        elif snippets.is_blank(code):
            if key == "find" or (not code and key != "replace"):
                self._problems.append(ManifestProblem(node.start, f"`{key}` has no code"))
        elif error := snippets.syntax_error(code):
            message = f"`{key}` is not valid Python: {error.msg}"
            where = self._place_of(error, node, text, code)
            self._problems.append(
                ManifestProblem(where, message, "" if node.is_block_text and not node.folds else advice)
            )
        return code

    def _as_written(self, node: Node) -> str:
        """The node's own text, for what YAML would make a list or a mapping, or would fold into one line."""
        last_line, last_column = node.end
        lines = self._lines[node.start.line - 1 : last_line]
        if len(lines) > last_line - node.start.line:
            lines[-1] = lines[-1][: last_column - 1]
        lead = node.start.column - 1
        starts_its_line = not lines[0][:lead].strip()
        lines[0] = lines[0] if starts_its_line else lines[0][lead:]
        if node.kind == "mapping" and not node.flow:  # It runs on to the next key, past any comments on that.
            while lines and lines[-1][:lead].strip(" -")[:1] in ("", "#") and snippets.is_blank(lines[-1].lstrip(" -")):
                lines.pop()
        return _ANCHOR.sub("", "\n".join(lines))

    def _with_line_ends(self, node: Node) -> str:
        """The text that YAML makes of a scalar, with a mark wherever a line of the manifest ended."""
        lines = self._lines[node.start.line - 1 : node.end[0]]
        lines[-1] = lines[-1][: node.end[1] - 1]
        lines[0] = ">" if node.is_block_text else lines[0][node.start.column - 1 :]
        for index in range(node.is_block_text, len(lines) - 1):
            if lines[index].strip() and (node.is_block_text or not lines[index].endswith("\\")):
                lines[index] = lines[index].rstrip() + _LINE_END
        try:
            return str(yaml.load("\n".join(lines), yaml.BaseLoader))
        except yaml.YAMLError:  # As with a header such as `>2`. Then any space may have been a line's end.
            return node.text.replace(" ", f"{_LINE_END} ")

    def _place_of(self, error: SyntaxError, node: Node, text: str, code: str) -> Location:
        """The error's place in the manifest, where the line at fault can be found there unchanged."""
        code_lines = code.split("\n")
        index = min(error.lineno or 1, len(code_lines)) - 1
        blank_lines = text[: len(text) - len(text.lstrip())].count("\n")
        line = node.start.line + node.is_block_text + blank_lines + index
        skipped = node.start.column - 1 if line == node.start.line else 0
        column = self._lines[line - 1].find(code_lines[index], skipped) if line <= node.end[0] else -1
        if column < 0:
            return node.start
        return Location(node.start.file, line, column + min(max(error.offset or 1, 1), len(code_lines[index]) or 1))


def _has(edit: Node, key: str) -> bool:
    """Nothing after the colon counts as no key. A written `null` is code like any other."""
    node = edit.get(key)
    return node is not None and not (node.is_null and node.text == "")


def _mistaken_keys(edit: Node) -> Iterator[ManifestProblem]:
    if edit.kind != "mapping":
        yield ManifestProblem(edit.start, "an edit must be a mapping", "write `find:` and `replace:`, or `append:`")
        return
    unknown = [key for name, (key, _) in edit.entries.items() if name not in _KEYS]
    for key in unknown:
        advice = did_you_mean(key.text, _KEYS) or f"the keys of an edit are {', '.join(_KEYS)}"
        if edit.flow and not key.text.isidentifier():
            advice = "between braces, put quotes around code that has a comma"
        yield ManifestProblem(key.start, f"unknown key `{key.text}`", advice)
    if not unknown:
        yield from _mistaken_combination(edit)


def _mistaken_combination(edit: Node) -> Iterator[ManifestProblem]:
    operations = [key for key in OPERATIONS if _has(edit, key)]
    if not operations:
        advice = 'add one; `replace: ""` deletes what is found'
        yield ManifestProblem(edit.start, "this edit has no `replace`, `before`, `after` or `append`", advice)
    elif len(operations) > 1:
        message = f"an edit has `{operations[0]}` or `{operations[1]}`, not both"
        yield ManifestProblem(edit.entries[operations[1]][0].start, message, "make it two edits")
    elif operations == ["append"]:
        for key in filter(lambda key: _has(edit, key), ("find", "count")):
            yield ManifestProblem(
                edit.entries[key][0].start, f"`append` takes no `{key}`", "to add at a place, use `after`"
            )
    elif not _has(edit, "find"):
        yield ManifestProblem(edit.start, f"`{operations[0]}` needs a `find`", "to add at the end, use `append`")


def _is_changed_by_folding(marked: str, code: str) -> bool:
    """Whether a comment has swallowed the next line, or the lines as they stand are other Python than `code`."""
    if any(f"{_LINE_END} " in comment for comment in snippets.comments_in(marked)):
        return True
    as_written = _without_margin(marked.replace(f"{_LINE_END} ", "\n").replace(_LINE_END, ""))
    ours, theirs = snippets.first_reading(as_written), snippets.first_reading(code)
    if ours is None or theirs is None or ours.scaffold != theirs.scaffold:
        return False
    return ast.dump(ours.tree) != ast.dump(theirs.tree)


def _without_margin(text: str) -> str:
    """Without blank lines around it, and without the indentation that all its lines of code share."""
    lines = re.sub(r"\A\s*\n", "", text.replace("\r\n", "\n").replace("\r", "\n").rstrip()).split("\n")
    first = next((line for line in lines if not snippets.is_blank(line)), lines[0])
    margin = first[: len(first) - len(first.lstrip())]
    return "\n".join(line.removeprefix(margin) if line.startswith(margin) else line.lstrip() for line in lines)
