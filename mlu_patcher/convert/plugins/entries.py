"""One site as a manifest's entry: its target, what it puts there, its action and its guards."""

import ast
import copy
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from mlu_patcher.analysis.names.symbols import Answer, Symbol, shape_of
from mlu_patcher.check.patches.fields import field_of
from mlu_patcher.check.patches.targets import owner_of
from mlu_patcher.convert.new import short_name
from mlu_patcher.convert.placement import guard_for
from mlu_patcher.convert.plugins.guards import DraftGuards, Generate, guards_for, imports_for
from mlu_patcher.convert.plugins.lifting import Lifted, local_needs
from mlu_patcher.convert.plugins.lookup import Lookup
from mlu_patcher.convert.plugins.order import Order
from mlu_patcher.convert.plugins.plugin import COMPUTED, Module, Unconvertible, names_in
from mlu_patcher.convert.plugins.reach import is_held_in_its_module
from mlu_patcher.convert.plugins.sites import Site, is_yaml_literal
from mlu_patcher.manifest.names import Reference, Target
from mlu_patcher.manifest.patch import ADD, EDIT, REPLACE, WRAP, Action, Edit, Patch
from mlu_patcher.manifest.versions import admits, end_before, parse_guard
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import is_builtin, snake_case
from mlu_patcher.pycode.imports import Origin, import_block, imports_that_run
from mlu_patcher.pycode.scopes import global_names


class Supply(NamedTuple):
    """A replacement, or with None the literal `value`."""

    replacement: str | None
    value: object = None
    is_wrap: bool = False
    edits: tuple[Edit, ...] = ()


