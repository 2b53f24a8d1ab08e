"""`import`: a plugin's sites as manifest entries, in the order in which it applied them."""

import ast
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.names.symbols import Answer
from mlu_patcher.analysis.patching import as_patched
from mlu_patcher.analysis.project import Project
from mlu_patcher.check.patches import effects
from mlu_patcher.check.patches.replacements import mismatches
from mlu_patcher.check.patches.targets import target_key
from mlu_patcher.convert.backport import Backport
from mlu_patcher.convert.diffs import FileChanges
from mlu_patcher.convert.placement import Destination
from mlu_patcher.convert.plugins.entries import ConvertedSite, Drafter
from mlu_patcher.convert.plugins.lifting import moving
from mlu_patcher.convert.plugins.lookup import Definitions, Lookup
from mlu_patcher.convert.plugins.order import Order, starts_of
from mlu_patcher.convert.plugins.plugin import Module, UnconvertedSite, Unconvertible, read_plugin
from mlu_patcher.convert.plugins.removal import PluginCleanup
from mlu_patcher.convert.plugins.rewrites import Rewrites
from mlu_patcher.convert.plugins.scanner import Scanner
from mlu_patcher.convert.plugins.selection import SiteSelection
from mlu_patcher.convert.plugins.sites import Site
from mlu_patcher.manifest.codes import MISMATCH_CODES
from mlu_patcher.manifest.errors import short_path
from mlu_patcher.manifest.names import Target
from mlu_patcher.manifest.patch import REPLACE, Patch
from mlu_patcher.manifest.reader import read_manifest
from mlu_patcher.pycode.editor import snake_case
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
        self.definitions = Definitions(self.project, self.lookup)
        self.order = Order(Scanner(self.definitions, self.lookup), starts_of(sources, self.definitions, calls))
        self._replacement_modules = {str(patch.replacement).partition(":")[0] for patch in destination.project.patches}
        sites = [site for site in self.order.sites if not self._is_replacement_in_set(site)]
        self.selection = SiteSelection(sites, self.order, self._name_of)
        self.narrowed: set[Target] = set()  # Those that a run has shown to need `scope: module`.
        self.converted: list[ConvertedSite] = []
        self.left: list[UnconvertedSite] = []
        self.remarks: list[str] = []
        self._generated: dict[tuple[str, str], str] = {}

    def run(self, *, remove_sites: bool) -> None:
        """It starts afresh each time."""
        self.changes.drafts.clear()
        self._generated.clear()
        selection = self.selection
        sites, left = selection.decide()
        drafter = Drafter(self.lookup, self.order, selection.lifted, self._name_of, self._generate)
        self.converted = [drafter.draft(site) for site in sites]
        self._merge_copies()
        for one in self.converted:
            one.scope = "module" if one.target in self.narrowed else one.scope
            one.remarks += selection.remarks_on(one)
        rewrites = Rewrites(self.order, selection.seen)
        backport = Backport(FileChanges(), self.destination, Changes(), is_one_change=False)
        self.converted += rewrites.convert(backport, drafter, selection.taken_back)
        self.left = [*left, *self._unread, *rewrites.left, *selection.not_followed(rewrites.units)]
        self.remarks = [*self.order.remarks, *selection.remarks]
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

    def _is_replacement_in_set(self, site: Site) -> bool:
        """Whether it is in a module that an earlier run generated, which only the runtime imports."""
        return self.destination.folder in site.module.path.parents and (
            f".{site.module.path.stem}" in self._replacement_modules and not self.order.surely_can_run(site)
        )

    def _not_yet_written(self) -> list[ConvertedSite]:
        """The patches that no earlier run has written for this vLLM."""
        written: dict[Target, list[Patch]] = defaultdict(list)
        for patch in self.destination.project.patches:
            written[patch.target].append(patch)
        drafts = zip(self.converted, self._as_patches(self.converted), strict=True)
        return [one for one, draft in drafts if not any(self._repeats(draft, patch) for patch in written[one.target])]

    def _repeats(self, draft: Patch, patch: Patch) -> bool:
        version = self.release.version if draft.based_on else None
        return (version is None or patch.admits(version)) and _effect_of(draft) == _effect_of(patch)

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
        seen, moved = self.selection.seen, self.selection.lifted
        for site in sites:
            cleanup.remove(site.module, [site.part or site.statement])
        for module, base in seen.idle_bases(sites) if seen else ():
            cleanup.remove(module, [base])
        for lifted in {moved[site] for site in sites if site in moved}:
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


def _effect_of(patch: Patch) -> object:
    """What it puts there, and under which conditions other than the version."""
    conditions = {one for guards in patch.guards for one in (*guards.requires, *guards.env, guards.when) if one}
    return str(patch.replacement), patch.value, [edit.meaning for edit in patch.edits], conditions


def _take_turns(first: ConvertedSite, second: ConvertedSite) -> bool:
    """Whether only one of them applies, as with the two branches of a test of the version or of a variable."""
    differ = any(second.guards.env.get(name, value) is (not value) for name, value in first.guards.env.items())
    return differ or bool(first.based_on) != bool(second.based_on)
