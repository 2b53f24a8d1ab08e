"""Where a plugin begins to run, the order in which its patches run from there, and the conditions of each."""

import ast
import re
import sys
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from mlu_patcher.analysis.entry_points import GROUPS, declared_entry_points
from mlu_patcher.analysis.import_effects import called_name
from mlu_patcher.convert.plugins.lookup import Defined, Definitions
from mlu_patcher.convert.plugins.plugin import Condition, Context, Failure, Module, Unconvertible, Unit
from mlu_patcher.convert.plugins.scanner import Offers, Runs, Scanner, SetsUp
from mlu_patcher.convert.plugins.sites import USE_PROBE, Saved, Site
from mlu_patcher.manifest.errors import short_path
from mlu_patcher.pycode import syntax

# What vLLM calls in every run, by the ending of the name of its base class.
_ALWAYS_CALLED = {
    "Platform": ("pre_register_and_update", "check_and_update_config", "import_kernels"),
    "WorkerBase": ("__init__", "init_device", "load_model"),
    "Worker": ("__init__", "init_device", "load_model"),
}
Way = tuple[Condition, ...]  # All of these conditions.
Ways = list[Way]  # Any one of these.
_MOST_WAYS = 16
_START_UP = ("sitecustomize", "usercustomize")
_IMPORTERS = ("import_module", "__import__")
NOT_IMPORTED = "nothing that the plugin is known to run imports this file: if something does, name it as a SOURCE too"
_ON_DEMAND = "this file is imported only on demand: to have its patches always on, name it as a SOURCE too"


class Start(NamedTuple):
    unit: Unit
    remark: str = ""  # For the user, if a patch depends on this start.
    needs_platform: bool = False  # It runs only if vLLM uses the plugin's platform.
    is_caught: bool = False  # vLLM, or Python as it starts, goes on after its error.


def starts_of(sources: Sequence[Path], definitions: Definitions, calls: Sequence[str] | None) -> list[Start]:
    """With the `calls` of a run, nothing is assumed to run that the run has not started."""
    modules = definitions.modules
    named = {source.resolve() for source in sources}
    starts = [Start(Unit(one), is_caught=one.name in _START_UP) for one in modules.values() if _is_named(one, named)]
    roots = dict.fromkeys(module.root for module in modules.values())
    platforms, general = (declared_entry_points(roots, group) for group in GROUPS)
    declared = [*platforms, *general, *(calls or ())]
    for reference in (one for one in declared if one.partition(":")[0] in modules):
        module_name, _, name = reference.partition(":")
        starts.append(Start(Unit(modules[module_name]), is_caught=reference in (*platforms, *general)))
        if (found := definitions.in_module(modules[module_name], name)) and isinstance(found.node, ast.FunctionDef):
            starts.append(Start(Unit(found.module, found.node), is_caught=reference in platforms))
    if calls is not None:
        return starts
    return [*starts, *(() if declared else _assumed_entry_points(modules)), *_loaded_classes(definitions)]


def _is_named(module: Module, named: set[Path]) -> bool:
    if module.path.name == "__init__.py":
        return module.path in named or module.path.parent in (module.root, *named)
    return module.path in named or module.name in _START_UP


def _assumed_entry_points(modules: Mapping[str, Module]) -> Iterator[Start]:
    """The functions named by vLLM's convention, for an installed copy that comes without its project's files."""
    for module in modules.values():
        if module.path != module.root / "__init__.py":
            continue
        for name, node in module.definitions.items():
            is_conventional = name == "register" or name.startswith("register_")
            if not is_conventional or not isinstance(node, ast.FunctionDef) or node.args.args:
                continue
            if not _is_called_in(module, name):
                remark = f"no entry point is declared, so vLLM is assumed to call `{module.name}:{name}`"
                yield Start(Unit(module, node), remark)