class SiteReader:
    """Reads a site's two sides against the source of vLLM and of the plugin."""

    def __init__(
        self, lookup: Lookup, lifted: Mapping[Site, Lifted], name_of: Callable[[Module], str], generate: Generate
    ) -> None:
        self.modules, self.release, self.own_packages = lookup.modules, lookup.release, lookup.own_packages
        self.symbol, self.lifted, self.name_of, self.generate = lookup.symbol, lifted, name_of, generate
        self._who_lacks = lookup.who_lacks
        self._lifted_modules: dict[Lifted, tuple[str, str]] = {}

    def target(self, site: Site) -> Target:
        """What the site patches."""
        if obstacle := site.context.obstacle or site.obstacle:
            raise Unconvertible(obstacle)
        if site.seen:
            return site.seen
        if site.has_computed_owner:
            raise Unconvertible("the owner is computed")
        if site.stand_in:
            return Target(site.owner, ())
        if site.owner.startswith("importlib."):
            raise Unconvertible("it changes how Python imports, so source does not show all that it patches")
        self._require_source(site.owner.partition(".")[0])
        owner = self._reference(site.owner)
        if site.name is not None:
            if not site.name.isidentifier():
                raise Unconvertible(f"`{site.name}` is not a name that a manifest can hold")
            if site.name in ("__bases__", "__class__"):
                raise Unconvertible(f"it sets `{site.name}`, which is no member: write an `action: call` patch")
            if owner.path and site.name.startswith("__") and not site.name.endswith("__"):
                raise Unconvertible(f"outside its class `{site.name}` is not the private name that a manifest means")
            return Target(owner.module, (*owner.path, site.name))
        assert site.key is not None
        if not owner.path:
            raise Unconvertible(f"`{site.owner}` is a module, not a table")
        return Target(owner.module, owner.path, self._key(site, site.key))

    def supply(self, site: Site, target: Target) -> Supply:
        """What the site puts there."""
        if site.stand_in:
            return self._whole_module(site)
        value = site.value
        assert value is not None
        if isinstance(value, ast.Name) and value.id in site.context.unknown_locals and not local_needs(site):
            value = site.context.constants.get(value.id, value)  # A variable of a loop that was unrolled.
            site = replace(site, value=value)
        if is_yaml_literal(value):
            return Supply(None, ast.literal_eval(value))
        if site.seen:
            return self._supply_by_name(site, value)
        self._refuse_unstable_names(site, value)
        existing = self.release.target(target).symbol
        binding = shape_of(existing.definition).binding if existing else None
        if decorator := _decorator_of_target(value, site, binding):
            return Supply(self._named(site, decorator), is_wrap=True)
        self._refuse_change_of_kind(site, value, binding)
        self._refuse_bound_classmethod(site, value)
        value = _without_binding(value, site, binding)
        if not syntax.dotted(value):
            return self._generated(site, target, value, binding)
        is_vllms = (site.context.full_name(value) or "").startswith("vllm.")
        if is_vllms and site.context.caught and self._who_lacks(site.context.full_name(value) or ""):
            raise Unconvertible(f"it runs only if `{ast.unparse(value)}` exists, and this vLLM lacks that")
        if is_vllms and self.release.target(target).state != "present":
            raise Unconvertible("it keeps one of vLLM's own objects under another name, which works as it is")
        return self._supply_by_name(site, value)

    def _supply_by_name(self, site: Site, value: ast.expr) -> Supply:
        name = ast.unparse(value)
        if site in self.lifted and name in self.lifted[site].wraps:
            return Supply(f"{self._lifted_module(site)}:wrap_{name.strip('_')}", is_wrap=True)
        return Supply(self._named(site, value))

    def _whole_module(self, site: Site) -> Supply:
        module = self.modules.get(site.stand_in)
        if module is None:
            raise Unconvertible(f"it replaces a whole module with `{site.stand_in}`, which is no file of the plugin")
        origins = imports_that_run(module.tree, module.package)
        if any(f"{origin.full_name}.".startswith(f"{site.owner}.") for origin in origins):
            raise Unconvertible(f"`{module.name}` imports the module that it replaces: write edits")
        return Supply(self.name_of(module))

    def _refuse_change_of_kind(self, site: Site, value: ast.expr, binding: str | None) -> None:
        """In a manifest a plain function takes on its target's kind, and in an assignment it does not."""
        if binding and isinstance(value, ast.Call) and self._own_definition(site, value.func) and not site.is_hijack:
            raise Unconvertible(
                f"source does not show what it puts in place of a {binding}, which a manifest would keep"
            )
        function = value if isinstance(value, ast.Lambda) else self._own_definition(site, value)
        if not isinstance(function, ast.Lambda | syntax.Function) or getattr(function, "decorator_list", None):
            return
        if binding is None or site.is_hijack:
            return
        # A function in a static method's place gets the same arguments, unless it is called on an instance.
        if binding != "staticmethod" or [one.arg for one in function.args.args[:1]] == ["self"]:
            raise Unconvertible(f"it turns a {binding} into a method, and a manifest would keep it a {binding}")

    def _refuse_bound_classmethod(self, site: Site, value: ast.expr) -> None:
        """After `Theirs.m = Ours.m` its `cls` is `Ours`, and a manifest would make that `Theirs`."""
        if not isinstance(value, ast.Attribute) or site.is_hijack:
            return
        holder = self._own_definition(site, value.value)
        for member in holder.body if isinstance(holder, ast.ClassDef) else ():
            if isinstance(member, syntax.Function) and member.name == value.attr and member.args.args:
                is_classmethod = "classmethod" in map(syntax.dotted, member.decorator_list)
                if is_classmethod and member.args.args[0].arg in names_in(member):
                    raise Unconvertible(f"`{ast.unparse(value)}` uses its own class, and a manifest would pass vLLM's")

    def _own_definition(self, site: Site, value: ast.expr) -> syntax.Defining | None:
        name, around = syntax.dotted(value) or "", site.context.unit.function
        module_name, _, imported = (site.context.full_name(value) or "").rpartition(".")
        if module_name in self.modules:
            return self.modules[module_name].definitions.get(imported)
        if around and name in site.context.local_names:
            nested = (one for one in syntax.walk_scope(around.body) if isinstance(one, syntax.Defining))
            return next((one for one in nested if one.name == name), None)
        return site.module.definitions.get(name)

    def _lifted_module(self, site: Site) -> str:
        """The generated module with the local names that the site needs."""
        lifted, unit = self.lifted[site], site.context.unit
        if lifted.obstacle:
            raise Unconvertible(lifted.obstacle)
        if lifted not in self._lifted_modules:
            module = lifted.module or site.module
            code = lifted.text(module) if lifted.statements or lifted.parts else ""
            wanted = global_names(code).union(*map(local_needs, lifted.sites))
            code = "".join(f"{name} = {source}\n" for name, source in unit.literals if name in wanted) + code
            local = [*lifted.imports, *(pair for one in lifted.sites for pair in one.context.local_imports.items())]
            imports = imports_for(code, module, self.name_of, local)
            imports += [pair for pair in module.top_level_imports if pair[1].module == "__future__"]
            stem = snake_case(module.file.stem, unit.function.name if unit.function else "_".join(lifted.wraps))
            stem = ast.unparse(site.value) if lifted.parts and not lifted.module and site.value else stem
            self._lifted_modules[lifted] = stem, f"{import_block(imports)}\n\n{code}".lstrip()
        return self.generate(*self._lifted_modules[lifted])

    def _require_source(self, package: str) -> None:
        if package == "vllm" or package in self.own_packages:
            return
        self.release.include(package, None)
        if package not in self.release.resolver.trees:
            raise Unconvertible(f"it patches `{package}`, which is not vLLM and is not installed here")

    def _reference(self, full_name: str) -> Reference:
        """A full name by where it is defined, since a patch on a re-export would wait for the re-exporting module."""
        parts = full_name.split(".")
        for length in range(len(parts), 0, -1):
            symbol = self.symbol(".".join(parts[:length]))
            if symbol and symbol.kind != "external" and (length == len(parts) or symbol.kind == "value"):
                return Reference(symbol.module, (*symbol.path, *parts[length:]))
        raise Unconvertible(f"`{full_name}` cannot be found in the source of vLLM {self.release.label}")

    def _key(self, site: Site, key: ast.expr) -> str | int | Reference:
        if (text := site.context.text(key)) is not None:
            return text
        if isinstance(key, ast.Constant) and type(key.value) is int:
            return key.value
        name = syntax.dotted(key)
        if not name or name.partition(".")[0] in site.context.unknown_locals:
            raise Unconvertible("the key is computed")
        module, _, path = self._named(site, key).partition(":")
        if module.startswith("."):
            raise Unconvertible("the key is defined in a file that has no importable name")
        return Reference(module, tuple(path.split(".")))

    def _refuse_unstable_names(self, site: Site, value: ast.expr) -> None:
        """A manifest sees the module's names as they are once it has run, not as they were at the site."""
        mentioned = global_names(value) - set(syntax.bound_names([value]))
        is_in_function = site.context.unit.function is not None
        known = {name for name in mentioned if COMPUTED not in site.context.aliases.get(name, COMPUTED)}
        if not syntax.dotted(value):  # Generated code would take such a name from the module.
            known -= site.module.imported_anew
        for name in sorted(mentioned - known):
            if name in site.context.local_names:
                if site not in self.lifted:
                    raise Unconvertible(f"`{name}` is a local name, which a manifest cannot reach")
            elif name in site.module.variables:
                raise Unconvertible(f"`{name}` is a variable that other code assigns to")
            elif site.module.is_rebound_after(name, 0 if is_in_function else site.statement.end_lineno or 0):
                raise Unconvertible(
                    f"`{name}` means something else by the end of the module: give it a name of its own"
                )

    def _named(self, site: Site, node: ast.expr) -> str:
        """Where it is defined, if it is a function or class; else the name as the site's module has it."""
        written, full_name = syntax.dotted(node) or "", site.context.full_name(node)
        symbol = self.symbol(full_name) if full_name else None
        if symbol and _can_be_named_where_defined(symbol, written):
            defining = self.modules.get(symbol.module)
            return f"{self.name_of(defining) if defining else symbol.module}:{'.'.join(symbol.path)}"
        root = written.partition(".")[0]
        if root in local_needs(site):
            return f"{self._lifted_module(site)}:{written}"
        if origin := site.context.local_imports.get(root) if site.seen else None:
            return f"{origin.module}:{written}"
        if root in site.context.local_names and full_name:
            return str(self._reference(full_name))
        is_own = site.module.bindings[root] or (site.module.stars and not is_builtin(root))
        return f"{self.name_of(site.module)}:{written}" if is_own else f"builtins:{written}"

    def _generated(self, site: Site, target: Target, value: ast.expr, binding: str | None) -> Supply:
        """A generated module for an expression. One that uses the target is a wrap."""
        uses = []

        class Original(ast.NodeTransformer):
            def visit(self, node: ast.AST) -> ast.AST:
                if isinstance(node, ast.expr) and site.is_target(node):
                    uses.append(node)
                    return ast.Name("property(original)" if binding == "property" else "original")
                return self.generic_visit(node)

        expression, name = ast.unparse(Original().visit(copy.deepcopy(value))), short_name(target)
        if uses and (binding in ("classmethod", "cached_property") or re.search(r"\.(fset|fdel|setter)\b", expression)):
            raise Unconvertible(f"it builds on the original {binding} itself: write an `action: wrap` patch")
        code = f"def {name}(original):\n    return {expression}\n" if uses else f"replacement = {expression}\n"
        # The function is renamed for this, so that it does not hide a name of the plugin's that it uses.
        unnamed = code.replace(f"def {name}", "def _").replace("replacement = ", "", 1)
        local = [
            *site.context.local_imports.items(),
            *((one, Origin(self._lifted_module(site), one)) for one in local_needs(site) & global_names(unnamed)),
        ]
        for unknown in sorted(global_names(unnamed) & site.context.local_names - dict(local).keys()):
            raise Unconvertible(f"`{unknown}` is a local name, which a manifest cannot reach")
        imports = imports_for(unnamed, site.module, self.name_of, local)
        if name in dict(imports):
            code, name = code.replace(f"def {name}", f"def wrap_{name}"), f"wrap_{name}"
        heading = import_block(imports)
        module = self.generate(f"{name}_patch", f"{heading}\n\n{code}".lstrip())
        return Supply(f"{module}:{name if uses else 'replacement'}", is_wrap=bool(uses))


