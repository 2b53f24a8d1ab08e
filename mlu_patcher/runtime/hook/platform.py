"""vLLM chooses its platform when that is first asked for, and imports plugins to do so.

Until it has chosen, vLLM is half loaded, though no import of its own may be under way. So the choice counts as one.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from mlu_patcher.runtime.hook import imports
from mlu_patcher.runtime.hook.imports import NotReady
from mlu_patcher.runtime.objects.modules import Variables

MODULE = "vllm.platforms"
_NAME = "current_platform"
_CHOICE = f"{MODULE}.{_NAME}"


def watch_choice(scope: Variables, when_chosen: Callable[[], None]) -> None:
    """Stand in for the module's `__getattr__` until the platform is known."""
    original = scope.get("__getattr__")
    if original is None:
        return

    @wraps(original)
    def __getattr__(name: str) -> Any:
        stack = imports.stack()
        if name != _NAME or scope.get("__getattr__") is not __getattr__:
            return original(name)
        if _CHOICE in stack:
            if imports.PATCH_CODE in stack[stack.index(_CHOICE) :]:
                raise NotReady(f"it asks for `{_NAME}`, which vLLM is still choosing")
            return original(name)
        with imports.UnderWay(_CHOICE):
            platform = original(name)
        scope["__getattr__"] = original
        when_chosen()
        return platform

    scope["__getattr__"] = __getattr__
