"""What running a module has shown about the statements that its edits changed."""

import weakref
from collections.abc import Iterable
from types import CodeType, FunctionType

from mlu_patcher.editing.outcomes import RAN, Site
from mlu_patcher.runtime.objects.modules import Variables
from mlu_patcher.runtime.objects.places import is_class
from mlu_patcher.runtime.sources.live import heading_of, links_from, value_at
from mlu_patcher.syntax import nested_code


class Witness:
    def __init__(self, sites: Iterable[Site]) -> None:
        self._headings = {site.heading for site in sites if site.function}
        self._codes: dict[tuple[str, int], weakref.ref[CodeType]] = {}
        self._ran: set[int] = set()

    def watching(self, module: CodeType) -> CodeType:
        """The module's code is freed once it has run, and with it that of each function which nothing holds."""
        for code in nested_code(module) if self._headings else ():
            if (heading := heading_of(code)) in self._headings:
                self._codes[heading] = weakref.ref(code)
        return module

    def take_notes(self, scope: Variables) -> None:
        self._ran = set(scope.pop(RAN, ()))

    def why_not(self, site: Site, scope: Variables) -> str:
        if site.needs and site.needs not in self._ran:
            return "it is in a branch that the module did not take when it was imported"
        if any(-position in self._ran for position in site.undone_by):
            return "the module has gone on to give that name to something else"
        if site.function and self._is_gone(site, scope):
            return f"`{'.'.join(site.function)}` has become another object, and nothing holds the edited function"
        return ""

    def _is_gone(self, site: Site, scope: Variables) -> bool:
        """Not if its name has been deleted or holds a result, since then it was there to be called on import."""
        code = self._codes.get(site.heading)
        if code is None or code() is not None:
            return False
        value = value_at(scope, site.function)
        links = list(links_from(value))
        codes = (link.__code__ for link in links if type(link) is FunctionType)
        has_a_copy = any(heading_of(one) == site.heading for one in codes)
        return not has_a_copy and (is_class(value) or any(map(callable, links)))
