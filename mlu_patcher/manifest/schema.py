"""The manifest format: its pydantic models, and the keys that are wrong only together."""

from collections.abc import Callable, Iterator
from functools import partial
from keyword import iskeyword
from typing import Annotated, Any, Literal

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from mlu_patcher.manifest.codes import ignorable_codes
from mlu_patcher.manifest.document import Node
from mlu_patcher.manifest.errors import ManifestProblem, did_you_mean
from mlu_patcher.manifest.names import Mistake, lacks_colon, parse_reference, parse_target
from mlu_patcher.manifest.patch import ACTIONS, DEFAULT, Action
from mlu_patcher.manifest.versions import parse_guard, parse_version

FORMAT = 1
ActionName: Any = Literal[tuple(ACTIONS)]
Scope = Literal["everywhere", "module"]


def _checked_by(parser: Callable[[str], object]) -> AfterValidator:
    def check(text: str) -> str:
        parser(text)
        return text.strip()

    return AfterValidator(check)


def _requirement(text: str) -> None:
    try:
        Requirement(text)
    except InvalidRequirement:
        fix = 'write a distribution, in quotes if it holds a comma: "torch_mlu>=1.29,<2"'
        raise Mistake(f"`{text}` is not a requirement", fix) from None


def _baseline(text: str) -> None:
    if not (text.startswith("git:") and text[4:].strip()) and not parse_version(text):
        raise Mistake(f"`{text}` is not one vLLM release", 'write a release such as "0.11.2", or git:REV')


def _code(text: str) -> None:
    if text not in ignorable_codes():
        fix = did_you_mean(text, ignorable_codes()) or f"the codes are {', '.join(ignorable_codes())}"
        raise Mistake(f"`{text}` is not a finding code", fix)


def _name(text: str) -> None:
    if not text.isidentifier() or iskeyword(text) or text.startswith("__"):
        raise Mistake(f"`{text}` is not a name that code could use")


def _name_in_vllm(text: str) -> None:
    if parse_reference(text, relative=False, may_be_module=True).module.partition(".")[0] != "vllm":
        raise Mistake(f"`{text}` is not in vLLM", "name one of vLLM's modules; `requires` asks about other packages")


def _switch(value: object) -> object:
    if not isinstance(value, bool):
        raise Mistake("`all_or_none` takes true or false, with no quotes")
    return value


def _env_value(value: object) -> object:
    if not isinstance(value, bool | str):
        raise Mistake("an `env` guard takes true, false or a text")
    return value


_LISTED = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
_TargetText = Annotated[str, _checked_by(parse_target)]
_ReferenceText = Annotated[str, _checked_by(parse_reference)]
_TargetOrModule = Annotated[str, _checked_by(partial(parse_target, may_be_module=True))]
_ReferenceOrModule = Annotated[str, _checked_by(partial(parse_reference, may_be_module=True))]
_EnvValue = Annotated[Any, AfterValidator(_env_value)]
_NamesInVllm = Annotated[list[Annotated[str, _checked_by(_name_in_vllm)]], _LISTED]


