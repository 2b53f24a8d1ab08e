"""The order in which a plugin's patches run, and the conditions under which each module is imported."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping

from mlu_patcher.authoring.importing.plugin import Module
from mlu_patcher.authoring.importing.scanner import Event, Imported, Scanner
from mlu_patcher.authoring.importing.sites import Condition, Site, patching_helpers

Ways = list[tuple[Condition, ...]]  # Any one of these, with all of its conditions.
_MOST_WAYS = 16


class Order:
    """Follows a plugin's imports. `ways` holds, for each module, the conditions under which it is imported."""

    def __init__(self, modules: Mapping[str, Module], is_foreign: Callable[[str], bool]) -> None:
        self.modules = modules
        helpers = {name for module in modules.values() for name in patching_helpers(module)}
        self.events: dict[Module, list[Event]] = {}
        self.ways: dict[Module, Ways] = {}
        for module in modules.values():
            self.events[module] = list(Scanner(module, is_foreign, helpers).events())
            self.ways[module] = []
        self.roots = self._never_imported()
        # After the roots, only modules that import each other in a cycle are still unreached.
        for module in [*self.roots, *self.events]:
            if not self.ways[module]:
                self._record_ways_from(module)

    def _never_imported(self) -> list[Module]:
        imported = {other for module in self.events for other, _ in self._imports_of(module)}
        return [module for module in self.events if module not in imported]

    def sites(self) -> Iterator[Site]:
        """Depth first, as Python imports. What a function imports comes after all that is under way."""
        seen: set[Module] = set()
        for start in [*self.roots, *self.events]:
            queue = deque([start])
            while queue:
                yield from self._sites_on_import(queue.popleft(), seen, queue)

    def _sites_on_import(self, module: Module, seen: set[Module], later: deque[Module]) -> Iterator[Site]:
        if module in seen:
            return
        seen.add(module)
        for event in self.events[module]:
            if isinstance(event, Site):
                yield event
            elif event.is_deferred:
                later.extend(self._run_by(event, module))
            else:
                for other in self._run_by(event, module):
                    yield from self._sites_on_import(other, seen, later)

    def _run_by(self, event: Imported, importer: Module) -> list[Module]:
        """The modules that an import runs: the packages on its way too, but for the importer's own."""
        parts = event.module.split(".")
        modules = []
        for length in range(1, len(parts) + 1):
            name = ".".join(parts[:length])
            is_running = f"{importer.name}.".startswith(f"{name}.")
            if name in self.modules and not is_running:
                modules.append(self.modules[name])
        return modules

    def _imports_of(self, module: Module) -> Iterator[tuple[Module, Imported]]:
        if module.is_test:  # What a test imports says nothing about how the plugin runs.
            return
        for event in self.events[module]:
            if isinstance(event, Imported):
                yield from ((other, event) for other in self._run_by(event, module))

    def _record_ways_from(self, start: Module) -> None:
        """Follow imports from `start`. A way that needs all that another needs, and more, adds nothing."""
        queue: deque[tuple[Module, tuple[Condition, ...]]] = deque([(start, ())])
        while queue:
            module, way = queue.popleft()
            known = self.ways[module]
            if len(known) >= _MOST_WAYS:
                way = ()  # Ways can multiply without end, so a module with this many counts as always imported.
            if any(set(other) <= set(way) for other in known):
                continue
            self.ways[module] = [other for other in known if not set(way) <= set(other)]
            self.ways[module].append(way)
            for imported, event in self._imports_of(module):
                queue.append((imported, tuple(dict.fromkeys(way + event.conditions))))
