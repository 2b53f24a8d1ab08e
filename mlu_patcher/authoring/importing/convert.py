"""`import`: a plugin's sites as manifest entries, in the order in which it applied them."""

import ast
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

from mlu_patcher.authoring.changes import Changes
from mlu_patcher.authoring.importing.conditions import DraftGuards, guards_for
from mlu_patcher.authoring.importing.idioms import read_together
from mlu_patcher.authoring.importing.meaning import Interpreter, Supply, Unconvertible
from mlu_patcher.authoring.importing.order import Order
from mlu_patcher.authoring.importing.plugin import Left, Module, read_plugin
from mlu_patcher.authoring.importing.sites import Site
from mlu_patcher.authoring.placement import Destination, guard_for
from mlu_patcher.authoring.python_text import snake_case
from mlu_patcher.authoring.yaml_writing import new_manifest
from mlu_patcher.check.checker import Checker
from mlu_patcher.check.targets import owner_of, target_key
from mlu_patcher.check.workspace import Baselines
from mlu_patcher.manifest.actions import ADD, REPLACE, WRAP, Action
from mlu_patcher.manifest.names import Target
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.problems import short_path
from mlu_patcher.manifest.reader import read_manifest
from mlu_patcher.manifest.versions import admits, parse_guard
from mlu_patcher.source.read.symbols import Answer
from mlu_patcher.source.trees import Folder

_REFUSED_AT_RUN_TIME = ("signature-mismatch", "kind-mismatch", "stale-reference")


@dataclass(eq=False)
class Converted:
    """One patch in the making, with the sites that it takes the place of."""

    sites: list[Site]
    target: Target
    action: Action
    supply: Supply
    guards: DraftGuards
    scope: str | None = None
    overrides: str | None = None
    based_on: str | None = None
    remarks: list[str] = field(default_factory=list)

    def entry(self) -> dict[str, object]:
        guards, supply = self.guards, self.supply
        return {
            "target": str(self.target),
            "vllm": ",".join(dict.fromkeys(guards.versions)),
            "based_on": self.based_on,
            "requires": sorted(set(guards.requires)),
            "env": guards.env,
            "when": guards.when,
            "action": self.action.as_written,
            **({"replacement": supply.replacement} if supply.replacement else {"value": supply.value}),
            "scope": self.scope,
            "overrides": self.overrides,
            "ignore": sorted(set(guards.ignore)),
        }


