"""Taking a module that has run from one source text to another. Only the bodies of its functions can still change."""

import ast
import gc
from functools import cached_property, partial
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from mlu_patcher.edits.definitions import Path, all_definitions
from mlu_patcher.edits.engine import compiled
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.shapes import Shapes
from mlu_patcher.pycode.syntax import nested_code
from mlu_patcher.runtime.objects.descriptors import CacheType
from mlu_patcher.runtime.objects.forwarding import SORTS, is_forwarding, pristine_twins
from mlu_patcher.runtime.objects.modules import Variables, top_package_of
from mlu_patcher.runtime.objects.places import ancestors, is_class
from mlu_patcher.runtime.sources.live import heading_of, links_from, value_at

_SUPER = "_super_"
# Their decorators call the function that they hold. Others may have compiled its source, as Triton's does.
_CALL_WHAT_THEY_HOLD = {"functools", "pydantic", "torch", "wrapt", "builtins"}


class _Unchangeable(Exception):
    """Why the module cannot follow."""


class _Version:
    """One text that some of the module's functions may run."""

    def __init__(self, text: str, file: str) -> None:
        self.text, self.file, self.tree = text, file, syntax.parse(text)
        # Versions that differ only in bodies have their functions in the same order.
        self.functions = [
            (path, node) for path, node in all_definitions(self.tree) if isinstance(node, syntax.Function)
        ]

    def heading_at(self, position: int) -> tuple[str, int]:
        node = self.functions[position][1]
        return node.name, syntax.first_line(node)

    def code_for(self, function: FunctionType, position: int) -> CodeType:
        """This version's code, if the function object can take it."""
        old, new = function.__code__, self._code_in(self._compiled, position)
        name = ".".join(self.functions[position][0])
        if old.co_flags & SORTS != new.co_flags & SORTS:
            raise _Unchangeable(f"whether `{name}` is a generator cannot change once it is made")
        if new.co_freevars != old.co_freevars:
            new = self._for_other_closure(function, position)
        if new.co_freevars != old.co_freevars:
            raise _Unchangeable(f"`{name}` was made without its class, and its new code needs that")
        return new

    @cached_property
    def _compiled(self) -> CodeType:
        return compiled(self.tree, self.file, -1)

    def _for_other_closure(self, function: FunctionType, position: int) -> CodeType:
        """The new code, compiled for the closure that the function has.

        A method has its class in its closure only if it says `super()`, and a closure is fixed.
        """
        scratch = _Version(self.text, self.file)
        path, node = scratch.functions[position]
        if function.__closure__:
            node.body.append(ast.copy_location(ast.Nonlocal(["__class__"]), node.body[-1]))
        else:
            _give_super_its_class(node, function.__globals__, path[:-1])
        return self._code_in(compiled(ast.fix_missing_locations(scratch.tree), self.file, -1), position)

    def _code_in(self, module: CodeType, position: int) -> CodeType:
        return next(code for code in nested_code(module) if heading_of(code) == self.heading_at(position))


class _WithoutBodies(Shapes):
    def fields(self, node: ast.AST) -> list[str]:
        fields = super().fields(node)
        return [name for name in fields if name != "body"] if isinstance(node, syntax.Function) else fields


class _Exchange(NamedTuple):
    """All that is to change, worked out before anything does."""

    codes: list[tuple[FunctionType, CodeType]]
    caches: list[Any]


