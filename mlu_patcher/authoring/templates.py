"""Starting replacements. Each runs at once and, until it is edited, changes nothing."""

import ast
import keyword
from typing import NamedTuple

from mlu_patcher.authoring.copying import Home, copy_function
from mlu_patcher.authoring.python_text import Origin, global_names, import_block, snake_case
from mlu_patcher.check.targets import owner_of
from mlu_patcher.check.workspace import Workspace
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.actions import Action
from mlu_patcher.manifest.fit import Signature
from mlu_patcher.manifest.names import Target
from mlu_patcher.source.read import syntax
from mlu_patcher.source.read.code import code_lines, statement_of
from mlu_patcher.source.read.symbols import Symbol, shape_of


class Starter(NamedTuple):
    name: str
    text: str


def starter(target: Target, action: Action, symbol: Symbol | None, workspace: Workspace) -> Starter:
    name = short_name(target)
    if not action.installs:
        return Starter(
            name, f'def {name}(target):\n    """Called once with the target, when its module is imported."""\n'
        )
    if symbol is None:
        owner = owner_of(target, workspace).symbol
        first = "self" if target.key is None and owner and owner.kind == "class" else ""
        return Starter(name, f'def {name}({first}):\n    """New: vLLM does not have this."""\n')
    if action.decorates:
        return Starter(f"wrap_{name}", _decorator(f"wrap_{name}", symbol, workspace))
    if symbol.kind == "class":
        base = symbol.path[0]
        body = f'class Patched{symbol.path[-1]}({".".join(symbol.path)}):\n    """Takes the place of its base."""\n'
        return Starter(f"Patched{symbol.path[-1]}", _module("", [(base, Origin(symbol.module, base))], body))
    statement = statement_of(code_lines(workspace.resolver, symbol))
    if isinstance(statement, syntax.Function):
        name = symbol.path[0] if len(symbol.path) == 1 and len(target.path) == 1 else name
        code, imports, licence = copy_function(workspace.resolver, symbol, name)
        return Starter(
            name, _module(f"{licence}# Copied from {symbol}, vLLM {workspace.release.version}.\n", imports, code)
        )
    value = getattr(statement, "value", None)
    if value is None:
        raise PatchError(f"`{target}` has no source to copy: use `--action wrap`, or write its entry by hand")
    home, code = Home(workspace.resolver, symbol.module), f"{name} = {ast.unparse(value)}\n"
    return Starter(name, _module(home.licence, home.imports_for(global_names(code) - {name}), code))


def short_name(target: Target) -> str:
    name = snake_case(*target.path, *([] if target.key is None else [str(target.key).rpartition(":")[2]]))
    return f"patched_{name}" if keyword.iskeyword(name) or name[0].isdigit() else name


def _module(heading: str, imports: list[tuple[str, Origin]], code: str) -> str:
    above = "\n".join(filter(None, [heading, import_block(imports)]))
    return f"{above}\n\n{code}" if above else code


def _decorator(name: str, symbol: Symbol, workspace: Workspace) -> str:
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
    imports += [("wraps", Origin("functools", "wraps")), *[(maker, Origin("contextlib", maker))] * bool(maker)]
    decorators = "".join(f"    @{decorator}\n" for decorator in filter(None, [maker, f"wraps({original})"]))
    definition = f"{'async ' * shape.flavour.startswith('async')}def wrapper({heading})"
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
    spelled = {"*": "*{0}", "**": "**{0}", "keyword": "{0}={0}"}
    return ", ".join(spelled.get(parameter.kind, "{0}").format(parameter.name) for parameter in signature)
