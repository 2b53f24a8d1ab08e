"""The loaded modules: which package each belongs to, what it imports, and which source text tools show for it."""

import dis
import io
import linecache
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import wraps
from importlib.util import resolve_name
from modulefinder import ModuleFinder
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, TypeVar, cast

from mlu_patcher.pycode.syntax import UNPARSABLE, nested_code
from mlu_patcher.runtime.objects.descriptors import functions_beneath, inner
from mlu_patcher.runtime.objects.forwarding import is_forwarding
from mlu_patcher.runtime.objects.places import is_class, is_module, namespace

SETS_PACKAGE = "mlu_patcher._sets"
OUR_PACKAGE = "mlu_patcher"
# Most of the modules in a vLLM process. vLLM is built on them, so none imports from it or from a patch set.
LIBRARIES = sys.stdlib_module_names | {
    *("aiohttp", "fastapi", "huggingface_hub", "mpmath", "numpy", "openai", "opentelemetry", "pydantic"),
    *("requests", "scipy", "sympy", "torch", "transformers", "urllib3"),
}

Variables = dict[str, Any]  # A module's variables.
_T = TypeVar("_T")

_shown_sources: dict[str, Callable[[], str]] = {}
_read_from_disk = linecache.updatecache


class FromImport(NamedTuple):
    """`from origin import name as alias`. For a star import, the name and alias are `*`."""

    origin: str
    name: str
    alias: str


def top_package_of(module: object) -> str:
    """The set or the top-level package that a module's name belongs to."""
    name = str(module)
    package = name.partition(".")[0]
    return ".".join(name.split(".")[:3]) if package == OUR_PACKAGE and name.startswith(SETS_PACKAGE) else package


def top_package_of_class(cls: type) -> str:
    """The set or top-level package that defines a class.

    Read from its namespace, since a class need not have a module and its metaclass can do anything.
    """
    return top_package_of(namespace(cls).get("__module__", "builtins"))


def top_package_of_scope(scope: Variables) -> str:
    return top_package_of(scope.get("__name__"))


def authors_of(value: Any) -> set[str]:
    """The sets and packages that wrote a function with its decorators, a class or an object's class."""
    function = inner(value)
    top_packages = set()
    for link in functions_beneath(function):
        top_packages.add(top_package_of_scope(link.__globals__))
        if is_forwarding(link):  # What it leads to is another patch's.
            break
    if type(function) is not FunctionType:
        top_packages.add(top_package_of_class(function if is_class(function) else type(function)))
    return top_packages


def scopes_of(names: Iterable[str]) -> Iterator[Variables]:
    for name in names:
        module = sys.modules.get(name)
        if type(module) is ModuleType:
            yield module.__dict__
        elif is_module(module):
            yield namespace(module)


def once_for_each_import(read: Callable[[Variables], _T]) -> Callable[[Variables], _T]:
    """Remember what was read from a module's code, until the module is imported anew."""
    known: dict[object, tuple[object, _T]] = {}

    @wraps(read)
    def remembered(scope: Variables) -> _T:
        name, spec = scope.get("__name__"), scope.get("__spec__") or scope
        if name not in known or known[name][0] is not spec:
            known[name] = (spec, read(scope))
        return known[name][1]

    return remembered


def source_text(scope: Variables) -> str:
    """A module's source, or an empty string if it cannot be had."""
    with suppress(Exception):  # Any loader may refuse, in any way.
        return scope["__loader__"].get_source(_loaded_as(scope)) or ""
    return ""


@once_for_each_import
def from_imports(scope: Variables) -> list[FromImport] | None:
    """Those at a module's top level. None if its code cannot be had, as in an interactive session."""
    code = _code_of(scope)
    if code is None:
        return None
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    found, origin = [], ""
    for index, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            level, names = steps[index - 2].argval, steps[index - 1].argval
            origin = _absolute(step.argval, level, scope)
            if names == ("*",):
                found.append(FromImport(origin, "*", "*"))
        elif step.opname == "IMPORT_FROM":
            found.append(FromImport(origin, step.argval, steps[index + 1].argval))
    return found


