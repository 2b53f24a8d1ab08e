"""Sending every call of a function elsewhere, at whichever level of its decorators the caller holds it."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import takewhile
from types import CellType, FunctionType
from typing import Any

from mlu_patcher.runtime.objects.descriptors import CacheType, filled_cells
from mlu_patcher.runtime.objects.forwarding import Forwarder
from mlu_patcher.runtime.objects.shapes import flavour_of

_MANAGERS = ("context manager", "async context manager")


class Redirect:
    """`links` are the function as its name has it and what its decorators were given, outermost first.

    `twins` has a copy of each link that goes on behaving as upstream wrote it.
    """

    def __init__(self, links: list[Any]) -> None:
        self.links = links
        self.twins: list[Any] = []
        self.forwarders: list[Forwarder] = []
        self._cells: list[tuple[CellType, Any, Any]] = []  # With the link that each holds, and its twin.
        self._module = links[0].__module__  # It changes when the function is given a second name.
        below = None
        for link in reversed(links):
            self.twins.insert(0, self._make_twin(link, below))
            below = link

    def twin_of(self, function: Any) -> Any:
        """The function itself, if it is no link and so never changes."""
        return next((twin for link, twin in zip(self.links, self.twins, strict=True) if link is function), function)

    def aim(self, destination: Callable[..., Any], by_link: Mapping[Any, Callable[..., Any]] | None = None) -> None:
        """The links in `by_link` get a destination of their own."""
        self._part_from_twins()
        for forwarder in self.forwarders:
            forwarder.aim((by_link or {}).get(forwarder.function, destination))
        self.clear_caches()

    def divert(self, destination: Callable[..., Any]) -> None:
        """As `aim`, but the function still looks like itself."""
        self._part_from_twins()
        for forwarder in self.forwarders:
            forwarder.aim(destination, looks_like=forwarder.pristine.__dict__.get("__wrapped__", forwarder.pristine))
        self.clear_caches()

    def restore(self) -> None:
        for forwarder in self.forwarders:
            forwarder.restore()
        for cell, link, _ in self._cells:
            cell.cell_contents = link
        self.links[0].__module__ = self._module
        self.clear_caches()

    def clear_caches(self) -> None:
        for link in self.links:
            if type(link) is CacheType:
                CacheType.cache_clear(link)

    def _part_from_twins(self) -> None:
        """A twin shares its link's closure, through which it would call the link below, which forwards."""
        for cell, _, twin in self._cells:
            cell.cell_contents = twin

    def _make_twin(self, link: Any, below: Any) -> Any:
        if type(link) is CacheType:
            return recached(link, self.twins[0])
        forwarder = Forwarder(link)
        self.forwarders.insert(0, forwarder)
        if below is not None:
            self._cells += [(cell, below, self.twins[0]) for cell in filled_cells(link) if cell.cell_contents is below]
            attributes = forwarder.pristine.__dict__
            attributes.update({name: self.twins[0] for name, value in attributes.items() if value is below})
        return forwarder.pristine


def redirect_for(chain: list[Any]) -> Redirect | None:
    """For a function's `decorator_chain`. None if it has no Python function of its own to change."""
    links = list(chain)
    if len(links) > 1:
        # Who holds the generator beneath a context manager, say, could do nothing with the patch.
        is_manager = flavour_of(links[0]) in _MANAGERS
        links = list(takewhile(lambda link: (flavour_of(link) in _MANAGERS) == is_manager, links))
    while links and type(links[-1]) is not FunctionType:
        links.pop()
    return Redirect(links) if links else None


def recached(cached: Any, function: Callable[..., Any]) -> Any:
    """An empty cache like `cached`, around another function."""
    return lru_cache(**cached.cache_parameters())(function)
