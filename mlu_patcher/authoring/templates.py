"""Starting replacements. Each runs at once and, until it is edited, changes nothing."""

import ast
import keyword
from contextlib import suppress
from typing import NamedTuple

from mlu_patcher import syntax
from mlu_patcher.authoring.copying import HomeModule, copy_function
from mlu_patcher.authoring.deriving import excerpts
from mlu_patcher.authoring.import_text import Origin, import_block, with_absolute_imports
from mlu_patcher.authoring.python_text import global_names, snake_case
from mlu_patcher.check.targets import owner_of
from mlu_patcher.check.workspace import Workspace
from mlu_patcher.editing import matching
from mlu_patcher.editing.definitions import blocks_of
from mlu_patcher.editing.places import ends, statements
from mlu_patcher.editing.places.base import Unfit
from mlu_patcher.editing.text import Source
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.actions import Action
from mlu_patcher.manifest.fit import Signature
from mlu_patcher.manifest.names import Target
from mlu_patcher.manifest.patch import Edit
from mlu_patcher.source.read.code import code_lines, statement_of
from mlu_patcher.source.read.symbols import Symbol, shape_of


class Starter(NamedTuple):
    """A module's text, and the name of the replacement in it."""

    name: str
    text: str


def starter(target: Target, action: Action, symbol: Symbol | None, workspace: Workspace) -> Starter:
    """The replacement to start from. `symbol` is upstream's definition, or None if the patch adds the target."""
    if target.is_module:
        return Starter("", _whole_module(symbol, workspace))
    name = short_name(target)
    if not action.installs:
        text = f'def {name}(target):\n    """Called once with the target, when its module is imported."""\n'
        return Starter(name, text)
    if symbol is None:
        return _new_function(name, target, workspace)
    if action.decorates:
        return Starter(f"wrap_{name}", _decorator(f"wrap_{name}", symbol, workspace))
    if symbol.kind == "class":
        return _subclass(symbol)
    return _copy(name, target, symbol, workspace)


def starting_edit(target: Target, workspace: Workspace) -> Edit:
    """For a function, its last statement that is short and unambiguous, in the place of itself."""
    search = matching.search_in(Source(workspace.resolver.text(target.module)), target.path)
    if target.key is not None or not search.roots:
        raise PatchError(f"`{target}` has no source of its own to edit")
    with suppress(Unfit):
        if not isinstance(search.roots[0], syntax.Function) and ends.end_of(search):
            return Edit(None, 1, "append", "# The new code goes here.")
    nodes = [node for node in statements.all_statements(search.roots) if isinstance(node, ast.stmt)]
    simple = [node for node in nodes if not any(blocks_of(node)) and not syntax.is_text_statement(node)]
    for node in sorted(simple or nodes, key=lambda node: (node.lineno != node.end_lineno, -node.lineno)):
        find = excerpts.of_statements(search.source, [node])
        if len(matching.places_of(search, find)) == 1:
            return Edit(find, 1, "replace", find)
    find = excerpts.of_statements(search.source, nodes[:1])
    return Edit(find, len(matching.places_of(search, find)), "replace", find)


def _whole_module(symbol: Symbol | None, workspace: Workspace) -> str:
    if symbol is None:
        return '"""New: vLLM does not have this."""\n'
    return with_absolute_imports(workspace.resolver.text(symbol.module), workspace.resolver.package_of(symbol.module))


def _new_function(name: str, target: Target, workspace: Workspace) -> Starter:
    owner = owner_of(target, workspace).symbol
    is_method = target.key is None and owner and owner.kind == "class"
    parameters = "self" if is_method else ""
    return Starter(name, f'def {name}({parameters}):\n    """New: vLLM does not have this."""\n')


def _subclass(symbol: Symbol) -> Starter:
    name, outermost = f"Patched{symbol.path[-1]}", symbol.path[0]
    body = f'class {name}({".".join(symbol.path)}):\n    """Takes the place of its base."""\n'
    return Starter(name, _module("", [(outermost, Origin(symbol.module, outermost))], body))