def _as_simple_call(value: ast.expr) -> ast.Call | None:
    """The value if it has the form `name(argument)`."""
    if isinstance(value, ast.Call) and len(value.args) == 1 and not value.keywords and syntax.dotted(value.func):
        return value
    return None


def _decorator_of_target(value: ast.expr, site: Site, binding: str | None) -> ast.expr | None:
    """The `decorate` of `target = decorate(target)`, if `action: wrap` would call it in the same way."""
    call = _as_simple_call(value)
    if call is None or not site.is_target(call.args[0]) or binding not in (None, "staticmethod"):
        return None
    if syntax.last_name(ast.unparse(call.func)) in ("staticmethod", "classmethod", "property"):
        return None
    return call.func


def _without_binding(value: ast.expr, site: Site, binding: str | None) -> ast.expr:
    """The `f` of `classmethod(f)` on a classmethod, and so on: a replacement takes on its target's kind."""
    call = _as_simple_call(value)
    if call is None or site.is_target(call.args[0]):
        return value
    if syntax.last_name(ast.unparse(call.func)) == binding and syntax.dotted(call.args[0]):
        return call.args[0]
    return value


def _can_be_named_where_defined(symbol: Symbol, written: str) -> bool:
    if not symbol.path:
        return False
    if symbol.kind == "external":
        return True
    return symbol.kind in ("function", "class") and symbol.path[-1] == written.rpartition(".")[2]


