"""What can be refused before any target is loaded."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import product
from pathlib import Path

from mlu_patcher.manifest.locate import ask_finders, file_below, find_module, top_level_roots
from mlu_patcher.manifest.names import no_module, no_package
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.plan import Plan
from mlu_patcher.runtime.refusal import Refusal


def certain_conflicts(plan: Plan) -> Iterator[Refusal]:
    certain = [patch for patch in plan.active if not patch.may_yield and not patch.needs]
    overridable = {earlier for patch in plan.active for earlier in plan.relations.overrides.get(patch, ())}
    for conflict in plan.relations.conflicts(certain, lambda patch: patch.target):
        # A wrap that would spread a patch does no harm in a process that never imports the target.
        if conflict.over == "scope" or "conflict" in conflict.later.ignore:
            continue
        if overridable.isdisjoint([conflict.earlier, conflict.later]):
            yield Refusal(conflict.later, "conflict", f"{conflict.message}; {conflict.help}")


def without_module(patches: list[Patch], may_be_supplied: Callable[[str], bool]) -> Iterator[tuple[Patch, str]]:
    """No hook would ever fire for these, so they must be looked for. Each comes with what is missing."""
    roots = cache(top_level_roots)
    exists = cache(lambda module: _exists(module, roots(module.partition(".")[0])))
    for patch in patches:
        name = patch.target.module
        if not (patch.target.is_module and patch.action.creates_target):
            if not exists(name) and not may_be_supplied(name):
                yield patch, no_module(patch.target)
        elif (holder := _plain_module_above(name, roots(patch.target.package))) and not may_be_supplied(f"{holder}._"):
            yield patch, no_package(holder, name)


def run_by_path(patches: list[Patch]) -> Iterator[Refusal]:
    """Python gives no hook for a script, so these would stay pending while their module's code runs."""
    main = vars(sys.modules["__main__"]) if "__main__" in sys.modules else {}
    if main.get("__spec__") is not None or not main.get("__file__"):
        return
    script = Path(main["__file__"]).resolve()
    for patch in patches:
        name = patch.target.module
        if name.rpartition(".")[2] == script.stem and (file := find_module(name)) and file.resolve() == script:
            yield Refusal(patch, None, f"its module is run by its path, where no patch reaches: use `python -m {name}`")


def _plain_module_above(module: str, roots: list[Path]) -> str | None:
    parts = module.split(".")
    for root, depth in product(roots, range(2, len(parts))):
        file = file_below(root, parts[1:depth])
        if file and file.is_file() and file.name != "__init__.py":
            return ".".join(parts[:depth])
    return None


def _exists(module: str, roots: list[Path]) -> bool:
    parts = module.split(".")
    if module in sys.modules or any(file_below(root, parts[1:]) for root in roots):
        return True
    parent = sys.modules.get(".".join(parts[:-1]))
    path = getattr(parent, "__path__", None) or [str(root.joinpath(*parts[1:-1])) for root in roots]
    with suppress(KeyError):  # The finder asks for a namespace package's parent, which may not be imported.
        return ask_finders(module, path if parts[1:] else None) is not None
    return True
