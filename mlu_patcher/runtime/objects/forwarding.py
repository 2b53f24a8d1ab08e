"""Making a function object call another one, in place.

Nobody can find every reference to a function: closures, pydantic's compiled validators and torch's
operator table all keep one. So the object itself gets new code, which is one call and nothing more.
That is cheap, and `torch.compile` can trace it.
"""

import ast
import copyreg
import inspect
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from importlib import import_module
from itertools import count, takewhile
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

from mlu_patcher.pycode.signatures import Parameter, Signature
from mlu_patcher.runtime.objects.descriptors import (
    CACHE_CONTROLS,
    CacheType,
    filled_cells,
    flavour_of,
    functions_beneath,
    inner,
    signature_of,
)
from mlu_patcher.runtime.objects.places import is_class, members

# A forwarder is the same sort of function as before, for those who ask `inspect`.
SORTS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_BODIES = {
    0: ("def", "return {call}"),
    inspect.CO_GENERATOR: ("def", "return (yield from {call})"),
    inspect.CO_COROUTINE: ("async def", "return await {call}"),
    inspect.CO_ASYNC_GENERATOR: (
        "async def",
        """_mlu_items = {call}
        _mlu_step = _mlu_items.asend(None)
        while True:
            try:
                _mlu_item = await _mlu_step
            except StopAsyncIteration:
                return
            try:
                _mlu_step = _mlu_items.asend((yield _mlu_item))
            except GeneratorExit:
                await _mlu_items.aclose()
                raise
            except BaseException as _mlu_error:
                _mlu_step = _mlu_items.athrow(_mlu_error)""",
    ),
}
_CATCHING = """try:
            {body}
        except RecursionError as _mlu_error:
            _mlu_on_recursion(_mlu_error)
            raise"""
_DESTINATION, _ON_RECURSION = "_mlu_destination", "_mlu_on_recursion"
_ANY_ARGUMENTS = Signature([Parameter("args", "*"), Parameter("kwargs", "**")])
_PASSED = {"*": "*{0}", "**": "**{0}", "keyword": "{0}={0}"}
# From Python 3.14, reading `__annotations__` would evaluate them.
_ANNOTATIONS = "__annotate__" if sys.version_info >= (3, 14) else "__annotations__"

_serial_numbers = count()
_forwarding: weakref.WeakSet[FunctionType] = weakref.WeakSet()
_twins: weakref.WeakSet[FunctionType] = weakref.WeakSet()

_MANAGERS = ("context manager", "async context manager")


class Forwarder:
    """Makes one function object call another, and can restore it."""

    def __init__(self, function: FunctionType) -> None:
        self.function = function
        self.pristine = duplicate(function)  # Goes on running the function's own code.
        self.on_recursion: Callable[[RecursionError, CodeType], None] | None = None  # Set it before `aim`.
        self._own_attributes = function.__dict__
        _twins.add(self.pristine)

    def aim(self, destination: Callable[..., Any], *, looks_like: Any = None) -> None:
        """Forward every call to `destination`.

        `inspect` and pdb see `looks_like`, which is the destination unless another is given.
        """
        function, pristine = self.function, self.pristine
        looks_like = destination if looks_like is None else looks_like
        function.__dict__ = {**function.__dict__, "__wrapped__": looks_like}
        source = looks_like if type(looks_like) is FunctionType else pristine
        _copy_documentation(source, function)
        if type(destination) is FunctionType:
            # With the destination's own parameters, the call takes half the time of `*args, **kwargs`.
            code = self._code(destination, signature_of(destination), source.__code__)
            _exchange_code(function, code, destination.__defaults__, destination.__kwdefaults__)
        else:
            _exchange_code(function, self._code(destination, _ANY_ARGUMENTS, source.__code__), None, None)
        _forwarding.add(function)

    def restore(self) -> None:
        function, pristine = self.function, self.pristine
        if function not in _forwarding:
            return
        _forwarding.discard(function)
        _exchange_code(function, pristine.__code__, pristine.__defaults__, pristine.__kwdefaults__)
        _copy_documentation(pristine, function)
        # Decorators keep state in their wrapper's attributes.
        self._own_attributes.update(item for item in function.__dict__.items() if item[0] != "__wrapped__")
        function.__dict__ = self._own_attributes
        function.__module__ = pristine.__module__

    def _code(self, destination: object, signature: Signature, shown: CodeType) -> CodeType:
        """Code that calls the destination.

        A function's globals cannot be exchanged, so that is where the code finds its destination.
        """
        own, scope = self.pristine.__code__, self.function.__globals__
        values = {_DESTINATION: destination}
        if report := self.on_recursion:
            values[_ON_RECURSION] = lambda error: report(error, error.__traceback__.tb_frame.f_code)
        variables = {name: f"__mlu_patcher_{next(_serial_numbers)}__" for name in values}
        template = _template(signature, len(own.co_freevars), own.co_flags & SORTS, catches=bool(report))
        names = tuple(variables.get(name, name) for name in template.co_names)
        code = template.replace(
            co_names=names, co_name=shown.co_name, co_filename=shown.co_filename, co_firstlineno=shown.co_firstlineno
        )
        for name, variable in variables.items():
            scope[variable] = values[name]
            # The variable lasts as long as the code: a coroutine that was made from it may not have started yet.
            weakref.finalize(code, scope.pop, variable, None).atexit = False
        return code


