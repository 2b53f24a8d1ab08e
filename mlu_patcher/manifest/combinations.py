"""The keys of a patch that are wrong only together, which the schema cannot point at."""

from collections.abc import Iterator

from mlu_patcher.manifest.actions import ACTIONS, DEFAULT, Action
from mlu_patcher.manifest.document import Node
from mlu_patcher.manifest.names import lacks_colon
from mlu_patcher.manifest.problems import Problem, did_you_mean
from mlu_patcher.manifest.schema import ManifestFile, PatchEntry

_KNOWN_KEYS = {*ManifestFile.model_fields, *PatchEntry.model_fields}


def mistaken_combinations(entry: Node) -> Iterator[Problem]:
    if entry.kind != "mapping":
        return
    keys = {key: node for key, (_, node) in entry.entries.items() if not _is_absent(key, node)}
    supplies = [key for key in ("replacement", "value", "edits") if key in keys]
    if len(supplies) > 1:
        yield Problem(
            keys[supplies[1]].start, f"a patch has `{supplies[0]}` or `{supplies[1]}`, not both", "remove one"
        )
    elif supplies == ["edits"]:
        yield from _with_edits(keys)
    elif supplies:
        yield from _with_replacement_or_value(keys)
        yield from _colons(keys)
    elif meant := _misspelt(entry, "replacement"):
        yield from _colons({**keys, "replacement": meant[0]})
    elif not misspells(entry, "edits"):
        advice = "add `replacement: .module:name`"
        yield Problem(entry.start, "this patch has no `replacement` or `value`, and no `edits`", advice)
        yield from _colons(keys)


def misspells(entry: Node, key: str) -> bool:
    """A misspelt key is reported as unknown, so it need not be reported as missing too."""
    return bool(_misspelt(entry, key))


def _misspelt(entry: Node, key: str) -> list[Node]:
    """A known key is no misspelling, however alike: `needs` must not pass for `edits`."""
    unknown = {written: node for written, (_, node) in entry.entries.items() if written not in _KNOWN_KEYS}
    return [node for written, node in unknown.items() if did_you_mean(written, [key])]


def _is_absent(key: str, node: Node) -> bool:
    """Under `value`, a written `null` is a value like any other."""
    return node.is_null and (key != "value" or node.text == "")


def _action(keys: dict[str, Node]) -> Action | None:
    return ACTIONS.get(keys["action"].text) if "action" in keys else None


def _with_edits(keys: dict[str, Node]) -> Iterator[Problem]:
    action = _action(keys)
    if action and not action.edits_source:
        yield Problem(keys["action"].start, f"`edits` cannot go with `action: {action}`", "remove `action`")
    if "scope" in keys and keys["scope"].text == "module":
        message = "an edit changes the definition itself, so it holds under every name"
        yield Problem(keys["scope"].start, message, "remove `scope`, or edit the code that uses the name")
    if "target" in keys and "[" in keys["target"].text:
        table = keys["target"].text.partition("[")[0]
        yield Problem(keys["target"].start, "a table's entry has no source of its own", f"edit `{table}`")


def _with_replacement_or_value(keys: dict[str, Node]) -> Iterator[Problem]:
    action = _action(keys) or DEFAULT
    if action.edits_source:
        yield Problem(keys["action"].start, "`action: edit` needs `edits`, and no `replacement` or `value`")
    elif "value" in keys and action.receives_original:
        yield Problem(keys["value"].start, f"`{action}` needs a function", "use `replacement`, not `value`")
    if "using" in keys:
        yield Problem(keys["using"].start, "`using` gives names to `edits`, and this patch has none", "remove it")


def _colons(keys: dict[str, Node]) -> Iterator[Problem]:
    """Only a module stands in for a module, so any other name without a colon lacks it by mistake."""
    named = [keys[key] for key in ("target", "replacement") if key in keys]
    without = [node for node in named if node.text and ":" not in node.text]
    is_module_for_module = len(without) == 2 and not (_action(keys) or DEFAULT).receives_original
    for node in () if is_module_for_module else without:
        mistake = lacks_colon(node.text.strip())
        yield Problem(node.start, str(mistake), mistake.fix)