class VersionHistory:
    """The versions that a module has had since it ran. Each of its functions runs the code of one of them."""

    def __init__(self, scope: Variables, text: str, file: str) -> None:
        self._scope = scope
        self._current = _Version(text, file)
        self._known = {file: self._current}

    def obstacle_to(self, text: str, file: str) -> str | None:
        try:
            self._exchange_for(self._version(text, file))
        except _Unchangeable as reason:
            return str(reason)
        return None

    def change_to(self, text: str, file: str) -> None:
        exchange = self._exchange_for(self._version(text, file))
        for function, code in exchange.codes:
            function.__code__ = code
        for cached in exchange.caches:
            CacheType.cache_clear(cached)
        self._current = self._known[file]

    def lacks_function(self, text: str, file: str, heading: tuple[str, int]) -> bool:
        """Whether the module never made, or has dropped, the function that has this heading in that version."""
        new, old = self._version(text, file), self._current
        if [path for path, _ in new.functions] != [path for path, _ in old.functions]:
            return False  # That is an obstacle.
        position = next(index for index in range(len(new.functions)) if new.heading_at(index) == heading)
        return not self._functions_at(position, list(links_from(value_at(self._scope, new.functions[position][0]))))

    def _version(self, text: str, file: str) -> _Version:
        if file not in self._known:
            self._known[file] = _Version(text, file)
        return self._known[file]

    def _exchange_for(self, new: _Version) -> _Exchange:
        old = self._current
        if not _WithoutBodies().same(old.tree, new.tree):
            raise _Unchangeable(f"{_what_differs(old.tree, new.tree)} cannot change once the module has run")
        shapes, exchange = Shapes(), _Exchange([], [])
        for position, ((path, before), (_, after)) in enumerate(zip(old.functions, new.functions, strict=True)):
            if not shapes.same(before, after):
                links = list(links_from(value_at(self._scope, path)))
                _require_plain_callers(path, links)
                functions = self._functions_at(position, links)
                exchange.codes.extend((function, new.code_for(function, position)) for function in functions)
                exchange.caches.extend(link for link in links if type(link) is CacheType)
        return exchange

    def _functions_at(self, position: int, links: list[Any]) -> list[FunctionType]:
        """The live functions that run the definition at this position.

        Its name leads to a function, unless other code has overwritten that or a decorator has hidden it.
        """
        runs_it = partial(self._runs, position)
        return list(filter(runs_it, [*links, *pristine_twins()])) or list(
            filter(runs_it, gc.get_referrers(self._scope))
        )

    def _runs(self, position: int, function: Any) -> bool:
        """Whether it is a function with the code of the definition at this position, in any version."""
        if type(function) is not FunctionType or function.__globals__ is not self._scope or is_forwarding(function):
            return False
        version = self._known.get(function.__code__.co_filename)
        return version is not None and version.heading_at(position) == heading_of(function.__code__)


def _give_super_its_class(method: syntax.Function, scope: Variables, class_path: Path) -> None:
    """Rewrite a method's bare `super()` to name its class.

    Through hidden variables, since the mere name `super` asks for a closure.
    """
    found = value_at(scope, class_path)
    own_name = (scope.get("__name__"), ".".join(class_path))
    # A subclass may have taken the class's name.
    owners = (
        [cls for cls in ancestors(found) if (cls.__module__, cls.__qualname__) == own_name] if is_class(found) else []
    )
    parameters = [*method.args.posonlyargs, *method.args.args]
    if not owners or not parameters:
        return
    variable = f"_class_{'_'.join(class_path)}_"
    scope.update({_SUPER: super, variable: owners[-1]})
    for node in syntax.walk_scope(method.body):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "super":
            node.func.id = _SUPER
            node.args = node.args or [ast.Name(name, ast.Load()) for name in (variable, parameters[0].arg)]


def _require_plain_callers(path: Path, links: list[Any]) -> None:
    for kind in map(type, links):
        if top_package_of(kind.__module__) not in _CALL_WHAT_THEY_HOLD or kind.__module__.startswith("torch.jit"):
            raise _Unchangeable(
                f"`{'.'.join(path)}` is a `{kind.__name__}`, which may have compiled its source already"
            )


def _what_differs(old: ast.Module, new: ast.Module) -> str:
    """The innermost definition that differs in more than a function's body."""
    shapes = _WithoutBodies()
    before, after = ({(path, shapes.of(node)): node for path, node in all_definitions(tree)} for tree in (old, new))
    paths = {path for path, _ in before} & {path for path, _ in after}
    differing = [(path, node) for (path, shape), node in after.items() if (path, shape) not in before and path in paths]
    if not differing:
        return "the module's top level"
    path, node = max(differing, key=lambda pair: len(pair[0]))
    part = "the parameters or decorators" if isinstance(node, syntax.Function) else "the definition"
    return f"{part} of `{'.'.join(path)}`"
