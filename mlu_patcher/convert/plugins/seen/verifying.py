"""Running the converted plugin, and taking back each conversion by which it differs from the original."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from mlu_patcher.activity import announce
from mlu_patcher.convert.plugins.convert import Conversion
from mlu_patcher.convert.plugins.entries import ConvertedSite
from mlu_patcher.convert.plugins.plugin import Unit, words_in
from mlu_patcher.convert.plugins.seen.trace import RunTrace
from mlu_patcher.convert.probing.probe import Probe, ProbeRun, SeenChange
from mlu_patcher.convert.probing.state import joined
from mlu_patcher.manifest.errors import short_path
from mlu_patcher.pycode import syntax

_MOST_TRIALS = 6
_NOTHING = "nothing"
State = dict[str, dict[str, str]]


class Difference(NamedTuple):
    place: str  # A target, or the module or entry point that fails.
    before: str
    after: str

    def __str__(self) -> str:
        if not self.before:
            return f"`{self.place}` would fail with {self.after}"
        return f"`{self.place}` would be {self.after[:200]}, and not {self.before[:200]}"


class DiffersFromTheOriginal(Exception):
    """No one conversion can be blamed for these differences."""

    def __init__(self, differences: list[str]) -> None:
        self.differences = differences


def convert_verified(conversion: Conversion, probe: Probe, trace: RunTrace, plain: ProbeRun) -> None:
    """Leaves the drafts of a conversion that has been verified, with its sites removed."""
    loaded = [[address for address in state if ":" not in address] for state in plain.data["states"]]
    # A rewritten file takes effect at the next start.
    runs = [probe.try_out({}, {}, loaded) for _ in range(2)] if plain.texts else [plain, trace.run]
    point = int(conversion.selection.see(trace).is_all_start)
    original, again = (run.data["states"][point] for run in runs)
    noise = {one.place for one in _differences(original, again)}
    for trial in range(1, _MOST_TRIALS + 1):
        conversion.run(remove_sites=True)
        if not conversion.converted:
            return
        announce(f"Running the converted plugin, trial {trial}")
        run = probe.try_out(conversion.changes.drafts, _with_the_set_on(conversion, probe), loaded)
        found = [Difference(name, "", one.message) for name, one in run.failures.items() if name not in plain.failures]
        found += [Difference(target, "", detail) for target, detail in sorted(_refused(run) - _refused(plain))]
        if not found and "states" in run.data:
            found = [one for one in _differences(original, run.data["states"][point]) if one.place not in noise]
            found = [one for one in found if _matters(one, conversion, trace)]
        if not found:
            return
        if not _take_back(found, conversion, run.data.get("states", [{}, {}])[point]):
            break
    lines = []
    for difference in found:
        change = next((one for one in trace.run.changes if difference.before and _is_about(one, difference)), None)
        site = f" (see {short_path(change.stack[0][0])}:{change.stack[0][1]})" if change and change.stack else ""
        lines.append(f"{difference}{site}")
    raise DiffersFromTheOriginal(list(dict.fromkeys(lines)))


def _refused(run: ProbeRun) -> set[tuple[str, str]]:
    return {(target, detail) for target, detail in run.data.get("refused", ())}


def _with_the_set_on(conversion: Conversion, probe: Probe) -> dict[str, str]:
    """Its earlier patches stay off unless the original ran with them. With `warn`, one failure hides no other."""
    destination, variables = conversion.destination, {"MLU_PATCHER_ON_ERROR": "warn"}
    others = [one for one in os.environ.get("MLU_PATCHER_PATH", "").split(os.pathsep) if one]
    others = [one for one in others if os.path.realpath(one) != str(destination.folder)]
    earlier = [one for one in destination.project.patches if destination.project.undiscovered]
    off = [one.full_id for one in earlier if all(one.target != other.target for other in conversion.converted)]
    variables["MLU_PATCHER_DISABLE"] = ",".join(filter(None, [os.environ.get("MLU_PATCHER_DISABLE"), *off]))
    return variables | {"MLU_PATCHER_PATH": os.pathsep.join([*others, probe.path_of(destination.folder)])}


def _differences(original: State, other: State) -> Iterator[Difference]:
    """In what both have loaded."""
    for address in (address for address in original if address in other):
        for label in {**original[address], **other[address]}:
            before, after = (state[address].get(label, _NOTHING) for state in (original, other))
            # Which submodules a package has, and passes on by `*`, depends on the order of imports.
            is_a_submodule = _NOTHING in (before, after) and any(one.startswith("module ") for one in (before, after))
            if before != after and not is_a_submodule and "MLU_PATCHER_" not in label:
                yield Difference(joined(address, label), before, after)


def _matters(difference: Difference, conversion: Conversion, trace: RunTrace) -> bool:
    """The plugin's own variables may differ, unless code that is yet to run reads them, as a table of originals."""
    module, _, path = difference.place.partition(":")
    if module not in conversion.modules:
        return True
    name = "".join(re.findall(r"\w+", path.partition("[")[0])[-1:])
    if difference.before.startswith(f"your {name}#") or (_NOTHING in difference[1:] and path.isidentifier()):
        return False  # It has lost a site, or went with one.
    holders = {(one.supply.replacement or "").rpartition(".")[0] for one in conversion.converted}
    for one in (one for one in conversion.modules.values() if one.mentions[name]):
        for function in (function for function in one.functions if not trace.has_run(Unit(one, function))):
            is_put_in = function in one.methods and f"{one.name}:{one.methods[function].name}" in holders
            is_used = is_put_in or conversion.definitions.mentions[function.name] or function.decorator_list
            if is_used and name in words_in(syntax.walk_scope(function.body)):
                return True
    return False


