"""Turning a function object into a forwarder, in place.

Nobody can find every reference to a function: registries, default arguments, closures, pydantic's
compiled validators and torch's operator table all keep one. So the original object itself is made to
forward, and a copy keeps its code.
"""

import inspect
from collections.abc import Callable
from functools import cache
from types import CodeType, FunctionType
from typing import Any

_CALL = "_mlu_patcher_call(args, kwargs)"
# The forwarder is the same sort of function as the original, for those who ask `inspect`.
_BODIES = {
    0: ("def", f"return {_CALL}"),
    inspect.CO_GENERATOR: ("def", f"return (yield from {_CALL})"),
    inspect.CO_COROUTINE: ("async def", f"return await {_CALL}"),
    inspect.CO_ASYNC_GENERATOR: (
        "async def",
        f"""inner = {_CALL}
        step = inner.asend(None)
        while True:
            try:
                item = await step
            except StopAsyncIteration:
                return
            try:
                step = inner.asend((yield item))
            except GeneratorExit:
                await inner.aclose()
                raise
            except BaseException as error:
                step = inner.athrow(error)""",
    ),
}


class Forwarder:
    def __init__(self, function: FunctionType, call: Callable[[tuple[Any, ...], dict[str, Any]], Any]) -> None:
        self.function = function
        self.pristine = duplicate(function)
        code = function.__code__
        # Another thread may call it between any two of these steps.
        function.__kwdefaults__ = {**(function.__kwdefaults__ or {}), "_mlu_patcher_call": call}
        function.__code__ = _template(len(code.co_freevars), code.co_flags & sum(_BODIES))
        function.__defaults__ = None
        function.__dict__["__wrapped__"] = self.pristine

    def restore(self) -> None:
        function, pristine = self.function, self.pristine
        function.__defaults__ = pristine.__defaults__
        function.__code__ = pristine.__code__
        function.__kwdefaults__ = pristine.__kwdefaults__
        del function.__dict__["__wrapped__"]
        if "__wrapped__" in pristine.__dict__:
            function.__dict__["__wrapped__"] = pristine.__dict__["__wrapped__"]


def duplicate(function: FunctionType) -> FunctionType:
    twin = FunctionType(
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
    )
    # From Python 3.14, reading `__annotations__` would evaluate them.
    annotations = "__annotate__" if getattr(function, "__annotate__", None) else "__annotations__"
    for name in ("__kwdefaults__", "__qualname__", "__module__", "__doc__", annotations):
        setattr(twin, name, getattr(function, name))
    twin.__dict__.update(function.__dict__)
    return twin


@cache
def _template(cells: int, sort: int) -> CodeType:
    """A function's closure is fixed, so its new code must have as many free variables."""
    names = ", ".join(f"cell{index}" for index in range(cells))
    keyword, body = _BODIES[sort]
    source = f"""
def outer({names}):
    {keyword} forward(*args, _mlu_patcher_call, **kwargs):
        {f"nonlocal {names}" if names else ""}
        {body}
    return forward
"""
    scope: dict[str, Any] = {}
    exec(compile(source, "<mlu-patcher forwarder>", "exec"), scope)
    code: CodeType = scope["outer"](*[None] * cells).__code__
    return code
