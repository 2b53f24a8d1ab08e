"""Which sites are converted, and why each of the others stays."""

import ast
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence

from mlu_patcher.analysis.hidden_patches import HOOK, REWRITE, HiddenPatch, hidden_patches
from mlu_patcher.analysis.import_effects import aliases_of
from mlu_patcher.analysis.project_on_release import ProjectOnRelease
from mlu_patcher.convert.plugins.dependencies import Reasons, leave_dependent_sites, with_flags_and_undoing_marked
from mlu_patcher.convert.plugins.entries import ConvertedSite, Drafter, SiteReader
from mlu_patcher.convert.plugins.lifting import Lifted, as_local, lifted_for, own_names, wrapped_original
from mlu_patcher.convert.plugins.order import Order, Way
from mlu_patcher.convert.plugins.plugin import Condition, Context, Module, UnconvertedSite, Unconvertible, Unit
from mlu_patcher.convert.plugins.reach import ImportGraph
from mlu_patcher.convert.plugins.seen.sites import SeenSites
from mlu_patcher.convert.plugins.seen.trace import RunTrace
from mlu_patcher.convert.plugins.sites import USE_PROBE, Site
from mlu_patcher.convert.probing.probe import FileLine
from mlu_patcher.manifest.errors import short_path
from mlu_patcher.manifest.names import Target
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.imports import imports_that_run

_TOO_EARLY = "{} uses `{}`, which a patch may ask before {} has run"