@dataclass(eq=False)
class ConvertedSite:
    """One patch in the making, with the sites that it takes the place of."""

    sites: list[Site]
    target: Target
    action: Action
    supply: Supply
    guards: DraftGuards
    scope: str | None = None
    overrides: str | None = None
    based_on: str | None = None
    remarks: list[str] = field(default_factory=list)
    mismatches: list[str] = field(default_factory=list)  # Those of the remarks that may be bugs in the plugin.
    may_be_new: bool = False  # Source does not show whether the target exists.

    def entries(self) -> list[dict[str, object]]:
        """Where the target may or may not exist there are two, of which the runtime applies the one that fits."""
        entry = self.entry()
        if not self.may_be_new:
            return [entry]
        ignored = set(self.guards.ignore)
        adding = {"action": ADD.as_written, "ignore": sorted({*ignored, "target-exists"}), "overrides": None}
        return [{**entry, "ignore": sorted({*ignored, "target-missing"})}, {**entry, **adding}]

    def entry(self) -> dict[str, object]:
        guards, supply = self.guards, self.supply
        supplied = {"replacement": supply.replacement} if supply.replacement else {"value": supply.value}
        return {
            "target": str(self.target),
            "vllm": ",".join(dict.fromkeys(guards.versions)),
            "based_on": self.based_on,
            "env": guards.env,
            "when": guards.when,
            "action": None if supply.edits else self.action.as_written,
            **({"edits": list(supply.edits)} if supply.edits else supplied),
            "scope": self.scope,
            "overrides": self.overrides,
            "ignore": sorted(set(guards.ignore)),
        }