def _is_called_in(module: Module, name: str) -> bool:
    """Whether the rest of the module uses the function. Inside it, the name may be that of an import."""
    others = [node for node in module.tree.body if node is not module.definitions[name]]
    return any(isinstance(node, ast.Name) and node.id == name for other in others for node in ast.walk(other))


def _loaded_classes(definitions: Definitions) -> Iterator[Start]:
    """The platform and the worker, which vLLM is given by name. Of several, source does not show which is used."""
    strings = (word.replace(":", ".") for word in definitions.mentions if "." in word)
    classes = list(dict.fromkeys(filter(None, map(definitions.named, strings))))
    for methods in dict.fromkeys(_ALWAYS_CALLED.values()):
        candidates = [found for found in classes if _always_called(found) == methods]
        if len(candidates) != 1:
            continue
        module, node = candidates[0]
        remark = f"some patches went in only when vLLM used `{node.name}`, and now go in with their targets"
        yield Start(Unit(module), remark, needs_platform=True)
        for method in node.body:
            if isinstance(method, ast.FunctionDef) and method.name in methods:
                yield Start(Unit(module, method), remark, needs_platform=True)


def _always_called(defined: Defined) -> tuple[str, ...]:
    for base in getattr(defined.node, "bases", ()):
        written = syntax.dotted(base) or ""
        origin = defined.module.origins.get(written.partition(".")[0])
        if origin and origin.package == "vllm":
            name = syntax.last_name(written if "." in written else origin.full_name)
            return _ALWAYS_CALLED.get(name, ())
    return ()