def _take_back(differences: list[Difference], conversion: Conversion, state: State) -> bool:
    """Returns whether anything has changed for the next trial."""
    values = {joined(address, label): value for address, inside in state.items() for label, value in inside.items()}
    reasons = {}
    for difference in differences:
        blamed = [one for one in conversion.converted if _is_to_blame(one, difference, values)]
        # One replacement may serve several targets.
        blamed = [one for one in blamed if f"{one.target.module}:" in difference.before] or blamed
        saving = _in_its_class(difference, conversion)
        for one in saving or blamed or _beside_its_site(difference, conversion):
            may_reach_less = (
                blamed
                and not saving
                and difference.before
                and not any(site.helpers & {difference.place.partition(":")[0]} for site in one.sites)
                and one.target.key is None
                and str(one.target) != difference.place
            )
            if may_reach_less and one.scope is None and not one.action.creates_target and not one.supply.edits:
                conversion.narrowed.add(one.target)
                reasons[one] = ""
            else:
                reasons.setdefault(one, f"in a run of its conversion, {difference}")
    conversion.selection.taken_back |= {
        site.statement: why for one, why in reasons.items() if why for site in one.sites
    }
    return bool(reasons)


def _in_its_class(difference: Difference, conversion: Conversion) -> list[ConvertedSite]:
    """What a class of the plugin's has saved is exchanged for the sake of the replacements in that class."""
    module, _, path = difference.place.partition(":")
    prefix = f"{module}:{path.partition('.')[0]}."
    return [one for one in conversion.converted if "." in path and (one.supply.replacement or "").startswith(prefix)]


def _beside_its_site(difference: Difference, conversion: Conversion) -> list[ConvertedSite]:
    """A site that stays may depend on those in its function, as on a flag that says that all are in."""
    assert conversion.selection.seen is not None
    pairs = zip(conversion.selection.seen.changes, conversion.selection.seen.statements, strict=True)
    units = {placed.unit[:2] for change, placed in pairs if placed and _is_about(change, difference)}
    return [one for one in conversion.converted if one.sites[0].context.unit[:2] in units]


def _is_about(change: SeenChange, difference: Difference) -> bool:
    """Whether it is on that name, in any module."""
    return change.target.partition(":")[2] == difference.place.partition(":")[2]


def _is_to_blame(converted: ConvertedSite, difference: Difference, values: dict[str, str]) -> bool:
    """It is on that place, its replacement has got there, or its helper has kept that variable."""
    target, module = str(converted.target), difference.place.partition(":")[0]
    if difference.place == target or not difference.before:
        return difference.place == target or f"`{target}`" in difference.after
    if any(module in site.helpers for site in converted.sites):
        return True
    value = values.get(target, "")
    own = re.search(r"your \S+?\(|^class \S+$", value)
    is_named_alike = converted.target.path and difference.place.endswith(f":{converted.target.name}")
    return bool(own and own[0] in difference.after and own[0] not in difference.before) or bool(
        is_named_alike and value == difference.after
    )
