"""A plugin's own import hooks: the functions that they run on vLLM's modules, and the modules that they redirect."""

import ast
import builtins
from collections import deque
from collections.abc import Iterator

from mlu_patcher.convert.plugins.lookup import Definitions
from mlu_patcher.convert.plugins.plugin import Context, Module, Unit, names_in
from mlu_patcher.convert.plugins.sites import Site
from mlu_patcher.convert.plugins.statements import is_logging
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.syntax import dotted, text_of

_MACHINERY = ("importlib", "sys", "builtins", "logging", "types", "typing")
_WRAPT = ("wrapt.when_imported", "wrapt.register_post_import_hook")
_UNKNOWN = "it installs an import hook, and source does not show all that it does to which module"


def has_hook(module: Module) -> bool:
    words = ("meta_path", "__import__", *map(syntax.last_name, _WRAPT))
    return any(word in module.mentions for word in words)


def module_parameters(function: syntax.Function, module: Module) -> list[str]:
    """Beside a hook, a function of one argument may be given one of vLLM's modules."""
    names = [parameter.arg for parameter in function.args.args]
    if function.name == "exec_module":
        names = names[-1:]
    is_method = function in module.methods and function.name != "exec_module"
    return names if has_hook(module) and len(names) == 1 and names[0] not in ("self", "cls") and not is_method else []


def is_table_of_hook(value: ast.expr | None, module: Module) -> bool:
    return has_hook(module) and isinstance(value, ast.Dict) and bool(_module_names(value, module))


def registered_by(node: ast.stmt, context: Context, definitions: Definitions) -> list[Unit]:
    """The functions that a statement has run on modules once they are imported, each with its module."""
    module = context.unit.module
    if not has_hook(module):
        return []
    if isinstance(node, ast.FunctionDef):
        uses = [one for one in node.decorator_list if isinstance(one, ast.Call) and one.args]
        names = [context.text(use.args[0]) for use in uses if context.full_name(use.func) in _WRAPT]
        return [_run_on(name, node, module) for name in names if name and node.args.args]
    call = node.value if isinstance(node, ast.Expr) else None
    if isinstance(call, ast.Call) and context.full_name(call.func) in _WRAPT and len(call.args) == 2:
        found, name = definitions.at(call.args[0], context), context.text(call.args[1])
        if found and name and isinstance(found.node, ast.FunctionDef) and found.node.args.args:
            return [_run_on(name, found.node, found.module)]
    hook = _installed_by(node, context)
    return hook.callbacks() if hook else []


def sites_of(node: ast.stmt, context: Context, definitions: Definitions) -> Iterator[Site]:
    """The modules that a hook redirects, and the hook itself if it may do more than is known."""
    module = context.unit.module
    if not has_hook(module) or _hook_object(node, context) is None:
        return
    hook = _installed_by(node, context)
    if hook and hook.callbacks():
        return
    names = {word for word in module.mentions if word.startswith("vllm.")}
    for statement, table in hook.redirections(definitions) if hook else ():
        for key, value in zip(table.keys, table.values, strict=True):
            names.discard(text_of(key) or "")
            yield Site(statement, context.snapshot(), text_of(key) or "", stand_in=text_of(value) or "", part=table)
    if names or hook is None or hook.uses_other_modules():
        yield Site(node, context, "vllm", obstacle=_UNKNOWN)


