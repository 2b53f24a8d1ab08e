"""Where a plugin begins to run: the files that the user named, its entry points, and the classes that vLLM loads."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from mlu_patcher.convert.plugins.context import Unit
from mlu_patcher.convert.plugins.definitions import Defined, Definitions
from mlu_patcher.convert.plugins.plugin import Module
from mlu_patcher.pycode import syntax

_GROUPS = ("vllm.platform_plugins", "vllm.general_plugins")  # In the order in which vLLM loads them.
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
# What vLLM calls in every run, by the ending of the name of its base class.
_ALWAYS_CALLED = {
    "Platform": ("pre_register_and_update", "check_and_update_config", "import_kernels"),
    "WorkerBase": ("__init__", "init_device", "load_model"),
    "Worker": ("__init__", "init_device", "load_model"),
}


class Start(NamedTuple):
    unit: Unit
    remark: str = ""  # For the user, if a patch depends on this start.
    needs_platform: bool = False  # It runs only if vLLM uses the plugin's platform.


def starts_of(sources: Sequence[Path], definitions: Definitions) -> list[Start]:
    modules = definitions.modules
    named = {source.resolve() for source in sources}
    starts = [Start(Unit(module)) for module in modules.values() if _is_named(module, named)]
    declared = declared_entry_points(modules)
    for reference in declared:
        home, _, name = reference.partition(":")
        starts.append(Start(Unit(modules[home])))
        if (found := definitions.in_module(modules[home], name)) and isinstance(found.node, ast.FunctionDef):
            starts.append(Start(Unit(found.module, found.node)))
    if not declared:
        starts += _assumed_entry_points(modules)
    return [*starts, *_loaded_classes(definitions)]


def _is_named(module: Module, named: set[Path]) -> bool:
    if module.path.name == "__init__.py":
        return module.path in named or module.path.parent in (module.root, *named)
    return module.path in named or module.name in ("sitecustomize", "usercustomize")


def declared_entry_points(modules: Mapping[str, Module]) -> list[str]:
    """As `module:function`. The checkout's own files count before what is installed, which may be older."""
    texts = []
    for root in dict.fromkeys(module.root for module in modules.values()):
        files = [folder / name for folder in root.parents[:2] for name in _PROJECT_FILES]
        files = [path for path in files if path.is_file()] or sorted(root.parent.glob("*-info/entry_points.txt"))
        texts += [path.read_text("utf-8", "replace") for path in files]
    found = [reference for group in _GROUPS for text in texts for reference in _references(group, text)]
    if not any(reference.partition(":")[0] in modules for reference in found):
        found = [point.value for group in _GROUPS for point in metadata.entry_points(group=group)]
    return [reference for reference in dict.fromkeys(found) if reference.partition(":")[0] in modules]


def _references(group: str, text: str) -> Iterator[str]:
    """All four formats put `module:function` after the group's name, and end the group at a bracket or another."""
    text = re.sub(r"#.*", "", text)
    for heading in re.finditer(re.escape(group) + r"""["']?\]?""", text):
        rest = text[heading.end() :]
        is_setup_cfg = re.match(r"\s*=[ \t]*\n", rest)
        section = re.split(r"\n(?=\S)" if is_setup_cfg else r"""\n\s*\[[\w"]|[\]}]|["']\s*:""", rest.lstrip("\"': "))[0]
        for home, name in re.findall(r"""=\s*["']?([\w.]+)\s*:\s*(\w+)""", section):
            yield f"{home}:{name}"


def _assumed_entry_points(modules: Mapping[str, Module]) -> Iterator[Start]:
    """An installed copy comes without its project's files, so vLLM's convention for their names has to do."""
    for module in modules.values():
        if module.path != module.root / "__init__.py":
            continue
        for name, node in module.definitions.items():
            is_conventional = name == "register" or name.startswith("register_")
            if not is_conventional or not isinstance(node, ast.FunctionDef) or node.args.args:
                continue
            if not _is_called_in(module, name):
                remark = f"no entry point is declared, so vLLM is assumed to call `{module.name}:{name}`"
                yield Start(Unit(module, node), remark)


def _is_called_in(module: Module, name: str) -> bool:
    """A function that imports a namesake and calls that does not call itself."""
    others = [node for node in module.tree.body if node is not module.definitions[name]]
    return any(isinstance(node, ast.Name) and node.id == name for other in others for node in ast.walk(other))


def _loaded_classes(definitions: Definitions) -> Iterator[Start]:
    """The platform and the worker, which vLLM is given by name. Of several, source does not show which is used."""
    strings = (word.replace(":", ".") for word in definitions.mentions if "." in word)
    classes = list(dict.fromkeys(filter(None, map(definitions.named, strings))))
    for methods in dict.fromkeys(_ALWAYS_CALLED.values()):
        candidates = [found for found in classes if _always_called(found) == methods]
        if len(candidates) != 1:
            continue
        module, node = candidates[0]
        remark = f"some patches went in only when vLLM used `{node.name}`, and now go in with their targets"
        yield Start(Unit(module), remark, needs_platform=True)
        for method in node.body:
            if isinstance(method, ast.FunctionDef) and method.name in methods:
                yield Start(Unit(module, method), remark, needs_platform=True)


def _always_called(defined: Defined) -> tuple[str, ...]:
    for base in getattr(defined.node, "bases", ()):
        written = syntax.dotted(base) or ""
        origin = defined.module.origins.get(written.partition(".")[0])
        if origin and origin.package == "vllm":
            name = syntax.last_name(written if "." in written else origin.full_name)
            return _ALWAYS_CALLED.get(name, ())
    return ()