class Drafter:
    def __init__(
        self,
        lookup: Lookup,
        order: Order,
        lifted: Mapping[Site, Lifted],
        name_of: Callable[[Module], str],
        generate: Generate,
    ) -> None:
        self.release, self.order, self.name_of, self.generate = lookup.release, order, name_of, generate
        self.lifted = lifted
        self.reader = SiteReader(lookup, lifted, name_of, generate)

    def draft(self, site: Site) -> ConvertedSite:
        ways = [] if site.module.is_test else self.order.ways_to(site)
        target = self.reader.target(site)
        supply = self.reader.supply(site, target)
        if not site.seen:
            self._refuse_changing_state(site)
            self._refuse_field(target)
        guards = guards_for(site, ways, self.name_of, self.generate)
        answer = self.release.target(target)
        owner = None if target.is_module else owner_of(target, self.release).symbol
        # The kind of thing that has the target as an attribute. A table's entry has none.
        owner_kind = owner.kind if owner and target.key is None else None
        if owner_kind == "value" and target.package != "vllm":
            raise Unconvertible(f"it sets an attribute of an object in `{target.package}`, which source cannot show")
        converted = ConvertedSite([site], target, REPLACE, supply, guards, remarks=list(guards.remarks))
        self._choose_action(converted, answer, is_for_this_vllm=self._pin_to_release(converted))
        if guards.may_be_absent:
            guards.ignore.append("target-missing")
        if owner_kind == "module" and answer.symbol and answer.symbol.module != target.module:
            converted.scope = "module"  # The plugin changed only this module's copy of an imported name.
        elif answer.symbol and answer.symbol.kind in ("function", "class") and not answer.inherited and owner_kind:
            is_held = is_held_in_its_module(answer.symbol, self.release.resolver.text(answer.symbol.module))
            converted.scope = "module" if is_held else None
        return converted

    def draft_edits(self, sites: list[Site], patch: Patch) -> ConvertedSite:
        """The sites have the same conditions."""
        guards = guards_for(sites[0], [()], self.name_of, self.generate)
        guards.ignore += patch.ignore
        converted = ConvertedSite(sites, patch.target, EDIT, Supply(None, edits=patch.edits), guards)
        converted.overrides, converted.remarks = patch.overrides, list(guards.remarks)
        self._pin_to_release(converted)
        return converted

    def _refuse_field(self, target: Target) -> None:
        owner = owner_of(target, self.release).symbol if len(target.path) > 1 and target.key is None else None
        if owner and owner.kind == "class" and field_of(owner, target.name, self.release.resolver):
            raise Unconvertible("an assignment leaves the field's default as it is, and a patch would change that")

    def _refuse_changing_state(self, site: Site) -> None:
        """The runtime computes a replacement at another time than the site did."""
        for value in self.values_of(site):
            if changed := self.order.scanner.state.read_for(value, site.context):
                raise Unconvertible(f"its value is computed from `{changed}`, which the plugin sets itself")

    def values_of(self, site: Site) -> Iterator[ast.expr]:
        """Its own, and those of the assignments that move with it."""
        moving = sorted(self.lifted[site].statements, key=lambda node: node.lineno) if site in self.lifted else []
        return filter(None, [site.value, *(getattr(node, "value", None) for node in moving)])

    def _pin_to_release(self, converted: ConvertedSite) -> bool:
        """Guard it for the vLLM that it was read against. False if the plugin meant it for another."""
        guards, version = converted.guards, self.release.version
        if version and not all(admits(parse_guard(guard), version) for guard in guards.versions):
            converted.remarks.append("it is for another vLLM, so it has no `based_on`")
            guards.ignore += (
                ["unported"] if any(end_before(parse_guard(one), version) for one in guards.versions) else []
            )
            return False
        if converted.target.package == "vllm":
            guard = guard_for(self.release)
            guards.versions = [guard] if guard else guards.versions
            converted.based_on = self.release.source.as_baseline
        return True

    def _choose_action(self, converted: ConvertedSite, answer: Answer, *, is_for_this_vllm: bool) -> None:
        """Set the action. A test of whether the target exists shows what the plugin meant, whatever this vLLM has."""
        ignored = converted.guards.ignore
        if converted.supply.is_wrap:
            converted.action = WRAP
        elif (change := converted.sites[0].change) and not converted.target.is_module:
            converted.action = ADD if change.is_new else REPLACE
            # The runtime exchanges an original that is kept for a copy of it.
            ignored += ["displaced", "signature-mismatch"] if change.keeps not in ("", change.target) else []
        elif "target-exists" in ignored:
            converted.action = ADD
        elif "target-missing" in ignored or (is_for_this_vllm and answer.state == "present"):
            converted.action = REPLACE
        elif is_for_this_vllm and answer.state == "missing":
            converted.action = ADD
        elif not converted.sites[0].builds_on_original:  # What the plugin has read must be there.
            converted.may_be_new = True
            converted.remarks.append(
                "source does not show if it exists, so it has a `replace` and an `add`, of which one applies"
            )