class Conversion:
    """One run of `import`. It drafts its files in `changes`, and sorts the sites into `converted` and `left`."""

    def __init__(
        self, sources: Sequence[Path], destination: Destination, baselines: Baselines, changes: Changes
    ) -> None:
        self.destination, self.workspace, self.baselines, self.changes = (
            destination,
            destination.workspace,
            baselines,
            changes,
        )
        self.modules, self.left = read_plugin(sources, changes)
        for module in self.modules.values():
            self.workspace.resolver.include(module.name.partition(".")[0], Folder(module.root))
        self.interpreter = Interpreter(self.modules, self.workspace, self._name_of, self._generate)
        self.order = Order(self.modules, self.interpreter.is_foreign)
        self.converted: list[Converted] = []

    def run(self, *, remove_sites: bool) -> None:
        by_statement: dict[ast.stmt, list[Site]] = defaultdict(list)
        for site in read_together(list(self.order.sites())):
            by_statement[site.statement].append(site)
        for sites in by_statement.values():
            self._convert_statement(sites)
        self._merge_copies()
        fresh = [converted for converted in self.converted if not self._is_written(converted)]
        self._settle_clashes(fresh)
        self._accept_misfits(fresh)
        self._write_manifests(fresh)
        if remove_sites:
            self._remove_sites()

    def _is_written(self, converted: Converted) -> bool:
        """By an earlier run, for this vLLM: an entry for another would leave this one unpatched."""
        version = self.workspace.version if converted.based_on else None
        supplied = (str(converted.supply.replacement), converted.supply.value)
        for patch in self.destination.subject.patches:
            if patch.target != converted.target or (version is not None and not patch.admits(version)):
                continue
            if (str(patch.replacement), patch.value) == supplied:
                return True
        return False

    def _convert_statement(self, sites: list[Site]) -> None:
        """All of a statement's sites or none, since it is removed whole."""
        try:
            with self.changes.attempt():
                self.converted += [self._convert(site) for site in sites]
        except Unconvertible as reason:
            self.left.append(Left(sites[0].module.path, sites[0].statement.lineno, str(reason)))

    def _convert(self, site: Site) -> Converted:
        target = self.interpreter.target(site)
        supply = self.interpreter.supply(site, target)
        guards = guards_for(site, self.order.ways[site.module], self._name_of, self._generate)
        answer = self.workspace.target(target)
        owner = owner_of(target, self.workspace).symbol
        # The kind of thing that has the target as an attribute. A table's entry has none.
        owner_kind = owner.kind if owner and target.key is None else None
        if owner_kind == "value" and target.package != "vllm":
            raise Unconvertible(f"it sets an attribute of an object in `{target.package}`, which source cannot show")
        converted = Converted([site], target, _action_for(supply, guards, answer), supply, guards)
        if answer.state == "unresolved":
            converted.remarks.append(f"`{converted.action}` is assumed, because {answer.reason}")
        self._pin_to_release(converted)
        if owner_kind == "module" and answer.symbol and answer.symbol.module != target.module:
            converted.scope = "module"  # The plugin changed only this module's copy of an imported name.
        return converted

    def _pin_to_release(self, converted: Converted) -> None:
        """Guard it for the vLLM that it was read against, unless the plugin meant it for another."""
        guards, version = converted.guards, self.workspace.version
        if version and not all(admits(parse_guard(guard), version) for guard in guards.versions):
            remark = f"it is for another vLLM, so `{converted.action}` is assumed and it has no `based_on`"
            converted.remarks.append(remark)
        elif converted.target.package == "vllm":
            guard = guard_for(self.workspace)
            guards.versions = [guard] if guard else []
            converted.based_on = self.workspace.release.as_baseline

    def _merge_copies(self) -> None:
        """One function assigned into several modules is one patch, on the place that defines it."""
        first_of: dict[Target, Converted] = {}
        for converted in list(self.converted):
            home = self._defining_place(converted.target)
            first = first_of.get(home)
            is_repeat = first and (first.supply, first.guards) == (converted.supply, converted.guards)
            if first and is_repeat and not converted.action.decorates:
                if first.target != converted.target:
                    first.target, first.scope = home, None
                first.sites += converted.sites
                self.converted.remove(converted)
            else:
                first_of[home] = converted

    def _defining_place(self, target: Target) -> Target:
        """Where a module's function or class is defined. Any other target is its own place."""
        symbol = self.workspace.target(target).symbol
        if symbol and symbol.kind in ("function", "class") and len(target.path) == 1 and target.key is None:
            return Target(symbol.module, symbol.path)
        return target

    def _settle_clashes(self, fresh: list[Converted]) -> None:
        """In the plugin the last assignment won. A manifest has to say so."""
        claims: dict[Hashable, list[Converted]] = defaultdict(list)
        for converted in fresh:
            patch = self._as_patches([converted])[0]
            claimed = claims[target_key(patch, self.workspace)]
            rivals = self.destination.rivals(patch)
            if not converted.action.decorates:
                earlier = [other for other in claimed if not _take_turns(other, converted)]
                self._put_on_top(converted, earlier, rivals)
            claimed.append(converted)

    def _put_on_top(self, converted: Converted, earlier: list[Converted], rivals: list[Patch]) -> None:
        """`earlier` are this run's patches on the same target, and `rivals` those that were there before it."""
        if earlier and (_saves_original(converted) or rivals):
            converted.action = REPLACE
            converted.guards.ignore.append("conflict")
            converted.remarks.append("it goes on top of an earlier patch on its target (ignore: conflict)")
        elif earlier:
            converted.overrides = str(earlier[-1].target)
        elif rivals:
            converted.overrides = self.destination.reference_to(rivals[-1])
            converted.remarks.append(f"it overrides `{rivals[-1].full_id}`")

    def _accept_misfits(self, fresh: list[Converted]) -> None:
        """The plugin works with them as they are, so the runtime must not refuse them."""
        patches, subject = self._as_patches(fresh), self.destination.subject
        subject = replace(subject, patches=patches, with_neighbours=[*subject.with_neighbours, *patches])
        if self.workspace.release.as_baseline:
            self.baselines.provide(self.workspace.release.as_baseline, self.workspace)
        checker = Checker(subject, self.workspace, self.baselines)
        for converted, patch in zip(fresh, patches, strict=True):
            for finding in checker.result_of(patch).findings:
                if finding.code in _REFUSED_AT_RUN_TIME:
                    converted.guards.ignore.append(finding.code)
                    converted.remarks.append(f"{finding.message} (ignore: {finding.code})")

    def _write_manifests(self, fresh: list[Converted]) -> None:
        """One for each run of sites in a module, numbered so that they apply in the plugin's order."""
        folder = self.destination.folder
        runs = groupby(fresh, lambda converted: converted.sites[0].module)
        for position, (module, run) in enumerate(runs):
            name = (
                f"{self.destination.next_number + 10 * position:04}_{snake_case(module.name.rpartition('.')[2])}.yaml"
            )
            heading = f"# Converted from {module.path.relative_to(module.root.parent).as_posix()!r}.\n"
            self.changes.put(folder / name, heading + new_manifest([converted.entry() for converted in run]))

    def _remove_sites(self) -> None:
        statements: dict[Module, set[ast.stmt]] = defaultdict(set)
        for converted in self.converted:
            for site in converted.sites:
                statements[site.module].add(site.statement)
        for module, doomed in statements.items():
            module.editor.remove(doomed)
            self.changes.put(module.path, module.editor.result())

    def _as_patches(self, converted: list[Converted]) -> list[Patch]:
        text = new_manifest([one.entry() for one in converted])
        return read_manifest(text, self.destination.folder / "converted.yaml", self.destination.patch_set)

    def _name_of(self, module: Module) -> str:
        """A loose file under the output folder needs no packaging."""
        if module.root == module.path and self.destination.folder in module.path.parents:
            return "." + ".".join(module.path.relative_to(self.destination.folder).with_suffix("").parts)
        if not all(part.isidentifier() for part in module.name.split(".")):
            raise Unconvertible(f"{short_path(module.path)} has no name that Python could import")
        return module.name

    def _generate(self, stem: str, text: str) -> str:
        return "." + self.changes.create(self.destination.folder, stem, text).stem


def _action_for(supply: Supply, guards: DraftGuards, answer: Answer) -> Action:
    """A test of whether the target exists shows what the plugin meant, whatever this vLLM has."""
    if supply.is_wrap:
        return WRAP
    if "target-exists" in guards.ignore:
        return ADD
    if answer.symbols or "target-missing" in guards.ignore:
        return REPLACE
    return ADD


def _take_turns(first: Converted, second: Converted) -> bool:
    """As the two branches of a test of the version or of a variable do."""
    differ = any(second.guards.env.get(name, value) is (not value) for name, value in first.guards.env.items())
    return differ or bool(first.based_on) != bool(second.based_on)


def _saves_original(converted: Converted) -> bool:
    """Whether the plugin kept what was there under a name, so that its replacement may call it."""
    site = converted.sites[0]
    return any(meaning == f"{site.owner}.{site.name}" for meaning in site.context.aliases.values())