class Order:
    """Follows a plugin's imports and calls from its starts."""

    def __init__(self, scanner: Scanner, starts: Sequence[Start]) -> None:
        self.scanner, self._modules = scanner, scanner.definitions.modules
        self._ways: dict[Unit, Ways] = defaultdict(list)
        self._unknown_reasons: dict[Unit, str] = {}  # Why a unit may also run in a way that no guard can say.
        self._caught: dict[Unit, frozenset[Failure]] = defaultdict(frozenset)  # By code that imports or calls it.
        self._first_ways: dict[Unit, Way] = {}  # In the order in which the units first run.
        self._calls: Counter[Unit] = Counter()
        self._imports: dict[Module, set[str]] = {}
        self.sites: list[Site] = []
        self.saved_before: dict[ast.stmt, list[Saved]] = defaultdict(list)  # What a site goes on to replace.
        self.saved_after: dict[ast.stmt, list[Saved]] = defaultdict(list)  # What a site has put there.
        # What may have been set up before a site or a unit runs: where, and under which conditions.
        self.set_up_before: dict[ast.stmt | Unit, dict[str, Way]] = {}
        self._set_up: dict[str, Way] = {}
        self._last_sites: dict[str, Site] = {}
        self._saved: dict[str, list[Saved]] = defaultdict(list)
        self.remarks: list[str] = []
        self.starts = list(starts)
        self.caught_outside = {unit for start in starts if start.is_caught for unit in self.steps_to(start.unit)}
        self._begin(self.starts)
        if not self.sites and not any(start.unit.function and not start.remark for start in starts):
            outside = self._outside_starts()
            self.starts += outside
            self._begin(outside)
        self._mark_all_unknown()
        self._list_the_rest()

    def ways_to(self, site: Site) -> Ways:
        """The conditions under which the site's unit runs."""
        unit = site.context.unit
        if site.seen:
            return [()]
        if unit in self._unknown_reasons or not self._ways[unit]:
            raise Unconvertible(self._unknown_reasons.get(unit, NOT_IMPORTED))
        if unit.function and unit.function in unit.module.methods:
            raise Unconvertible(f"it is in the method `{unit.function.name}`, and the moment of that may matter")
        if reason := self._caught_before(site.context):
            raise Unconvertible(reason)
        needs = self._needs(site.context)
        if unit.function is None and Failure.IMPORT in self._caught[unit]:
            wanted = {package for name in unit.module.sure_imports for package in self._packages_for(name)}
            for package in sorted(wanted.difference(need.imports for need in needs)):
                raise Unconvertible(f"its module goes on to import `{package}`, and the plugin does without that")
        return [(*way, *needs) for way in self._ways[unit]]

    def ways_whenever(self, unit: Unit, known: frozenset[Unit] = frozenset()) -> Ways:
        """The conditions of all that leads to a unit. What nothing leads to is taken to be called from outside."""
        ways = []
        edges = self.edges_to(unit.module, unit.function) or self._all_edges.get(unit[:2], [])
        edges = [edge for edge in edges if edge.context.unit not in known]
        for edge in edges:
            if edge.context.obstacle:
                raise Unconvertible(_reason_at(edge, edge.context.obstacle))
            outer = self.ways_whenever(edge.context.unit, known | {unit})
            ways += [(*way, *edge.context.conditions) for way in outer]
        return [()] if () in ways or not edges else list(dict.fromkeys(ways))

    def conditions_of(self, site: Site) -> list[Condition]:
        """All that have a say in whether it runs."""
        return [*(condition for way in self._ways[site.context.unit] for condition in way), *site.context.conditions]

    def edges(self) -> Iterator[Runs]:
        """The imports and calls of all the code that is known to run."""
        for unit in self._first_ways:
            yield from self._edges(unit)

    def edges_to(self, module: Module, function: syntax.Function | None) -> list[Runs]:
        """All imports of a module, or all uses of a function, whether or not they are known to run."""
        return [edge for edge in self._all_edges.get((module, function), ()) if not edge.context.is_dead]

    @cached_property
    def _all_edges(self) -> dict[object, list[Runs]]:
        found = defaultdict(list)
        for module in self._modules.values():
            for function in [None, *module.functions]:
                for edge in self._edges(Unit(module, function), with_dead=True):
                    found[edge.unit[:2]].append(edge)
        return dict(found)

    def run_by(self, modules: Iterable[Module]) -> set[tuple[Module, syntax.Function | None]]:
        """The modules and functions that may run when these modules are imported."""
        queue = deque(dict.fromkeys(map(Unit, modules)))
        seen = set(queue)
        while queue:
            fresh = {edge.unit for edge in self._edges(queue.popleft()) if isinstance(edge.node, ast.stmt)} - seen
            seen |= fresh
            queue += fresh
        return {(unit.module, unit.function) for unit in seen}

    def imported_before(self, site: Site) -> Iterator[str]:
        """What the plugin may have imported by the time of a site."""
        yield from site.context.imported
        for unit in takewhile(lambda unit: unit != site.context.unit, self._first_ways):
            yield from unit.module.sure_imports if unit.function is None else ()

    def always_imported(self, avoiding: set[Module]) -> set[Module]:
        """The modules that run under no condition even if nothing imports these."""
        queue = deque(start.unit for start in self.starts)
        seen = set(queue)
        while queue:
            for edge in self._edges(queue.popleft()):
                is_sure = not edge.context.conditions and not edge.context.obstacle
                if is_sure and edge.unit not in seen and not self._leads_only_to(edge.unit, avoiding):
                    seen.add(edge.unit)
                    queue.append(edge.unit)
        return {unit.module for unit in seen}

    def _leads_only_to(self, unit: Unit, modules: set[Module]) -> bool:
        """Whether it is one of these modules, or a package with one of them in it, or imports one."""
        if unit.module in modules or any(edge.unit.module in modules for edge in self._edges(unit)):
            return True
        return unit.module.path.name == "__init__.py" and any(
            unit.module.path.parent in one.path.parents for one in modules
        )

    def surely_can_run(self, site: Site) -> bool:
        """Whether it is part of the plugin's start, unlike a site in a dead file or in some method."""
        unit = site.context.unit
        is_imported = unit.function is None and self._unknown_reasons.get(unit, NOT_IMPORTED) != NOT_IMPORTED
        return bool(site.seen) or (not site.context.is_dead and (bool(self._ways[unit]) or is_imported))

    def may_run(self, site: Site) -> bool:
        """Whether it can run, also in a function that the plugin's start may call in a way that source hides."""
        module, function = site.module, site.context.unit.function
        if self.surely_can_run(site):
            return True
        if function is None or site.context.is_dead or not self._ways[Unit(module)]:
            return False
        return bool(function.decorator_list or self.scanner.definitions.mentions[function.name])

    def has_fixed_place(self, site: Site) -> bool:
        """Whether it runs once, and at the same point of the order whenever it does."""
        unit = site.context.unit
        if unit.function and self._calls[unit] > 1:
            return False
        return [set(way) for way in self._ways[unit]] == [set(self._first_ways.get(unit, ()))]

    def runs_twice(self, site: Site) -> bool:
        return site.context.unit.function is not None and self._calls[site.context.unit] > 1

    def steps_to(self, unit: Unit) -> list[Unit]:
        """Its packages, its module, and itself."""
        return list(dict.fromkeys([*map(Unit, self.scanner.lookup.run_by_import(unit.module.name)), unit]))

    def _begin(self, starts: Sequence[Start]) -> None:
        for start in starts:
            count = len(self.sites)
            way = self._way_to_platform() if start.needs_platform else ()
            if way is None:
                continue
            steps = self.steps_to(start.unit)
            for position, unit in enumerate(steps, 1):
                self._record_ways_from(unit, way)
                self._visit(unit, way)
                if unit in self.caught_outside and Failure.CHECK in self.scanner.failures.of_unit(unit):
                    reason = f"it runs only if {short_path(unit.module.path)} raises no error, which would be caught"
                    self._unknown_reasons |= dict.fromkeys(steps[position:], reason)
                    break
            if start.remark and len(self.sites) > count and start.remark not in self.remarks:
                self.remarks.append(start.remark)

    def _way_to_platform(self) -> Way | None:
        """The conditions under which an entry point gives vLLM the plugin's platform. None if no guard can say them."""
        entry_points = [start.unit for start in self.starts if start.unit.function and not start.needs_platform]
        offers = [event for unit in entry_points for event in self.scanner.events(unit) if isinstance(event, Offers)]
        ways = {(*offer.context.conditions, *self._needs(offer.context)) for offer in offers}
        if len(ways) > 1 or any(offer.context.obstacle or self._caught_before(offer.context) for offer in offers):
            return None
        return next(iter(ways), ())

    def _outside_starts(self) -> list[Start]:
        """The modules that other code is assumed to import, in a package that applies no patch by itself."""
        modules = [module for module in self._modules.values() if not module.is_test]
        units = [Unit(module, function) for module in modules for function in [None, *module.functions]]
        imported = {edge.unit for unit in units for edge in self._edges(unit)}
        events = (event for unit in units for event in self.scanner.events(unit))
        imported |= {event.unit for event in events if isinstance(event, Runs) and event.context.is_dead}
        unused = [module for module in modules if Unit(module) not in imported and Unit(module) not in self._first_ways]
        # A name in a comment or a string is of a file that was switched off, or that is loaded on demand.
        texts = [module.editor.text for module in modules]
        only_mentioned = {
            word for text in texts for line in re.findall(r"#.*import.*", text) for word in re.findall(r"\w+", line)
        }
        only_mentioned |= {
            part for word in self.scanner.definitions.mentions if "." in word for part in re.split("[.:]", word)
        }
        unused = [module for module in unused if module.file.stem not in only_mentioned]
        if any(map(_picks_modules_as_it_runs, modules)):
            return []
        gathering = [module for module in unused if any(map(self._leads_to_sites, self._edges(Unit(module))))]
        remark = "nothing in the plugin imports `{}`, so other code is assumed to"
        return [Start(Unit(module), remark.format(module.name)) for module in gathering or unused]

    def _leads_to_sites(self, edge: Runs) -> bool:
        is_other_module = edge.unit.function is None
        return is_other_module and any(isinstance(event, Site) for event in self.scanner.events(edge.unit))

    def _edges(self, unit: Unit, *, with_dead: bool = False) -> Iterator[Runs]:
        if unit.module.is_test:  # What a test imports says nothing about how the plugin runs.
            return
        for event in self.scanner.events(unit):
            if isinstance(event, Runs) and (with_dead or not event.context.is_dead):
                yield event

    def _visit(self, unit: Unit, way: Way) -> None:
        """List a unit's sites, and those of what it runs, in the order in which Python would."""
        self._calls[unit] += 1
        if unit in self._first_ways:
            return
        self._first_ways[unit] = way
        self.set_up_before[unit] = self._set_up
        edges = set(map(id, self._edges(unit)))
        for event in self.scanner.events(unit):
            if isinstance(event, Site):
                self.sites.append(event)
                if not event.obstacle and not event.has_computed_owner:
                    self.set_up_before[event.statement] = self._set_up
                self.saved_before[event.statement] += self._saved.pop(f"{event.owner}.{event.name}", [])
                self._last_sites[f"{event.owner}.{event.name}"] = event
            elif isinstance(event, SetsUp):
                self._set_up = {**self._set_up, unit.module.where(event.node): self._along(way, event)}
            elif isinstance(event, Saved):
                self._saved[event.full_name].append(event)
                if last := self._last_sites.get(event.full_name):
                    self.saved_after[last.statement].append(event)
            elif isinstance(event, Runs) and id(event) in edges and not event.context.obstacle:
                self._visit(event.unit, self._along(way, event))

    def _along(self, way: Way, edge: Runs | SetsUp) -> Way:
        return tuple(dict.fromkeys([*way, *edge.context.conditions, *self._needs(edge.context)]))

    def _needs(self, context: Context) -> list[Condition]:
        """Where a failed import is caught further out, the packages imported so far are conditions."""
        if not context.is_forgiving and Failure.IMPORT not in self._caught[context.unit]:
            return []
        packages = {package for name in context.imported for package in self._packages_for(name)}
        return [Condition(context.unit.module, imports=package) for package in sorted(packages)]

    def _caught_before(self, context: Context) -> str | None:
        """Why an error that the plugin catches may keep it from getting here."""
        caught = self._caught[context.unit]
        if lines := [line for failure, line in context.may_fail if failure in caught]:
            return f"it runs only if line {min(lines)} raises no error"
        for imported in context.imported if Failure.IMPORT in caught or context.is_forgiving else ():
            for name in sorted(self._imports_behind(imported)):
                if lacking := self.scanner.lookup.who_lacks(name):
                    return f"it runs only if `{name}` can be imported, and {lacking} lacks that"
        return None

    def _packages_for(self, full_name: str) -> set[str]:
        """The optional packages without which an import fails."""
        packages = {name.partition(".")[0] for name in self._imports_behind(full_name)}
        return packages - {"", "vllm", "mlu_patcher", *sys.stdlib_module_names, *self.scanner.lookup.own_packages}

    def _imports_behind(self, full_name: str) -> set[str]:
        """An import, and those that the plugin's modules on its way make under no condition."""
        names = {full_name}
        for module in self.scanner.lookup.run_by_import(full_name):
            if module not in self._imports:
                self._imports[module] = set()  # For modules that import each other.
                self._imports[module] = {one for name in module.sure_imports for one in self._imports_behind(name)}
            names |= self._imports[module]
        return names

    def _record_ways_from(self, start: Unit, first_way: Way) -> None:
        """Note the ways to all that a start runs. One that needs all that another needs, and more, adds nothing."""
        queue = deque([(start, first_way, frozenset([Failure.CHECK] if start in self.caught_outside else []))])
        while queue:
            unit, way, caught = queue.popleft()
            if self._is_covered(unit, way):
                continue
            others = [other for other in self._ways[unit] if not set(way) <= set(other)]
            if len(others) >= _MOST_WAYS:
                self._unknown_reasons[unit] = "it runs under too many different conditions"
                continue
            self._ways[unit] = [*others, way]
            self._caught[unit] |= caught
            for edge in self._edges(unit):
                if reason := self._caught_before(edge.context):
                    self._unknown_reasons[edge.unit] = _reason_at(edge, reason)
                elif not edge.context.obstacle:
                    queue.append((edge.unit, self._along(way, edge), caught | edge.context.caught))

    def _is_covered(self, unit: Unit, way: Way) -> bool:
        return any(set(other) <= set(way) for other in self._ways[unit])

    def _mark_all_unknown(self) -> None:
        """Note why units may run in unknown ways: first a test that cannot be kept, then that nothing runs them."""
        crowded, self._unknown_reasons = self._unknown_reasons, {}
        for unit, reason in crowded.items():
            self._mark_unknown(unit, (), reason)
        for unit, ways in list(self._ways.items()):
            for edge in self._edges(unit) if ways else ():
                for way in ways if edge.context.obstacle else ():
                    self._mark_unknown(edge.unit, self._along(way, edge), _reason_at(edge, edge.context.obstacle))
        called = {unit.function for unit in self._first_ways}
        for module in self._modules.values():
            for function in [function for function in module.functions if function not in called]:
                reason = (
                    f"it is in the function `{function.name}`, and source does not show when that is called" + USE_PROBE
                )
                for way in self._ways[Unit(module)] or [()]:
                    self._mark_unknown(Unit(module, function), way, reason)
        strings = [word.replace(":", ".") for word in self.scanner.definitions.mentions if "." in word]
        named = {*strings, *(string.rpartition(".")[0] for string in strings)}
        for module in self._modules.values():
            if not self._ways[Unit(module)]:
                self._mark_unknown(Unit(module), (), _ON_DEMAND if module.name in named else NOT_IMPORTED)

    def _mark_unknown(self, start: Unit, first_way: Way, first_reason: str) -> None:
        queue = deque([(start, first_way, first_reason)])
        while queue:
            unit, way, reason = queue.popleft()
            if unit in self._unknown_reasons or self._is_covered(unit, way):
                continue
            self._unknown_reasons[unit] = reason
            # However a function comes to be called, its module has been imported.
            of_module = self._ways[Unit(unit.module)] if Unit(unit.module) not in self._unknown_reasons else []
            carried = of_module[0] if len(of_module) == 1 else ()
            for edge in self._edges(unit):
                is_unreached = reason in (NOT_IMPORTED, _ON_DEMAND)
                if is_unreached and self._ways[edge.unit]:
                    onward = _reason_at(edge, "source does not show when that file is imported")
                elif is_unreached or reason.startswith("it runs by way of"):
                    onward = reason
                else:
                    onward = _reason_at(edge, edge.context.obstacle or reason)
                queue.append((edge.unit, (*carried, *edge.context.conditions), onward))

    def _list_the_rest(self) -> None:
        for unit in self._unknown_reasons:
            if unit not in self._first_ways:
                self.sites += [event for event in self.scanner.events(unit) if isinstance(event, Site)]


def _picks_modules_as_it_runs(module: Module) -> bool:
    """Whether it imports files of the plugin's by names that it computes."""
    if not any(name in module.mentions for name in _IMPORTERS):
        return False
    if "pkgutil" in module.origins:
        return True
    own = re.compile(rf"""__name__|__package__|['"]({re.escape(module.name.partition(".")[0])})?\.""")
    calls = (node for node in module.nodes if isinstance(node, ast.Call) and called_name(node) in _IMPORTERS)
    computed = (call for call in calls if call.args and not isinstance(call.args[0], ast.Constant))
    return any(own.search(ast.unparse(call)) for call in computed)


def _reason_at(edge: Runs, reason: str) -> str:
    return f"it runs by way of {edge.context.unit.module.where(edge.node)}, where {reason}"