def _hook_object(node: ast.stmt, context: Context) -> ast.expr | None:
    """What the statement puts on `sys.meta_path`, or in place of `__import__`."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and node.value.args:
        is_added = context.full_name(node.value.func) in ("sys.meta_path.insert", "sys.meta_path.append")
        return node.value.args[-1] if is_added else None
    if isinstance(node, ast.Assign | ast.AugAssign):
        target = node.targets[0] if isinstance(node, ast.Assign) else node.target
        place = target.value if isinstance(target, ast.Subscript) else target
        if isinstance(place, ast.Attribute) and context.full_name(place) in ("sys.meta_path", "builtins.__import__"):
            return node.value
    return None


def _installed_by(node: ast.stmt, context: Context) -> "_Hook | None":
    hook, module = _hook_object(node, context), context.unit.module
    # A finder at the end of the list is never asked for a module that exists.
    if hook is None or "meta_path.append" in ast.unparse(node):
        return None
    if isinstance(hook, ast.Name):
        hook = context.constants.get(hook.id, hook)
    if isinstance(hook, ast.Call) and not hook.args and not hook.keywords:
        hook = hook.func
    definition = module.definitions.get(dotted(hook) or "")
    return _Hook(definition, module) if definition else None


class _Hook:
    """A finder or an `__import__`, with the code of its module that it uses."""

    def __init__(self, definition: syntax.Defining, module: Module) -> None:
        self.definition, self.module = definition, module
        self.code = [definition]
        queue = deque(self.code)
        while queue:
            for name in sorted(names_in(queue.popleft())):
                if name in module.definitions and module.definitions[name] not in self.code:
                    self.code.append(module.definitions[name])
                    queue.append(module.definitions[name])

    def uses_other_modules(self) -> bool:
        """Whether it uses code from the rest of the plugin."""
        package = self.module.name.partition(".")[0]
        origins = (self.module.origins.get(name) for node in self.code for name in names_in(node))
        return any(origin and origin.package == package for origin in origins)

    def callbacks(self) -> list[Unit]:
        """For a finder that picks modules by name alone, and runs code after their own."""
        members = [node for node in self.definition.body if isinstance(node, ast.FunctionDef)]
        find = next((node for node in members if node.name == "find_spec" and len(node.args.args) > 1), None)
        if find is None or not self._decides_by_name_alone(find):
            return []
        chosen, executor = _chosen_by(find, self.module), self._executor(find)
        if chosen is None or executor is None or not executor.args.args:
            return []
        if isinstance(chosen, ast.Dict):
            return self._dispatched(chosen, executor)
        names = _module_names(chosen, self.module)
        if len(names) != 1 or len(self._handovers(executor)) != 1:
            return []
        return [_run_on(names[0], executor, self.module)]

    def _executor(self, find: ast.FunctionDef) -> ast.FunctionDef | None:
        """The function that takes the place of a loader's `exec_module`."""
        functions = [node for code in self.code for node in ast.walk(code) if isinstance(node, ast.FunctionDef)]
        installed = {
            dotted(node.value)
            for node in ast.walk(find)
            if isinstance(node, ast.Assign) and getattr(node.targets[0], "attr", "") == "exec_module"
        }
        candidates = [function for function in functions if function.name in ("exec_module", *installed)]
        return candidates[0] if len(candidates) == 1 else None

    def _handovers(self, executor: ast.FunctionDef) -> list[ast.Call]:
        """The calls that give the module to code that source does not name. One of them runs the module."""
        parameter = executor.args.args[-1].arg
        calls = [node for node in syntax.walk_scope(executor.body) if isinstance(node, ast.Call)]
        calls = [call for call in calls if not is_logging(call) and dotted(call.func) not in ("setattr", "hasattr")]
        given = [call for call in calls if {dotted(one) for one in call.args} & {parameter, f"{parameter}.__dict__"}]
        return [call for call in given if dotted(call.func) not in (*self.module.definitions, "getattr")]

    def _dispatched(self, table: ast.Dict, executor: ast.FunctionDef) -> list[Unit]:
        """For a table of functions by module, where the executor runs the module and then calls one."""
        is_straight = all(isinstance(node, ast.Expr | ast.Assign) for node in executor.body)
        name = next((name for name, value in self.module.assigned.items() if value is table), "")
        is_own = self.module.mentions[name] == sum(_uses_of(name, node) for node in self.code)
        if not is_straight or not is_own or len(self._handovers(executor)) != 2:
            return []
        units = []
        for key, value in zip(table.keys, table.values, strict=True):
            function = self.module.definitions.get(dotted(value) or "")
            if not isinstance(function, ast.FunctionDef) or len(function.args.args) != 1 or not text_of(key):
                return []
            units.append(_run_on(text_of(key) or "", function, self.module))
        return units

    def redirections(self, definitions: Definitions) -> Iterator[tuple[ast.stmt, ast.Dict]]:
        """Tables from vLLM's modules to the plugin's, which only this hook reads."""
        for statement in self.module.tree.body:
            table = getattr(statement, "value", None)
            name = next(syntax.bound_names([statement]), "")
            if not isinstance(table, ast.Dict) or not _module_names(table, self.module):
                continue
            readers = [node for node in self.code if name in names_in(node)]
            is_own = self.module.mentions[name] == sum(_uses_of(name, node) for node in readers)
            loads = any("import_module" in ast.unparse(node) or "find_spec(" in ast.unparse(node) for node in readers)
            names_modules = all(text_of(value) in definitions.modules for value in table.values)
            if (
                is_own
                and loads
                and names_modules
                and all(map(self._decides_by_name_alone, {*readers, self.definition}))
            ):
                yield statement, table

    def _decides_by_name_alone(self, code: syntax.Defining) -> bool:
        """Whether its tests use nothing but its arguments, the names of modules, and Python's import machinery."""
        statements = syntax.walk_scope(code.body) if isinstance(code, ast.FunctionDef) else ast.walk(code)
        nodes = list(statements)
        tests = [node.test for node in nodes if isinstance(node, ast.If | ast.IfExp)]
        tested = {name for test in tests for name in names_in(test)}
        for node in reversed(nodes):
            if isinstance(node, ast.Assign) and tested.intersection(syntax.bound_names([node])):
                tested |= names_in(node.value)
        local = {name for scope in self.module.scopes[code].walk() for name in scope.local_names}
        reads_settings = any(getattr(node, "attr", "") in ("environ", "getenv", "argv") for node in nodes)
        return not reads_settings and all(map(self._is_about_imports, tested - local))

    def _is_about_imports(self, name: str) -> bool:
        if origin := self.module.origins.get(name):
            return origin.package in _MACHINERY
        if name in self.module.assigned:
            return bool(_module_names(self.module.assigned[name], self.module))
        return name in _MACHINERY or hasattr(builtins, name) or self.module.definitions.get(name) is self.definition


def _uses_of(name: str, code: ast.AST) -> int:
    return sum(isinstance(node, ast.Name) and node.id == name for node in ast.walk(code))


def _chosen_by(find: ast.FunctionDef, module: Module) -> ast.expr | None:
    """What `find_spec` compares the module's name with, if that is one thing."""
    parameter = find.args.args[1].arg
    others = [
        node.comparators[0]
        for node in syntax.walk_scope(find.body)
        if isinstance(node, ast.Compare) and dotted(node.left) == parameter
    ]
    return module.assigned.get(dotted(others[0]) or "", others[0]) if len(others) == 1 else None


def _module_names(node: ast.expr, module: Module) -> list[str]:
    """The names in a string, a collection or a table's keys, if all are of vLLM's modules."""
    items = node.keys if isinstance(node, ast.Dict) else getattr(node, "elts", [node])
    names = [text_of(module.assigned.get(getattr(item, "id", ""), item)) or "" for item in items]
    return names if all(name.startswith("vllm.") for name in names) else []


def _run_on(name: str, function: ast.FunctionDef, module: Module) -> Unit:
    return Unit(module, function, objects=((function.args.args[-1].arg, name),))