def pristine_twins() -> list[FunctionType]:
    """The copies that run the own code of functions which forward. They may be out of every module's reach."""
    return list(_twins)


def is_forwarding(function: object) -> bool:
    return type(function) is FunctionType and function in _forwarding


def new_forwarder(model: Any) -> Forwarder:
    """A function of our own that passes for `model`, which is a function or something like one."""
    beneath = functions_beneath(model)
    sort = beneath[0].__code__.co_flags & SORTS if beneath else 0
    blank = _template(_ANY_ARGUMENTS, 0, sort)
    function = FunctionType(blank.replace(co_filename=__file__), globals())
    for name in ("__name__", "__qualname__", "__module__", *CACHE_CONTROLS):
        if hasattr(model, name):
            setattr(function, name, getattr(model, name))
    if type(model) is FunctionType:
        function.__dict__.update(model.__dict__)
    return Forwarder(function)


def duplicate(function: FunctionType) -> FunctionType:
    twin = FunctionType(
        function.__code__, function.__globals__, function.__name__, function.__defaults__, function.__closure__
    )
    twin.__kwdefaults__ = function.__kwdefaults__
    twin.__qualname__ = function.__qualname__
    twin.__module__ = function.__module__
    twin.__dict__.update(function.__dict__)
    _copy_documentation(function, twin)
    return twin


def _copy_documentation(source: FunctionType, function: FunctionType) -> None:
    function.__doc__ = source.__doc__
    setattr(function, _ANNOTATIONS, getattr(source, _ANNOTATIONS))


def _exchange_code(function: FunctionType, code: CodeType, defaults: Any, keyword_defaults: Any) -> None:
    # One statement with no call in it, so that no other thread runs the new code with the old defaults.
    function.__code__, function.__defaults__, function.__kwdefaults__ = code, defaults, keyword_defaults
    # torch.compile remembers the parameters of each function object that it has traced.
    if dynamo := sys.modules.get("torch._dynamo.variables.functions"):
        getattr(dynamo, "_spec_cache", {}).pop(function, None)


@cache
def _template(signature: Signature, free_variables: int, sort: int, *, catches: bool = False) -> CodeType:
    """The code of a forwarding function with this signature.

    A function's closure is fixed, so its new code must have as many free variables.
    """
    cells = ", ".join(f"_mlu_cell{index}" for index in range(free_variables))
    arguments = ", ".join(_PASSED.get(parameter.kind, "{0}").format(parameter.name) for parameter in signature)
    keyword, body = _BODIES[sort]
    if catches:
        body = _CATCHING.format(body=body.replace("\n", "\n    "))
    parameters = Signature(parameter._replace(optional=False) for parameter in signature)
    tree = ast.parse(f"""
def outer({cells}):
    {keyword} forward{parameters}:
        {f"nonlocal {cells}" if cells else ""}
        {body.format(call=f"{_DESTINATION}({arguments})")}
    return forward
""")
    # All on one line with no columns, so that a traceback shows the heading of the function that it stands for.
    for node in ast.walk(tree):
        if hasattr(node, "lineno"):
            vars(node).update(lineno=1, end_lineno=1, col_offset=-1, end_col_offset=-1)
    scope: dict[str, Any] = {}
    exec(compile(tree, __file__, "exec"), scope)
    code: CodeType = scope["outer"](*range(free_variables)).__code__
    return code


# Sending every call of a function elsewhere, at whichever level of its decorators the caller holds it.


class Redirect:
    """Sends every level of a decorated function to a destination.

    `links` are the function as its name has it and what its decorators were given, outermost first.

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
        self._point_cells_at_twins()
        for forwarder in self.forwarders:
            forwarder.aim((by_link or {}).get(forwarder.function, destination))
        self.clear_caches()

    def divert(self, destination: Callable[..., Any]) -> None:
        """As `aim`, but the function still looks like itself."""
        self._point_cells_at_twins()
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

    def _point_cells_at_twins(self) -> None:
        """Make each link's closure hold the twin of the link below.

        A twin shares its link's closure, through which it would call the link below, which forwards.
        """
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
    """A redirect for a function's `decorator_chain`. None if it has no Python function of its own to change."""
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


# Keeping functions picklable, which pickle decides by their names, without renaming users' own.


def named_copy(function: FunctionType, module: str, path: Sequence[str]) -> FunctionType:
    """The same code, closure and attributes, under the name that will lead to it."""
    copy = duplicate(function)
    copy.__dict__ = function.__dict__
    copy.__module__, copy.__qualname__ = module, ".".join(path)
    return copy


def give_second_name(function: FunctionType) -> None:
    """Keep a function picklable that others still hold, while its name now leads to a replacement."""
    import_module("mlu_patcher._earlier").add_second_name(function)


@cache
def pickle_methods_by_attribute() -> None:
    """Make bound methods pickle by the attribute that holds them.

    A bound method is pickled by its function's name, which a replacement need not share with its target.
    """
    from multiprocessing.reduction import ForkingPickler

    copyreg.pickle(MethodType, _reduce_method)
    ForkingPickler.register(MethodType, _reduce_method)


def _reduce_method(method: MethodType) -> Any:
    owner: Any = method.__self__
    function = method.__func__
    attributes = members(owner if is_class(owner) else type(owner))
    name = getattr(function, "__name__", None)
    if name is None or inner(attributes.get(name)) is not function:
        name = next((key for key, raw in attributes.items() if inner(raw) is function), name)
    return method.__reduce__() if name is None else (getattr, (owner, name))