def _copy(name: str, target: Target, symbol: Symbol, workspace: Workspace) -> Starter:
    """Upstream's function, or the expression that it assigns."""
    statement = statement_of(code_lines(workspace.resolver, symbol))
    if isinstance(statement, syntax.Function):
        if len(symbol.path) == 1 and len(target.path) == 1:
            name = symbol.path[0]
        code, imports, licence = copy_function(workspace.resolver, symbol, name)
        heading = f"{licence}# Copied from {symbol}, vLLM {workspace.release.version}.\n"
        return Starter(name, _module(heading, imports, code))
    value = getattr(statement, "value", None)
    if value is None:
        raise PatchError(f"`{target}` has no source to copy: use `--action wrap`, or write its entry by hand")
    home = HomeModule(workspace.resolver, symbol.module)
    code = f"{name} = {ast.unparse(value)}\n"
    return Starter(name, _module(home.licence, home.imports_for(global_names(code) - {name}), code))


def short_name(target: Target) -> str:
    """A name for the replacement and its module, made from the target's."""
    parts = list(target.path) or [target.module.rpartition(".")[2]]
    if target.key is not None:
        parts.append(str(target.key).rpartition(":")[2])
    name = snake_case(*parts)
    return f"patched_{name}" if keyword.iskeyword(name) or name[0].isdigit() else name


def _module(heading: str, imports: list[tuple[str, Origin]], code: str) -> str:
    above = "\n".join(filter(None, [heading, import_block(imports)]))
    return f"{above}\n\n{code}" if above else code


def _decorator(name: str, symbol: Symbol, workspace: Workspace) -> str:
    """A module with a decorator whose wrapper is called as the target is, and passes everything on."""
    if symbol.kind != "function":
        return f'def {name}(original):\n    """Gets the value once; returns the new one."""\n    return original\n'
    shape = shape_of(symbol.definition)
    heading, imports = _parameters(symbol, workspace)
    original = "original" if "original" not in {parameter.name for parameter in shape.signature} else "wrapped"
    call = f"{original}({_arguments(shape.signature)})"
    maker, body = {
        "plain": ("", f"return {call}"),
        "async": ("", f"return await {call}"),
        "async generator": ("", f"async for item in {call}:\n            yield item"),
        "context manager": ("contextmanager", f"with {call} as value:\n            yield value"),
        "async context manager": ("asynccontextmanager", f"async with {call} as value:\n            yield value"),
    }[shape.flavour]
    imports.append(("wraps", Origin("functools", "wraps")))
    decorators = f"    @wraps({original})\n"
    if maker:
        imports.append((maker, Origin("contextlib", maker)))
        decorators = f"    @{maker}\n{decorators}"
    definition = f"def wrapper({heading})"
    if shape.flavour.startswith("async"):
        definition = f"async {definition}"
    return _module(
        "", imports, f"def {name}({original}):\n{decorators}    {definition}:\n        {body}\n\n    return wrapper\n"
    )


def _parameters(symbol: Symbol, workspace: Workspace) -> tuple[str, list[tuple[str, Origin]]]:
    """Upstream's parameters with their defaults, and without annotations, which would need imports."""
    if not isinstance(statement_of(code_lines(workspace.resolver, symbol)), syntax.Function):
        return str(symbol.definition.signature)[1:-1].replace("=...", "=None"), []
    copy = copy_function(workspace.resolver, symbol, "copy")
    function = syntax.parse(copy.code).body[0]
    assert isinstance(function, syntax.Function)
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    heading = ast.unparse(function.args)
    needed = global_names(f"def copy({heading}): pass")
    return heading, [(alias, origin) for alias, origin in copy.imports if alias in needed]


def _arguments(signature: Signature) -> str:
    """The arguments that pass each parameter on."""
    spelled = {"*": "*{0}", "**": "**{0}", "keyword": "{0}={0}"}
    return ", ".join(spelled.get(parameter.kind, "{0}").format(parameter.name) for parameter in signature)