def may_import_from(scope: Variables, packages: Iterable[str]) -> bool:
    """Whether a module's code names one of these packages. Much quicker than reading its imports."""
    code = _code_of(scope)
    return code is not None and not {name.partition(".")[0] for name in code.co_names}.isdisjoint(packages)


def helpers_of(module: str) -> list[str]:
    """A module, and all that it imports from its own set or package, directly or not, at any time."""
    top_package = top_package_of(module)
    found = {module: None}
    waiting = deque([module])
    while waiting:
        for scope in scopes_of([waiting.popleft()]):
            fresh = [
                name for name in _modules_named(scope) if name not in found and top_package_of(name) == top_package
            ]
            found.update(dict.fromkeys(fresh))
            waiting += fresh
    return [name for name in found if name in sys.modules]


def modules_named_in(code: CodeType, scope: Variables) -> Iterator[str]:
    """Every name that an import statement in this code could mean as a module."""
    import_name = dis.opmap["IMPORT_NAME"]
    for part in nested_code(code):
        if import_name not in part.co_code[::2]:
            continue
        for module, level, names in _import_statements(part):
            origin = _absolute(module, level, scope)
            yield origin
            yield from (f"{origin}.{name}" for name in names or ())


def imports_made_by(value: Any) -> Iterator[tuple[str, str | None]]:
    """Each module and name in the import statements of a function, and of those in its module that it names."""
    functions = functions_beneath(inner(value))
    for function in functions:
        scope = function.__globals__
        for module, level, names in _import_statements(function.__code__):
            yield from ((_absolute(module, level, scope), name) for name in names or [None])
        named = (scope.get(name) for name in function.__code__.co_names)
        functions += [
            one for one in named if type(one) is FunctionType and one.__globals__ is scope and one not in functions
        ]


@once_for_each_import
def _modules_named(scope: Variables) -> list[str]:
    code = _code_of(scope)
    return list(dict.fromkeys(modules_named_in(code, scope))) if code else []


def _import_statements(code: CodeType) -> Iterator[tuple[str, int, tuple[str, ...] | None]]:
    # `modulefinder` does this ten times as fast as decoding every instruction would.
    for kind, details in ModuleFinder([]).scan_opcodes(code):
        if kind != "store":
            *level, names, module = cast(Any, details)
            yield module, sum(level), names


def _absolute(module: str, level: int, scope: Variables) -> str:
    try:
        return resolve_name("." * level + module, scope.get("__package__"))
    except ImportError:  # That statement cannot have run.
        return ""


def _loaded_as(scope: Variables) -> str:
    """The name that its loader knows, which differs for a module that runs as `__main__`."""
    return str(getattr(scope.get("__spec__"), "name", scope.get("__name__")))


def _code_of(scope: Variables) -> CodeType | None:
    if scope.get("__spec__") is None:  # A script. Asking its loader for code would write a `.pyc` for it.
        with suppress(*UNPARSABLE):
            return compile(text, "<script>", "exec", dont_inherit=True) if (text := source_text(scope)) else None
        return None
    with suppress(Exception):
        code: CodeType | None = scope["__spec__"].loader.get_code(_loaded_as(scope))
        return code
    return None


# Making `inspect`, pdb and tracebacks read an edited module's text, also under the name of vLLM's own file.
#
# `inspect` finds a class's source through its module's `__file__`, and vLLM makes the help texts of its flags that way.
# `__file__` itself has to stay, since modules find their data files by it.


def show_source(file: str, text: Callable[[], str]) -> None:
    # An entry in `linecache.cache` would last only until someone clears that.
    linecache.updatecache = _read_shown_source
    _shown_sources[file] = text
    linecache.cache.pop(file, None)


def forget_source(file: str) -> None:
    if _shown_sources.pop(file, None) is not None:
        linecache.cache.pop(file, None)


def _read_shown_source(filename: str, module_globals: dict[str, Any] | None = None) -> list[str]:
    if filename not in _shown_sources:
        return _read_from_disk(filename, module_globals)
    text = _shown_sources[filename]()
    lines = io.StringIO(text.removesuffix("\n") + "\n").readlines()
    linecache.cache[filename] = (len(text), None, lines, filename)  # With no time, it is never stale.
    return lines
