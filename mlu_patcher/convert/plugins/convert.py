"""`import`: a plugin's sites as manifest entries, in the order in which it applied them."""

import ast
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, groupby
from pathlib import Path

from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.hidden_patches import HOOK, REWRITE, hidden_patches
from mlu_patcher.analysis.names.symbols import Answer
from mlu_patcher.analysis.patching import as_patched
from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.project_on_release import ProjectOnRelease
from mlu_patcher.check.patches import effects
from mlu_patcher.check.patches.replacements import mismatches
from mlu_patcher.check.patches.targets import target_key
from mlu_patcher.convert.placement import Destination
from mlu_patcher.convert.plugins.dependencies import Reasons, leave_dependent_sites, with_flags_and_undoing_marked
from mlu_patcher.convert.plugins.entries import ConvertedSite, Drafter, SiteReader
from mlu_patcher.convert.plugins.lifting import Lifted, as_local, lifted_for, moving, own_names, wrapped_original
from mlu_patcher.convert.plugins.lookup import Definitions, Lookup
from mlu_patcher.convert.plugins.order import Order, starts_of
from mlu_patcher.convert.plugins.plugin import Module, UnconvertedSite, Unconvertible, read_plugin
from mlu_patcher.convert.plugins.reach import ImportGraph
from mlu_patcher.convert.plugins.removal import PluginCleanup
from mlu_patcher.convert.plugins.rewrites import Rewrites
from mlu_patcher.convert.plugins.scanner import Scanner
from mlu_patcher.convert.plugins.seen.sites import SeenSites
from mlu_patcher.convert.plugins.seen.trace import Trace
from mlu_patcher.convert.plugins.sites import USE_PROBE, Site
from mlu_patcher.manifest.codes import MISMATCH_CODES
from mlu_patcher.manifest.errors import short_path
from mlu_patcher.manifest.names import Target
from mlu_patcher.manifest.patch import REPLACE, Patch
from mlu_patcher.manifest.reader import read_manifest
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import snake_case
from mlu_patcher.pycode.imports import imports_that_run
from mlu_patcher.releases.trees import Folder
from mlu_patcher.writing.changes import Changes
from mlu_patcher.writing.file_text import is_python
from mlu_patcher.writing.yaml_writing import new_manifest

_MOST_AT_ONCE = 500
_REFUSALS_OF_A_SHAPE = ("signature-mismatch", "kind-mismatch")


