"""Making other modules' copies of a target follow it."""

import dis
import sys
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from importlib.util import resolve_name
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple

from mlu_patcher.runtime.places import MISSING, namespace

# Most of the modules in a vLLM process, and none that copies from vLLM.
_LIBRARIES = sys.stdlib_module_names | {
    *("aiohttp", "fastapi", "huggingface_hub", "mpmath", "numpy", "openai", "opentelemetry", "pydantic"),
    *("requests", "scipy", "sympy", "torch", "transformers", "urllib3"),
}
Scope = dict[str, Any]
Exempt = set[tuple[int, str | None]]


class Move(NamedTuple):
    """References to `old` become references to `new`, but for the variables in `exempt`."""

    old: Any
    new: Any
    exempt: Exempt
    # Set when `new` is a replacement: who holds it already, outside this package, holds no copy of the target.
    package: str | None = None
    forwards: bool = False  # `old` forwards to `new`, so a copy that is missed still behaves.


def module_scopes(but: Container[str] = ()) -> Iterator[Scope]:
    for name, module in list(sys.modules.items()):
        if but and name.partition(".")[0] in but:
            continue
        if type(module) is ModuleType:
            yield module.__dict__
        elif issubclass(type(module), ModuleType):
            yield namespace(module)


def rebind_variables(moves: Sequence[Move]) -> None:
    """One pass over every module for all the moves, because a pass is slow."""
    if not moves:
        return
    by_old = {id(move.old): move for move in moves}
    by_new = {id(move.new): move for move in moves if move.package}
    wanted = frozenset([*by_old, *by_new])
    can_skip = all(move.forwards and move.package == "vllm" for move in moves)
    for scope in module_scopes(but=_LIBRARIES if can_skip else ()):
        # One C-level expression, so no other thread can resize the dict under it.
        if wanted.isdisjoint(map(id, scope.values())):
            continue
        for name, value in list(scope.items()):
            if (move := by_old.get(id(value))) and (id(scope), name) not in move.exempt:
                scope[name] = move.new
            elif (move := by_new.get(id(value))) and str(scope.get("__name__")).partition(".")[0] != move.package:
                move.exempt.add((id(scope), name))


def rebind_importers(module: ModuleType, name: str, move: Move, *, under_any_name: bool) -> None:
    """Follow `from module import name` by the importers' code, where identity proves nothing."""
    package = module.__name__.partition(".")[0]
    # A module keeps its place until its import ends, so those after it are the ones that it has imported.
    names = list(sys.modules)
    in_cycle = set(names[names.index(module.__name__) :] if module.__name__ in names else ())
    candidates = [
        (scope, imported)
        for scope in module_scopes()
        if _may_hold(scope, name, move.old, package if under_any_name or scope.get("__name__") in in_cycle else None)
        for imported in _from_imports(scope)
    ]
    sources = [(module.__name__, name)]
    for source in sources:
        for scope, (origin, original_name, alias) in candidates:
            if original_name == "*":
                original_name = alias = source[1]
            holds_old = alias in scope and scope[alias] is move.old and (id(scope), alias) not in move.exempt
            if (origin, original_name) == source and holds_old:
                scope[alias] = move.new
                sources.append((scope["__name__"], alias))


def follow_star_imports(module: ModuleType, name: str, old: object, new: object) -> None:
    """Give a name that was added to those who ran `from module import *` before, or take it back from them."""
    sources = [namespace(module)]
    for source in sources:
        public = (key for key in [*source, name] if not key.startswith("_"))
        exported = list(source.get("__all__", public))
        if name not in exported:
            continue
        # Reading a module's code is slow, so ask first for the oldest names, which any such import has copied.
        oldest = {key for key in exported[:5] if key != name and not isinstance(source.get(key), ModuleType)}
        for scope in module_scopes(but=_LIBRARIES):
            may_import = scope.get(name, MISSING) is old and oldest <= scope.keys()
            if may_import and (source["__name__"], "*", "*") in _from_imports(scope):
                if new is MISSING:
                    del scope[name]
                else:
                    scope[name] = new
                sources.append(scope)


def _may_hold(scope: Scope, name: str, old: object, package: str | None) -> bool:
    if name in scope and scope[name] is old:
        return True
    if package is None:
        return False
    in_package = str(scope.get("__name__")).partition(".")[0] == package
    if not in_package and str(scope.get("__file__")).startswith((sys.prefix, sys.base_prefix)):
        return False
    return any(value is old and not str(key).startswith("__") for key, value in list(scope.items()))


def _from_imports(scope: Scope) -> Iterator[tuple[str, str, str]]:
    """Each top-level `from origin import name as alias` of a module."""
    code = _code_of(scope)
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"] if code else []
    origin = ""
    for index, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            level, names = steps[index - 2].argval, steps[index - 1].argval
            origin = resolve_name("." * level + step.argval, scope.get("__package__") or "?." * level)
            if names == ("*",):
                yield origin, "*", "*"
        elif step.opname == "IMPORT_FROM":
            yield origin, step.argval, steps[index + 1].argval


def _code_of(scope: Scope) -> CodeType | None:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_globals is scope and frame.f_code.co_name == "<module>":
            return frame.f_code
        frame = frame.f_back
    with suppress(Exception):  # Any loader may refuse, in any way.
        return scope["__spec__"].loader.get_code(scope["__spec__"].name)  # type: ignore[no-any-return]
    return None