class SiteSelection:
    def __init__(self, sites: Sequence[Site], order: Order, name_of: Callable[[Module], str]) -> None:
        self._order, self._name_of = order, name_of
        self._lookup, self._definitions = order.scanner.lookup, order.scanner.definitions
        self._imports = ImportGraph(self._lookup)
        per_statement = Counter(site.statement for site in sites)
        marked = with_flags_and_undoing_marked(sites, self._lookup)
        self._sites = [self._as_a_wrap(site) if per_statement[site.statement] == 1 else site for site in marked]
        self._modules = {module.file: module for module in self._lookup.modules.values() if not module.is_test}
        view = ProjectOnRelease(self._definitions.project, self._lookup.release, None)
        self._hidden = hidden_patches(view, self._modules)
        self._drop_hidden_at({line for site in sites for line in site.lines})
        self.seen: SeenSites | None = None
        self._seen_patching: set[str] = set()  # Calls that look like set-up until a run shows what they do.
        self.taken_back: Reasons = {}  # By a run of their conversion.
        self.lifted: dict[Site, Lifted] = {}
        self.remarks: list[str] = []

    def _as_a_wrap(self, site: Site) -> Site:
        """At the top level, a function that calls the original has to move, to be handed that instead."""
        original = None if site.context.unit.function else wrapped_original(site, self._lookup)
        if original is None or site.value is None:
            return site
        moved = as_local(site, {ast.unparse(site.value), original} & own_names(site.module))
        lifted = lifted_for([moved], self._definitions, self._lookup)
        try:
            SiteReader(self._lookup, lifted, self._name_of, lambda stem, _: stem).supply(moved, Target("vllm", ()))
        except Unconvertible:
            return site
        return moved

    def _drop_hidden_at(self, lines: Collection[object]) -> None:
        self._hidden = [one for one in self._hidden if (one.file.path, one.line) not in lines]

    def see(self, trace: RunTrace) -> SeenSites:
        """What a run has seen takes the place of the sites that source cannot convert, in the order of that run."""
        seen = self.seen = SeenSites(trace, self._order)
        failing: Reasons = {}
        self._try_out(self._sites, failing, {})
        by_source = {site.statement for site in self._sites if site.statement not in failing or site.is_flag}
        ranked, position = seen.sites(but_for=by_source), 0
        for site in self._sites:
            position = seen.positions.get(site.statement, position)  # One that has not run keeps its neighbour.
            is_replaced = site.statement in seen.positions or seen.has_put_in(site.statement)
            ranked += [(position, site)] if site.statement in by_source or not is_replaced else []
        self._sites = [site for _, site in sorted(ranked, key=lambda pair: pair[0])]
        shown = {line for change in trace.run.changes for line in change.stack}
        patching = (line for change in trace.run.changes if not change.through for line in change.stack)
        self._seen_patching = {f"{short_path(file)}:{line}" for file, line in patching}
        files = {file for file, _ in shown}
        self._hidden = [one for one in self._hidden if one.kind != HOOK or one.file.path not in files]
        classes = {(one.module.path, one.node.lineno) for one in trace.executed if seen.has_put_in(one.node)}
        self._drop_hidden_at({*shown, *classes, *(line for site in self._sites for line in site.lines)})
        return seen

    def decide(self) -> tuple[list[Site], list[UnconvertedSite]]:
        """Each statement is converted whole or not at all."""
        sites, left, moved = self._sites, dict(self.taken_back), dict[Module, str]()
        while True:
            needs = self._try_out(sites, left, moved)
            leave_dependent_sites(sites, left, self._order, self.lifted, self._place_of, self._hidden_and_not_run())
            if not (early := dict(self._run_early(needs, [site for site in sites if site.statement in left]))):
                break
            # The replacements move out of their module. If that is not enough, their sites stay.
            left |= {site.statement: why for site, why in early.items() if site.module in moved}
            fresh = {site.module: why for site, why in early.items() if site.module not in moved}
            sites = [self._moved_out(site) if site.module in fresh else site for site in sites]
            moved |= fresh
        staying = {site.statement: site.module for site in sites if site.statement in left}
        advice = ", and neither does the run" if self.seen else USE_PROBE
        return [site for site in sites if site.statement not in left], [
            UnconvertedSite(module.path, node.lineno, left[node].replace(USE_PROBE, advice))
            for node, module in staying.items()
        ]

    def _has_run(self, line: FileLine) -> bool:
        """Then the run has shown what it does. Of any other line, only the source tells."""
        return bool(self.seen and any(one in self.seen.trace.executed for one in self.seen.trace.all_at(line)[-1:]))

    def _hidden_and_not_run(self) -> list[HiddenPatch]:
        return [one for one in self._hidden if not self._has_run((one.file.path, one.line))]

    def _moved_out(self, site: Site) -> Site:
        has_moved = site.context.unit.function or (self.seen and site in self.seen.lifted)
        return site if has_moved else as_local(site, own_names(site.module))

    def not_followed(self, rewriting: Collection[object]) -> Iterator[UnconvertedSite]:
        """What `check` cannot follow either, and what a run has seen go through vLLM's own functions."""
        advice = "the run has seen no change from it" if self.seen else "use --probe"
        for one in self._hidden:
            function = next((block.line for block in one.file.blocks_at(one.line)[-1:]), 0)
            if one.kind != REWRITE or (one.file.path, function) not in rewriting:
                yield UnconvertedSite(one.file.path, one.line, f"it may be {one.kind}: {one.detail}; {advice}")
        known = {line for site in self._sites for line in site.lines}
        registering = (
            {one.stack[0]: one.through for one in self.seen.trace.run.changes if one.through} if self.seen else {}
        )
        for line in (line for line in registering if line not in known):
            yield UnconvertedSite(*line, f"it goes through vLLM's own `{registering[line]}`, which works as it is")

    def remarks_on(self, converted: ConvertedSite) -> list[str]:
        importers = sorted(self._other_importers(converted.sites[0], converted.target))
        return [f"`{one}` gets it too, as it did unless it was loaded first: --probe tells" for one in importers[:1]]

    def _try_out(self, sites: list[Site], left: Reasons, moved: Mapping[Module, str]) -> dict[Site, list[str]]:
        """What the runtime would import for each site that can be drafted. The others are added to `left`."""
        texts: dict[str, str] = {}

        def pretend(_: str, text: str) -> str:
            texts[name := f".trial{len(texts)}"] = text
            return name

        seen = self.seen.lifted if self.seen else {}
        trying = [site for site in sites if site not in seen and site.statement not in left]
        self.lifted = lifted_for(trying, self._definitions, self._lookup) | seen
        drafter, needs = Drafter(self._lookup, self._order, self.lifted, self._name_of, pretend), {}
        for site in (site for site in sites if site.statement not in left):
            try:
                converted = drafter.draft(site)
                needs[site] = list(self._loaded_for(converted, texts))
                self._refuse_by_imports(site, converted.target, needs[site])
                self._refuse_after_set_up(site, drafter.values_of(site), converted.guards.asked)
            except Unconvertible as reason:
                left[site.statement] = "; ".join(filter(None, [moved.get(site.module), str(reason)]))
        return needs

    def _refuse_by_imports(self, site: Site, target: Target, needs: list[str]) -> None:
        if self.seen and target.package != "vllm":
            raise Unconvertible(f"it patches `{target.package}`, and a run compares only vLLM")
        if caller := self._imports.caller_among(needs, target):
            raise Unconvertible(
                f"`{caller}` calls the target as it is imported, and the replacement's module imports that, "
                "which would be an import cycle: give the replacement a module of its own"
            )
        loaded = ["vllm", *self._order.imported_before(site)]
        if importer := self._imports.first_loaded(self._other_importers(site, target), loaded):
            raise Unconvertible(
                f"`{importer}` has imported the original by then, and a patch would reach it: assign it there too"
            )

    def _refuse_after_set_up(self, site: Site, values: Iterable[ast.expr], conditions: Iterable[Condition]) -> None:
        """A patch may be loaded before any of the plugin's code has run."""
        state, before = self._order.scanner.state, self._set_up_before(site.statement)
        for value in values if before else ():
            if asked := state.asked_by(value, site.context):
                raise Unconvertible(_TOO_EARLY.format("its value", asked, list(before)[-1]))
        for condition in conditions:
            earlier = [place for place, way in before.items() if condition not in way]
            context = Context(Unit(condition.module), aliases_of(condition.local_imports))
            if earlier and (asked := condition.imports or state.asked_by(condition.parse(), context)):
                raise Unconvertible(_TOO_EARLY.format("its condition", asked, earlier[-1]))

    def _set_up_before(self, code: ast.stmt | Unit) -> dict[str, Way]:
        found = self._order.set_up_before.get(code, {})
        return {place: way for place, way in found.items() if place not in self._seen_patching}

    def _needing_set_up(self) -> dict[Module, str]:
        """The modules whose top level may rely on what was set up before their import, each with the reason."""
        scanner, reasons = self._order.scanner, dict[Module, str]()
        for unit in map(Unit, self._modules.values()):
            before = list(self._set_up_before(unit))
            for node in syntax.statements_in(unit.module.tree) if before else ():
                code = node.test if isinstance(node, ast.If) else getattr(node, "value", None)
                if code is None or isinstance(node, ast.Expr):
                    continue
                if asked := scanner.state.asked_by(code, scanner.context_at(node, unit), with_attributes=False):
                    what = f"it needs {unit.module.where(node)}, and that"
                    reasons.setdefault(unit.module, _TOO_EARLY.format(what, asked, before[-1]))
        return reasons

    def _other_importers(self, site: Site, target: Target) -> set[str]:
        """Those in which the plugin does not set the name itself. If the site has run, they are verified instead."""
        if (
            (self.seen and (site.seen or site.statement in self.seen.positions))
            or target.package != "vllm"
            or target.is_module
        ):
            return set()
        return self._imports.importers_of(target) - {one.owner for one in self._sites if one.name == target.name}

    def _run_early(self, needs: dict[Site, list[str]], staying: list[Site]) -> Iterator[tuple[Site, str]]:
        """The sites whose replacement cannot be imported without running code ahead of its turn."""
        # What only may patch has not done so, if a run has seen nothing of it.
        idle = {one for one in staying if one.may_patch and self._has_run(one.lines[0])}
        acting = (one for one in staying if not (one.is_flag or one.context.is_dead or one in idle))
        places = {site.context.unit[:2]: site.where for site in acting}
        for one in self._hidden_and_not_run():
            if all(block.kind == "class" or one.line < block.body[0] for block in one.file.blocks_at(one.line)):
                places.setdefault((self._modules[one.file], None), f"{short_path(one.file.path)}:{one.line}")
        # What any import of the package runs has no turn among the plugin's own steps.
        with_the_package = self._order.run_by(one for one in self._modules.values() if "." not in one.name)
        needing = {one: why for one, why in self._needing_set_up().items() if (one, None) not in with_the_package}
        self.remarks = []
        for site in (site for site in needs if (places or needing) and site not in staying):
            units = self._order.run_by(module for name in needs[site] for module in self._lookup.run_by_import(name))
            if early := [place for unit, place in places.items() if unit in units and unit not in with_the_package]:
                yield site, f"importing its replacement would run {early[0]}, which is left, ahead of its turn"
            elif reasons := [why for module, why in needing.items() if (module, None) in units]:
                yield site, reasons[0]
            elif early := [place for unit, place in places.items() if unit in units]:
                self.remarks = [f"{early[0]} is left, and runs whenever its package is imported, as a patch now does"]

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
        if site.name and (symbol := self._lookup.symbol(f"{site.owner}.{site.name}")):
            owner = self._lookup.symbol(site.owner)
            if owner and owner.kind == "module" and symbol.kind in ("function", "class"):
                return symbol.module, symbol.path[-1], None
        key = (site.context.text(site.key) or ast.unparse(site.key)) if site.key else None
        return str(self._lookup.symbol(site.owner) or site.owner), site.name, key
