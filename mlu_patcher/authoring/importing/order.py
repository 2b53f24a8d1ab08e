"""The order in which a plugin's patches run, and the conditions under which each module is imported."""

from collections.abc import Callable, Iterator, Mapping

from mlu_patcher.authoring.importing.plugin import Module
from mlu_patcher.authoring.importing.scanner import Event, Imported, Scanner
from mlu_patcher.authoring.importing.sites import Condition, Site, patching_helpers

Ways = list[tuple[Condition, ...]]  # Any one of these, with all of its conditions.
_MOST_WAYS = 16


class Order:
    def __init__(self, modules: Mapping[str, Module], is_foreign: Callable[[str], bool]) -> None:
        self.modules = modules
        helpers = {name for module in modules.values() for name in patching_helpers(module)}
        self.events: dict[Module, list[Event]] = {
            m: list(Scanner(m, is_foreign, helpers).events()) for m in modules.values()
        }
        self.ways: dict[Module, Ways] = {module: [] for module in self.events}
        imported = {other for module in self.events for other, _ in self._imports_of(module)}
        self.roots = [module for module in self.events if module not in imported]
        for module in [*self.roots, *self.events]:
            if not self.ways[module]:
                self._reach(module)

    def sites(self) -> Iterator[Site]:
        """Depth first, as Python imports. What a function imports comes after all that is under way."""
        seen: set[Module] = set()

        def run(module: Module, later: list[Module]) -> Iterator[Site]:
            if module not in seen:
                seen.add(module)
                for event in self.events[module]:
                    if isinstance(event, Site):
                        yield event
                    elif event.is_deferred:
                        later += self._run_by(event, module)
                    else:
                        yield from (site for other in self._run_by(event, module) for site in run(other, later))

        for start in [*self.roots, *self.events]:
            waiting = [start]
            for module in waiting:
                yield from run(module, waiting)

    def _run_by(self, event: Imported, importer: Module) -> list[Module]:
        """The modules that an import runs: the packages on its way too, but for the importer's own."""
        parts = event.module.split(".")
        names = (".".join(parts[:length]) for length in range(1, len(parts) + 1))
        return [
            self.modules[name]
            for name in names
            if name in self.modules and not f"{importer.name}.".startswith(f"{name}.")
        ]

    def _imports_of(self, module: Module) -> Iterator[tuple[Module, Imported]]:
        for event in self.events[module] if not module.is_test else ():
            if isinstance(event, Imported):
                yield from ((other, event) for other in self._run_by(event, module))

    def _reach(self, start: Module) -> None:
        waiting: list[tuple[Module, tuple[Condition, ...]]] = [(start, ())]
        for module, way in waiting:
            known = self.ways[module]
            if len(known) >= _MOST_WAYS:
                way = ()
            if not any(set(other) <= set(way) for other in known):
                known[:] = [*(other for other in known if not set(way) <= set(other)), way]
                waiting += [
                    (other, tuple(dict.fromkeys(way + event.conditions))) for other, event in self._imports_of(module)
                ]
