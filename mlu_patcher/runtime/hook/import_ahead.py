"""Making a patch's imports from vLLM before its code runs, where a failure in that code could not be tried again."""

import ast
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import decode_source
from types import ModuleType

from mlu_patcher import syntax
from mlu_patcher.runtime.hook import imports
from mlu_patcher.runtime.hook.imports import NotReady
from mlu_patcher.runtime.refusal import describe


def try_import(module: str, name: str | None) -> None:
    """Raises NotReady if it fails because of a half-loaded module. Any other error is the patch's own to meet."""
    try:
        imported = __import__(module, fromlist=[name or "__name__"])
        if name and name != "*":
            getattr(imported, name)
    except (ImportError, AttributeError) as error:
        if any(imports.is_watched(culprit.__name__) for culprit in half_loaded_in(error)):
            raise NotReady(describe(error)) from error
    except NotReady:
        raise
    except Exception:
        return


def half_loaded_in(error: Exception) -> list[ModuleType]:
    """The modules that the error is about, and that are still being imported."""
    owner, name = getattr(error, "obj", None), getattr(error, "name", None)
    named = [owner.__name__, f"{owner.__name__}.{name}"] if isinstance(owner, ModuleType) else [name]
    return [sys.modules[name] for name in named if name and imports.is_unfinished(sys.modules.get(name))]


def try_optional_imports(source: bytes) -> None:
    """A module's `try` would take a half-loaded vLLM for one that lacks the name, and go on without it."""
    stack = imports.stack()
    if imports.PATCH_CODE in stack and stack[0] != imports.PATCH_CODE and (b"try" in source or b"suppress" in source):
        with suppress(*syntax.UNPARSABLE):
            for module, name in list(_optional_imports(syntax.parse(decode_source(source)))):
                if module.partition(".")[0] == "vllm":
                    try_import(module, name)


def _optional_imports(tree: ast.Module) -> Iterator[tuple[str, str | None]]:
    blocks = (node for node in syntax.walk_scope(tree.body) if isinstance(node, ast.Try | ast.With))
    for node in (statement for block in blocks for statement in block.body):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield from ((node.module, alias.name) for alias in node.names)