class Conversion:
    """One run of `import`. It drafts its files in `changes`, and sorts the sites into `converted` and `left`."""

    def __init__(
        self, sources: Sequence[Path], destination: Destination, changes: Changes, calls: Sequence[str] | None = None
    ) -> None:
        """`calls` are those of a run, if there is one."""
        self.destination, self.release, self.changes = destination, destination.release, changes
        self.project, self.modules, self._unread = read_plugin(sources, destination.project, changes)
        for module in self.modules.values():
            self.release.resolver.include(module.name.partition(".")[0], Folder(module.root))
        self.lookup = Lookup(self.modules, self.release)
        self.definitions, self._imports = Definitions(self.project, self.lookup), ImportGraph(self.lookup)
        self.order = Order(Scanner(self.definitions, self.lookup), starts_of(sources, self.definitions, calls))
        self._replacement_modules = {str(patch.replacement).partition(":")[0] for patch in destination.project.patches}
        sites = [site for site in self.order.sites if not self._is_replacement_in_set(site)]
        shared = {node for node, count in Counter(site.statement for site in sites).items() if count > 1}
        sites = with_flags_and_undoing_marked(sites)
        self._sites = [site if site.statement in shared else self._as_a_wrap(site) for site in sites]
        files = [module.file for module in self.modules.values() if not module.is_test]
        hidden = hidden_patches(ProjectOnRelease(self.project, self.release, None), files)
        known = {(site.module.path, line) for site in sites for line in _lines_of(site)}
        self._hidden = [one for one in hidden if (one.file.path, one.line) not in known]
        self.seen: SeenSites | None = None
        self.taken_back: Reasons = {}
        self.narrowed: set[Target] = set()  # Those that a run has shown to need `scope: module`.
        self.converted: list[ConvertedSite] = []
        self.left: list[UnconvertedSite] = []
        self.remarks: list[str] = []
        self._generated: dict[tuple[str, str], str] = {}
        self._lifted: dict[Site, Lifted] = {}

    def see(self, trace: Trace) -> SeenSites:
        """What a run has seen takes the place of the sites that source cannot convert, in the order of that run."""
        seen = self.seen = SeenSites(trace, self.order)
        failing: Reasons = {}
        self._try_out(self._sites, failing)
        by_source = {site.statement for site in self._sites if site.statement not in failing or site.is_flag}
        positions = {one.node: index for index, stack in reversed(list(enumerate(seen.stacks))) for one in stack}
        positions = {one.node: index for index, one in reversed(list(enumerate(seen.statements))) if one} | positions
        kept = [site for site in self._sites if site.statement in by_source or site.statement not in positions]
        kept = [site for site in kept if not seen.has_put_in(site.statement)]
        places = accumulate((positions.get(site.statement) for site in kept), lambda last, one: one or last, initial=0)
        ranked = [*zip(list(places)[1:], kept, strict=True), *seen.sites(but_for=by_source)]
        self._sites = [site for _, site in sorted(ranked, key=lambda pair: pair[0] or 0)]
        shown = {line for change in trace.run.changes for line in change.stack}
        shown |= {(site.module.path, line) for site in self._sites if site.seen for line in _lines_of(site)}
        classes = (one for one in trace.executed if seen.has_put_in(one.node))
        shown |= {(one.module.path, one.node.lineno) for one in classes}
        hooks = {file for file, _ in shown}
        self._hidden = [one for one in self._hidden if one.kind != HOOK or one.file.path not in hooks]
        self._hidden = [one for one in self._hidden if (one.file.path, one.line) not in shown]
        return seen

    def run(self, *, remove_sites: bool) -> None:
        """It starts afresh each time."""
        self.changes.drafts.clear()
        self._generated.clear()
        self.remarks = list(self.order.remarks)
        sites, left = self._what_stays()
        drafter = Drafter(self.lookup, self.order, self._lifted, self._name_of, self._generate)
        self.converted = [drafter.draft(site) for site in sites if site.statement not in left]
        first_sites = {site.statement: site for site in reversed(sites)}
        statements = dict.fromkeys(site.statement for site in sites if site.statement in left)
        self.left = [UnconvertedSite(first_sites[one].module.path, one.lineno, left[one]) for one in statements]
        if self.seen:
            self.left = [
                replace(one, reason=one.reason.replace(USE_PROBE, ", and neither does the run")) for one in self.left
            ]
        self._merge_copies()
        self._keep_reach()
        rewrites = Rewrites(self.order, drafter, self.destination, self.seen, self.taken_back)
        self.converted += rewrites.converted
        self.left += [*self._unread, *rewrites.left, *self._not_followed(sites, rewrites.units)]
        fresh = self._not_yet_written()
        self._settle_clashes(fresh)
        self._accept_mismatches(fresh)
        self._write_manifests(fresh)
        if remove_sites:
            self._remove_sites(rewrites.going)

    def keep_the_source(self) -> None:
        """Drop the drafts of the plugin's own files."""
        for module in self.modules.values():
            self.changes.drafts.pop(module.path, None)

    def _not_followed(self, sites: list[Site], rewriting: Collection[object]) -> Iterator[UnconvertedSite]:
        """What `check` cannot follow either, and what a run has seen go through vLLM's own functions."""
        known = {(site.module.path, line) for site in sites for line in _lines_of(site)}
        for one in self._hidden:
            line = next((block.line for block in one.file.blocks_at(one.line)[-1:]), 0)
            if (one.file.path, one.line) not in known and (
                one.kind != REWRITE or (one.file.path, line) not in rewriting
            ):
                advice = "the run has seen no change from it" if self.seen else "use --probe"
                yield UnconvertedSite(one.file.path, one.line, f"it may be {one.kind}: {one.detail}; {advice}")
        for change in self.seen.trace.run.changes if self.seen else ():
            if change.through and change.stack[0] not in known:
                reason = f"it goes through vLLM's own `{change.through}`, which works as it is"
                yield UnconvertedSite(*change.stack[0], reason)

    def _as_a_wrap(self, site: Site) -> Site:
        """At the top level, a function that calls the original has to move, to be handed that instead."""
        original = None if site.context.unit.function else wrapped_original(site, self.lookup)
        if original is None or site.value is None:
            return site
        moved = as_local(site, {ast.unparse(site.value), original} & own_names(site.module))
        lifted = lifted_for([moved], self.definitions, self.lookup)
        try:
            SiteReader(self.lookup, lifted, self._name_of, lambda stem, _: stem).supply(moved, Target("vllm", ()))
        except Unconvertible:
            return site
        return moved

    def _is_replacement_in_set(self, site: Site) -> bool:
        """Whether it is in a module that an earlier run generated, which only the runtime imports."""
        return self.destination.folder in site.module.path.parents and (
            f".{site.module.path.stem}" in self._replacement_modules and not self.order.surely_can_run(site)
        )

    def _what_stays(self) -> tuple[list[Site], Reasons]:
        """The sites, and the statements that cannot be converted. Each is converted whole or not at all."""
        sites, left, moved = self._sites, dict(self.taken_back), dict[Module, str]()
        while True:
            needs = self._try_out(sites, left, moved)
            hidden = [] if self.seen else self._hidden  # A run has shown what they do.
            leave_dependent_sites(sites, left, self.order, self._lifted, self._place_of, hidden)
            # What only may patch has not done so, if a run has seen nothing of it.
            staying = [site for site in sites if site.statement in left and not (self.seen and site.may_patch)]
            early = dict(self._run_early(needs, staying, left))
            if not early:
                return sites, left
            fresh = {site.module: why for site, why in early.items() if site.module not in moved}
            left |= {site.statement: why for site, why in early.items() if site.module in moved}
            moved |= fresh
            is_moving = {site for site in sites if site.module in fresh and site.statement not in left}
            is_moving -= {site for site in sites if site.context.unit.function or (site.seen and site in self._lifted)}
            sites = [as_local(site, own_names(site.module)) if site in is_moving else site for site in sites]

    def _try_out(self, sites: list[Site], left: Reasons, moved: Mapping[Module, str] = {}) -> dict[Site, list[str]]:
        """What the runtime would import for each site that can be drafted. The others are added to `left`."""
        texts: dict[str, str] = {}

        def pretend(_: str, text: str) -> str:
            texts[name := f".trial{len(texts)}"] = text
            return name

        seen = self.seen.lifted if self.seen else {}
        self._lifted = lifted_for([site for site in sites if site not in seen], self.definitions, self.lookup) | seen
        drafter, needs = Drafter(self.lookup, self.order, self._lifted, self._name_of, pretend), {}
        for site in sites:
            try:
                converted = drafter.draft(site)
                needs[site] = list(self._loaded_for(converted, texts))
                if caller := self._imports.caller_among(needs[site], converted.target):
                    raise Unconvertible(
                        f"`{caller}` calls the target as it is imported, and the replacement's module imports that, "
                        "which would be an import cycle: give the replacement a module of its own"
                    )
                self._refuse_earlier_importers(site, converted.target)
            except Unconvertible as reason:
                left.setdefault(site.statement, "; ".join(filter(None, [moved.get(site.module), str(reason)])))
        return needs

    def _refuse_earlier_importers(self, site: Site, target: Target) -> None:
        """A module that has imported the name by then keeps the original. With a run, that is verified instead."""
        importers = set() if self.seen else self._other_importers(target)
        if importer := self._imports.first_loaded(importers, ["vllm", *self.order.imported_before(site)]):
            raise Unconvertible(
                f"`{importer}` has imported the original by then, and a patch would reach it: assign it there too"
            )

    def _other_importers(self, target: Target) -> set[str]:
        """Those in which the plugin does not set the name itself."""
        assigned = {site.owner for site in self._sites if target.path and site.name == target.name}
        return set(self._imports.importers_of(target)) - assigned if target.package == "vllm" else set()

    def _run_early(
        self, needs: dict[Site, list[str]], staying: list[Site], left: Reasons
    ) -> Iterator[tuple[Site, str]]:
        """The sites whose replacement cannot be imported without running one that stays, ahead of its turn."""
        places = {
            site.context.unit[:2]: _where(site) for site in staying if not site.is_flag and not site.context.is_dead
        }
        for one in () if self.seen else self._hidden:
            module = next(module for module in self.modules.values() if module.file is one.file)
            if one.file.run_by(one.line, 1 << 30) == ():
                places.setdefault((module, None), f"{short_path(one.file.path)}:{one.line}")
        # What any import of the package runs has no turn among the plugin's own steps.
        tops = [module for module in self.modules.values() if module.name in self.lookup.own_packages]
        with_the_package = self.order.run_by(tops)
        for site, names in needs.items() if places else ():
            modules = [module for name in names for module in self.lookup.run_by_import(name)]
            units = self.order.run_by(modules) if site.statement not in left else set()
            if early := [place for unit, place in places.items() if unit in units - with_the_package]:
                yield site, f"importing its replacement would run {early[0]}, which is left, ahead of its turn"
            elif early := [place for unit, place in places.items() if unit in units]:
                remark = f"{early[0]} is left, and runs whenever its package is imported, which a patch now does too"
                self.remarks += [remark] * (remark not in self.remarks)

    def _loaded_for(self, converted: ConvertedSite, generated: dict[str, str]) -> Iterator[str]:
        """The names that the runtime would import for a patch."""
        for reference in filter(None, [converted.supply.replacement, converted.guards.when]):
            name = reference.partition(":")[0]
            if name in generated:
                yield from (origin.full_name for origin in imports_that_run(syntax.parse(generated[name]), ""))
            else:
                yield converted.sites[0].module.name if name.startswith(".") else name

    def _place_of(self, site: Site) -> Hashable:
        """The same for all the ways to write one target."""
        if site.name and (symbol := self.lookup.symbol(f"{site.owner}.{site.name}")):
            owner = self.lookup.symbol(site.owner)
            if owner and owner.kind == "module" and symbol.kind in ("function", "class"):
                return symbol.module, symbol.path[-1], None
        key = (site.context.text(site.key) or ast.unparse(site.key)) if site.key else None
        return str(self.lookup.symbol(site.owner) or site.owner), site.name, key

    def _not_yet_written(self) -> list[ConvertedSite]:
        """The patches that no earlier run has written for this vLLM."""
        written: dict[Target, list[Patch]] = defaultdict(list)
        for patch in self.destination.project.patches:
            written[patch.target].append(patch)
        return [
            one for one in self.converted if not any(self._is_entry_of(one, patch) for patch in written[one.target])
        ]

    def _is_entry_of(self, converted: ConvertedSite, patch: Patch) -> bool:
        version = self.release.version if converted.based_on else None
        if version is not None and not patch.admits(version):
            return False
        supply = converted.supply
        edits = [[edit.meaning for edit in some] for some in (patch.edits, supply.edits)]
        return (str(patch.replacement), patch.value, edits[0]) == (str(supply.replacement), supply.value, edits[1])

    def _merge_copies(self) -> None:
        """One function assigned into several modules is one patch, on the place that defines it."""
        first_of: dict[Target, ConvertedSite] = {}
        kept = []
        for converted in self.converted:
            place = self._defining_place(converted.target)
            first = first_of.get(place)
            is_repeat = first and (first.supply, first.guards) == (converted.supply, converted.guards)
            if first and is_repeat and not converted.action.decorates and place in (first.target, converted.target):
                if first.target != place:
                    first.target, first.scope = place, converted.scope
                first.sites += converted.sites
            else:
                first_of[place] = converted
                kept.append(converted)
        self.converted = kept

    def _keep_reach(self) -> None:
        for one in self.converted:
            one.scope = "module" if one.target in self.narrowed else one.scope
            for importer in sorted(self._other_importers(one.target))[:1] if not self.seen else ():
                one.remarks.append(f"`{importer}` gets it too, as it did unless it was loaded first: --probe tells")

    def _defining_place(self, target: Target) -> Target:
        """Where a module's function or class is defined. Any other target is its own place."""
        symbol = self.release.target(target).symbol
        if symbol and symbol.kind in ("function", "class") and len(target.path) == 1 and target.key is None:
            return Target(symbol.module, symbol.path)
        return target

    def _settle_clashes(self, fresh: list[ConvertedSite]) -> None:
        """Make the last patch on each target win, as the last assignment did in the plugin."""
        claims: dict[Hashable, list[ConvertedSite]] = defaultdict(list)
        for converted, patch in zip(fresh, self._as_patches(fresh), strict=True):
            claimed = claims[target_key(patch, self.release)]
            rivals = self.destination.rivals(patch)
            if not converted.action.decorates and not converted.supply.edits:
                earlier = [other for other in claimed if not _take_turns(other, converted)]
                self._put_on_top(converted, earlier, rivals)
            claimed.append(converted)

    def _put_on_top(self, converted: ConvertedSite, earlier: list[ConvertedSite], rivals: list[Patch]) -> None:
        """Order a patch after this run's `earlier` ones on its target, and after the `rivals` from before the run."""
        if earlier and (converted.sites[0].builds_on_original or rivals):
            converted.action, converted.may_be_new = REPLACE, False
            converted.guards.ignore.append("conflict")
            converted.remarks.append("it goes on top of an earlier patch on its target (ignore: conflict)")
        elif earlier:
            converted.overrides = str(earlier[-1].target)
        elif rivals:
            converted.overrides = self.destination.reference_to(rivals[-1])
            converted.remarks.append(f"it overrides `{rivals[-1].full_id}`")

    def _accept_mismatches(self, fresh: list[ConvertedSite]) -> None:
        """The plugin works with them as they are, so the runtime must not refuse them."""
        patches, project = self._as_patches(fresh), self.destination.project
        project = replace(project, patches=patches, all_patches=[*project.all_patches, *patches])
        patched = as_patched(self.release, project)
        for converted, patch in zip(fresh, patches, strict=True):
            if patch.shapes_module or not self.destination.is_for_this_vllm(patch):
                continue
            # A whole check would also follow each replacement's imports, which takes far longer.
            answer = patched.target(patch.target, patch)
            existing = answer if answer.state == "present" and not patch.action.creates_target else Answer("missing")
            of_fit = list(mismatches(patch, existing, patched))
            if undecided := next((finding for finding in of_fit if finding.code == "unresolved"), None):
                converted.guards.ignore += _REFUSALS_OF_A_SHAPE
                converted.remarks.append(f"{undecided.message}, so the runtime is told to accept it as the plugin did")
            for finding in dict.fromkeys([*of_fit, *effects.effect_findings(patch, answer.symbol, patched)]):
                if finding.code in MISMATCH_CODES:
                    converted.guards.ignore.append(finding.code)
                    converted.mismatches.append(f"{finding.message} (ignore: {finding.code})")
                    converted.remarks.append(converted.mismatches[-1])

    def _write_manifests(self, fresh: list[ConvertedSite]) -> None:
        """One for each run of sites in a module, numbered so that they apply in the plugin's order."""
        folder = self.destination.folder
        runs = groupby(fresh, lambda converted: converted.sites[0].module)
        for position, (module, run) in enumerate(runs):
            name = f"{self.destination.next_number + 10 * position:04}_{snake_case(module.file.stem)}.yaml"
            heading = f"# Converted from {module.path.relative_to(module.root.parent).as_posix()!r}.\n"
            self.changes.put(folder / name, heading + new_manifest([entry for one in run for entry in one.entries()]))

    def _remove_sites(self, rewriting: list[tuple[Module, ast.stmt]]) -> None:
        cleanup = PluginCleanup(self.definitions, self.lookup, self.order, self._drafted_project())
        sites = [site for converted in self.converted for site in converted.sites if not converted.supply.edits]
        for site in sites:
            cleanup.remove(site.module, [site.part or site.statement])
        for module, base in self.seen.idle_bases(sites) if self.seen else ():
            cleanup.remove(module, [base])
        for lifted in {self._lifted[site] for site in sites if site in self._lifted}:
            cleanup.remove(lifted.sites[-1].module, moving(lifted))
        for module, statement in rewriting:
            cleanup.remove(module, [statement])
        for module, text in cleanup.texts():
            self.changes.put(module.path, text)

    def _drafted_project(self) -> Project:
        """The project with the manifests and modules that this run writes."""
        drafts = self.changes.drafts
        generated = [PythonFile(path, path.stem, "__init__.py", drafts[path]) for path in drafts if is_python(path)]
        manifests = [path for path in drafts if not is_python(path)]
        project = replace(self.project, other_yaml=(*self.project.other_yaml, *manifests))
        return project.with_drafts(drafts).with_files(generated, project.checked)

    def _as_patches(self, converted: list[ConvertedSite]) -> list[Patch]:
        """The entries as the manifest reader gives them.

        A few are read at a time, since a manifest's size is limited.
        """
        patches = []
        for start in range(0, len(converted), _MOST_AT_ONCE):
            entries = [{**one.entry(), "overrides": None} for one in converted[start : start + _MOST_AT_ONCE]]
            path = self.destination.folder / f"converted{start}.yaml"
            patches += read_manifest(new_manifest(entries), path, self.destination.patch_set)
        return patches

    def _name_of(self, module: Module) -> str:
        """The module's name in a manifest. A loose file under the output folder needs no packaging."""
        if module.root == module.path and self.destination.folder in module.path.parents:
            return "." + ".".join(module.path.relative_to(self.destination.folder).with_suffix("").parts)
        parts = module.path.relative_to(module.root.parent).with_suffix("").parts
        if ".".join(parts).removesuffix(".__init__") != module.name:
            raise Unconvertible(f"{short_path(module.path)} has no name that Python could import")
        return module.name

    def _generate(self, stem: str, text: str) -> str:
        if (stem, text) not in self._generated:
            self._generated[stem, text] = "." + self.changes.create(self.destination.folder, stem, text).stem
        return self._generated[stem, text]


def _where(site: Site) -> str:
    return f"{short_path(site.module.path)}:{site.statement.lineno}"


def _lines_of(site: Site) -> range:
    """Those of its statement, or of a definition's heading."""
    node = site.statement
    return range(
        syntax.first_line(node), (node.lineno if isinstance(node, syntax.Defining) else node.end_lineno or 0) + 1
    )


def _take_turns(first: ConvertedSite, second: ConvertedSite) -> bool:
    """Whether only one of them applies, as with the two branches of a test of the version or of a variable."""
    differ = any(second.guards.env.get(name, value) is (not value) for name, value in first.guards.env.items())
    return differ or bool(first.based_on) != bool(second.based_on)