class GuardedEntry(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    vllm: Annotated[str, _checked_by(parse_guard)] | None = Field(
        None, description='The vLLM releases to apply to: ">=0.11,<0.14", "0.11.2", or "0.10" for 0.10.*.'
    )
    has: _NamesInVllm = Field([], description="Modules, or module:name, that stock vLLM's source must have.")
    lacks: _NamesInVllm = Field([], description="Modules, or module:name, that stock vLLM's source must not have.")
    requires: Annotated[list[Annotated[str, _checked_by(_requirement)]], _LISTED] = Field(
        [], description="Distributions that must be installed, such as torch_mlu>=1.29. Never imported."
    )
    env: dict[str, _EnvValue] | None = Field(
        None, description="Variables that must be on (true), off or unset (false), or equal to a text."
    )
    when: _ReferenceText | None = Field(
        None, description="module:predicate, called with no arguments when the target loads."
    )
    based_on: Annotated[str, _checked_by(_baseline)] | None = Field(
        None, description="The release, or git:REV, that the code was written against. Drift counts from it."
    )


class PatchEntry(GuardedEntry):
    """One change to one target."""

    model_config = ConfigDict(title="Patch")

    target: _TargetOrModule = Field(
        description='What to patch: module:Qual.name, module:TABLE["key"], module:TABLE[module:Class] or a module.'
    )
    replacement: _ReferenceOrModule | None = Field(
        None, description="module:name, or a module for a module. With a leading dot, it is beside this manifest."
    )
    # The reader takes edits from the manifest's own text, so that code is read as it was written.
    edits: Any = Field(None, description="Changes to the target's source, in place of a replacement.")
    using: dict[Annotated[str, _checked_by(_name)], _ReferenceOrModule] | None = Field(
        None, description="Names for the edits' new code, each with the module:name or module that it stands for."
    )
    value: Any = Field(None, description="A YAML 1.1 literal to install, in place of a replacement.")
    action: ActionName = Field(
        str(DEFAULT),
        description="replace: the target must exist. add: it must not. wrap: the replacement is a "
        "decorator. call: the replacement is called once with the target. edit: implied by edits.",
    )
    id: str | None = Field(
        None,
        description="Defaults to the target. Patches that share an id are variants: at most one applies.",
    )
    needs: Annotated[list[str], _LISTED] = Field(
        [], description="Ids of other patches. When one of them is skipped, so is this one."
    )
    overrides: str | None = Field(
        None, description="The id of an earlier patch on the same target, which this one supersedes."
    )
    scope: Scope = Field(
        "everywhere",
        description="everywhere: other modules' copies follow. module: only this binding changes.",
    )
    ignore: Annotated[list[Annotated[str, _checked_by(_code)]], _LISTED] = Field(
        [], description="Findings that you accept: check makes them notes, and the runtime goes on."
    )
    watch: Annotated[list[_TargetText], _LISTED] = Field(
        [], description="Other targets that the replacement relies on. Their drift is reported too."
    )
    reason: str | None = Field(None, description="Why the patch exists.")
    link: str | None = Field(None, description="The upstream issue or pull request that would retire it.")


class ManifestFile(GuardedEntry):
    """Patches for vLLM. The guards at the top hold for every patch in the file."""

    model_config = ConfigDict(title="mlu-patcher manifest")

    format: Literal[1] = Field(1, description="The version of the manifest format.")
    on_mismatch: Literal["skip", "error"] = Field(
        "skip", description="What happens when the file's vllm guard does not hold."
    )
    all_or_none: Annotated[bool, BeforeValidator(_switch)] = Field(
        False, description="The file's patches are one change. Where only some could apply, that is an error."
    )
    patches: list[PatchEntry] | None = Field(description="The patches, in the order in which they apply.")


_KNOWN_KEYS = {*ManifestFile.model_fields, *PatchEntry.model_fields}


def mistaken_combinations(entry: Node) -> Iterator[ManifestProblem]:
    if entry.kind != "mapping":
        return
    keys = {key: node for key, (_, node) in entry.entries.items() if not _is_absent(key, node)}
    supplies = [key for key in ("replacement", "value", "edits") if key in keys]
    if len(supplies) > 1:
        yield ManifestProblem(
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
        yield ManifestProblem(entry.start, "this patch has no `replacement` or `value`, and no `edits`", advice)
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


def _with_edits(keys: dict[str, Node]) -> Iterator[ManifestProblem]:
    action = _action(keys)
    if action and not action.edits_source:
        yield ManifestProblem(keys["action"].start, f"`edits` cannot go with `action: {action}`", "remove `action`")
    if "scope" in keys and keys["scope"].text == "module":
        message = "an edit changes the definition itself, so it holds under every name"
        yield ManifestProblem(keys["scope"].start, message, "remove `scope`, or edit the code that uses the name")
    if "target" in keys and "[" in keys["target"].text:
        table = keys["target"].text.partition("[")[0]
        yield ManifestProblem(keys["target"].start, "a table's entry has no source of its own", f"edit `{table}`")


def _with_replacement_or_value(keys: dict[str, Node]) -> Iterator[ManifestProblem]:
    action = _action(keys) or DEFAULT
    if action.edits_source:
        yield ManifestProblem(keys["action"].start, "`action: edit` needs `edits`, and no `replacement` or `value`")
    elif "value" in keys and action.receives_original:
        yield ManifestProblem(keys["value"].start, f"`{action}` needs a function", "use `replacement`, not `value`")
    if "using" in keys:
        yield ManifestProblem(
            keys["using"].start, "`using` gives names to `edits`, and this patch has none", "remove it"
        )


def _colons(keys: dict[str, Node]) -> Iterator[ManifestProblem]:
    """Only a module stands in for a module, so any other name without a colon lacks it by mistake."""
    named = [keys[key] for key in ("target", "replacement") if key in keys]
    without = [node for node in named if node.text and ":" not in node.text]
    is_module_for_module = len(without) == 2 and not (_action(keys) or DEFAULT).receives_original
    for node in () if is_module_for_module else without:
        mistake = lacks_colon(node.text.strip())
        yield ManifestProblem(node.start, str(mistake), mistake.fix)
