"""A copied function or class as it would be written in upstream's own file, where its names may mean other things."""

import ast
import re
import sys
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from mlu_patcher.analysis.code import code_lines, same_code
from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.analysis.release import Release
from mlu_patcher.analysis.standalone_copy import KIND_DECORATORS
from mlu_patcher.edits.definitions import decorator_names
from mlu_patcher.edits.places.expressions import expressions_in, rewritten
from mlu_patcher.edits.places.statements import block_of
from mlu_patcher.manifest.names import Reference, mangle
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import Editor, flush_left, is_builtin
from mlu_patcher.pycode.imports import Origin, origins_in
from mlu_patcher.pycode.scopes import LexicalScope, all_statements, global_names

_scope_of = lru_cache(maxsize=2)(LexicalScope)


class NotShrinkable(Exception):
    """Why the patch stays as it is."""


class AdaptedCopy(NamedTuple):
    text: str  # With no margin.
    using: dict[str, Reference]


def adapt_to_upstream(
    patch: Patch, ours: Symbol, theirs: Symbol, release: Release, *, going: Mapping[str, Symbol] | None = None
) -> AdaptedCopy:
    """`going` has other copies that become edits, by `module:name`, each with the definition that it leaves to."""
    resolver = release.resolver
    copy, original = flush_left(resolver.lines_of(ours)), flush_left(resolver.lines_of(theirs))
    _require_same_meaning_there(syntax.parse(copy).body[0], ours, theirs)
    names = _Names(patch, ours, theirs, release, global_names(original), going or {})
    text = _with_upstreams_heading(copy, original)
    text = _attached_to_class(text, theirs, names) if len(theirs.path) > 1 else text
    return AdaptedCopy(markers_as_comments(names.respelled(text), original), names.using)


def _require_same_meaning_there(copy: ast.stmt, ours: Symbol, theirs: Symbol) -> None:
    for node in ast.walk(copy):
        if isinstance(node, ast.Global):
            raise NotShrinkable(f"it assigns to its own module's `{node.names[0]}`")
        if isinstance(node, ast.ImportFrom) and node.level:
            raise NotShrinkable("its relative import would mean another module there")
        if isinstance(node, ast.Call) and syntax.dotted(node.func) in ("globals", "eval", "exec"):
            raise NotShrinkable(f"`{syntax.dotted(node.func)}` may give it other things in vLLM's module")
        if isinstance(copy, ast.ClassDef):
            continue
        if isinstance(node, ast.Call) and syntax.dotted(node.func) == "super" and not node.args:
            raise NotShrinkable("its bare `super()` would mean another class there")
        is_private = isinstance(node, ast.Attribute) and mangle(node.attr, "C") != node.attr
        if is_private and ours.path[:-1] != theirs.path[:-1]:
            raise NotShrinkable(f"its `{vars(node)['attr']}` would mean another private name there")


def _with_upstreams_heading(copy: str, original: str) -> str:
    """Upstream's name, and the decorators whose work the runtime does for a plain function."""
    editor, upstream = Editor(copy), Editor(original)
    ours, theirs = editor.tree.body[0], upstream.tree.body[0]
    assert isinstance(ours, syntax.Defining) and isinstance(theirs, syntax.Defining)
    start = editor.span(ours)[0]
    name = re.compile(r"(?:async\s+)?(?:def|class)\s+(\w+)").match(copy, start)
    assert name is not None
    editor.splice(*name.span(1), theirs.name)
    if KIND_DECORATORS.isdisjoint(decorator_names(ours)):
        pairs = zip(theirs.decorator_list, decorator_names(theirs), strict=True)
        editor.splice(0, 0, "".join(f"@{upstream.source(node)}\n" for node, last in pairs if last in KIND_DECORATORS))
    return editor.result()


def _attached_to_class(text: str, theirs: Symbol, names: "_Names") -> str:
    """The reverse of what `new` spells out: `super(Class, self)` and private names."""
    editor, class_name = Editor(text), theirs.path[-2]
    function = editor.tree.body[0]
    if not isinstance(function, syntax.Function):
        return text
    first = [argument.arg for argument in [*function.args.posonlyargs, *function.args.args]][:1]
    prefix = mangle("__x", class_name).removesuffix("__x")
    for node in syntax.walk_scope(function.body):
        if (
            isinstance(node, ast.Call)
            and syntax.dotted(node.func) == "super"
            and editor.source(node).startswith("super")
        ):
            cls, *instance = map(syntax.dotted, node.args)
            if instance == first and cls and names.means(cls, theirs.path[:-1]) and "super()" in names.original_text:
                editor.replace(node, "super()")
        elif isinstance(node, ast.Attribute) and node.attr.startswith(f"{prefix}__"):
            end = editor.span(node)[1]
            if node.attr not in names.original_text and text.endswith(node.attr, 0, end):
                editor.splice(end - len(node.attr), end, node.attr.removeprefix(prefix))
    return editor.result()


def markers_as_comments(text: str, original: str) -> str:
    """The copy with comments in place of the strings with which some plugins mark their changes."""
    editor = Editor(text)
    upstreams = {" ".join(prose.split()) for _, prose in _prose_in(syntax.parse(original))}
    for node, prose in _prose_in(editor.tree):
        start, end = editor.span(node)
        is_alone = editor.starts_line(start) and not editor.text[end : editor.end_of_line(end)].strip()
        if " ".join(prose.split()) not in upstreams and is_alone:
            lines = [f"# {line.strip()}" for line in prose.splitlines() if line.strip()]
            block = block_of(editor, node)
            lines += ["pass"] if node is block[-1] and all(map(syntax.is_text_statement, block)) else []
            editor.replace(node, f"\n{editor.indent_at(start)}".join(lines))
    return editor.result()


def _prose_in(tree: ast.AST) -> Iterator[tuple[ast.Expr, str]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and (prose := syntax.text_of(node.value)) is not None:
            yield node, prose


class _Names:
    """What each global name of the copy is to be called in upstream's module."""

    def __init__(
        self,
        patch: Patch,
        ours: Symbol,
        theirs: Symbol,
        release: Release,
        upstreams: set[str],
        going: Mapping[str, Symbol],
    ) -> None:
        self._patch, self._ours, self._theirs, self._release = patch, ours, theirs, release
        self._resolver, self._upstreams, self._going = release.resolver, upstreams, going
        self.original_text = "\n".join(self._resolver.lines_of(theirs))
        self._upstreams_imports = _imported_inside(flush_left(self._resolver.lines_of(theirs)))
        self._own_tree = syntax.parse_shared(self._resolver.text(ours.module))
        self._own_names = _scope_of(self._own_tree)
        self.using: dict[str, Reference] = {}

    def means(self, dotted: str, path: tuple[str, ...]) -> bool:
        """Whether the copy's name stands for this one of upstream's module."""
        symbol = self._resolver.reference(self._ours.module, dotted).symbol
        return symbol is not None and (symbol.module, symbol.path) == (self._theirs.module, path)

    def respelled(self, text: str) -> str:
        editor = Editor(text)
        module = LexicalScope(editor.tree)
        free, local = module.free_names, {name for scope in list(module.walk())[1:] for name in scope.local_names}
        in_f_strings: dict[ast.JoinedStr, dict[ast.expr, ast.expr]] = {}
        done: set[ast.AST] = set()
        for found, f_string in expressions_in([editor.tree]):
            node = found.value if isinstance(found, ast.Expr) else found
            if not isinstance(node, ast.Name | ast.Attribute) or node in done:
                continue
            spelling = self._spelling(node, free, local, text)
            if spelling is None or spelling == syntax.dotted(node):
                continue
            done.update(ast.walk(node))
            if f_string:
                in_f_strings.setdefault(f_string, {})[node] = ast.Name(spelling)
            else:
                editor.replace(node, spelling)
        for f_string, changes in in_f_strings.items():
            editor.replace(f_string, rewritten(f_string, changes))
        for name in sorted(filter(self._is_saved_original, self._own_names.names_read)):
            if self.using or self._is_own_variable(name):  # A plain import is the original only to what the copy calls.
                raise NotShrinkable(f"its module uses the original, as `{name}`")
        return editor.result()

    def _spelling(self, node: ast.Name | ast.Attribute, free: set[str], local: set[str], text: str) -> str | None:
        dotted = syntax.dotted(node) or ""
        root = dotted.partition(".")[0]
        if root not in free or not isinstance(node.ctx, ast.Load):
            return None
        if self._is_saved_original(dotted):
            raise NotShrinkable(f"it calls or extends the original, as `{dotted}`")
        if isinstance(node, ast.Attribute):  # `module.name`, where upstream says `name`.
            symbol = self._resolver.reference(self._ours.module, dotted).symbol
            # An import keeps a variable's first value.
            is_steady = symbol is not None and (symbol.kind != "value" or symbol.module == self._theirs.module)
            is_bare_there = is_steady and node.attr in self._upstreams - local and self._is_same(dotted, node.attr)
            is_read_as_written = re.search(rf"(?<![\w.]){re.escape(dotted)}\b", self.original_text)
            return node.attr if is_bare_there and not is_read_as_written else None
        if root in local:
            return self._for_a_shadowed_name(root)
        return self._spelling_of(root, text)

    def _spelling_of(self, name: str, text: str) -> str:
        if (name,) == self._ours.path and len(self._theirs.path) == 1:
            return self._theirs.path[0]
        if self._is_own_variable(name):  # Read anew each time, as the copy does.
            alias = self._unused_name(self._ours.module.rpartition(".")[2], "", text)
            self.using[alias] = Reference(self._own_module(), ())
            return f"{alias}.{name}"
        if why := why_unsteady(self._resolver.reference(self._ours.module, name).symbol, self._resolver):
            raise NotShrinkable(why)
        if self._is_same(name, name):
            return name
        if theirs := next((other for other in sorted(self._upstreams) if self._is_same(name, other)), None):
            return theirs
        spelling = self._unused_name(name, name, text)
        self.using[spelling] = self._reference_to(name)
        return spelling

    def _unused_name(self, wanted: str, present: str, text: str) -> str:
        """A name that upstream's code does not use, since no edit would be made for a use that stays the same."""
        name = wanted if wanted.isidentifier() else "own"
        while name in self._upstreams | self._upstreams_imports or (
            name != present and re.search(rf"\b{name}\b", text)
        ):
            name = f"own_{name}"
        return name

    def _is_own_variable(self, name: str) -> bool:
        """One with a plain value, which other code may assign anew, or an alias, which may be a saved original."""
        scope = self._resolver.scope(self._ours.module)
        found = scope.get(name) if scope else []
        is_assigned = any(one.kind == "alias" or (one.kind == "value" and not one.refers) for one in found)
        return is_assigned or name in {"__name__", "__file__", *self._own_names.assigned_globals}

    def _own_module(self) -> str:
        """The copy's module, as the manifest names it."""
        replacement = self._patch.replacement
        assert replacement is not None
        if self._ours.module == self._release.module_of(replacement, self._patch):
            return replacement.module
        if self._ours.module.startswith("<"):
            raise NotShrinkable(f"`{replacement}` only imports it from another module")
        return self._ours.module

    def _for_a_shadowed_name(self, name: str) -> str:
        if not self._is_same(name, name):
            raise NotShrinkable(f"`{name}` is both a global and a local variable in it")
        return name

    def _is_saved_original(self, dotted: str) -> bool:
        is_own_name = (dotted,) == self._ours.path
        is_recursive = dotted.partition(".")[0] in self._upstreams and dotted in self.original_text
        return not is_own_name and not is_recursive and self.means(dotted, self._theirs.path)

    def _is_same(self, ours: str, theirs: str) -> bool:
        first = self._resolver.reference(self._ours.module, ours)
        second = self._resolver.reference(self._theirs.module, theirs)
        if first.symbol is None or second.symbol is None:  # As for a name that only type checkers see.
            scope = self._resolver.scope(self._ours.module)
            # A name that the copy's module binds is missing if its extension is not built yet.
            is_bound = scope is not None and ours in scope.names
            return ours == theirs and (not is_bound if first.state == "missing" else first == second)
        is_choice = len(set(map(str, first.symbols))) > 1 and len(self._own_names.bindings.get(ours, ())) > 1
        if is_choice or (second.state != "present" and second.reason != first.reason):
            return False  # One of the modules binds it under a condition of its own.
        meant = [self._going.get(str(one), one) for one in first.symbols]
        if {str(one).replace(":", ".") for one in meant} == {str(one).replace(":", ".") for one in second.symbols}:
            return True
        # Every module makes its own logger, and only the name in the log differs.
        is_logger = syntax.last_name(first.symbol.definition.refers) in ("init_logger", "getLogger")
        return is_logger and same_code(*(code_lines(self._resolver, one) for one in (first.symbol, second.symbol)))

    def _reference_to(self, name: str) -> Reference:
        """Where the copy's module imports it from, so that the module need not stay for that."""
        if edited := self._going.get(str(self._resolver.reference(self._ours.module, name).symbol)):
            return Reference(edited.module, edited.path)
        bindings = len(self._own_names.bindings.get(name, ()))
        if is_builtin(name) and not bindings:
            return Reference("builtins", (name,))
        origins = [origin for node in self._own_tree.body for alias, origin in _absolute_imports(node) if alias == name]
        # `check` can vouch only for what it can read.
        if bindings == 1 and origins and origins[0].package in {*self._resolver.trees, *sys.stdlib_module_names}:
            origin = origins[0]
            if origin.name and not self._resolver.exists(origin.full_name):
                return Reference(origin.module, (origin.name,))
            if origin.name or name != origin.package or name == origin.module:  # `import a.b` binds `a`.
                return Reference(origin.full_name, ())
        return Reference(self._own_module(), (name,))


def why_unsteady(symbol: Symbol | None, resolver: Resolver) -> str | None:
    """A patch keeps the value that it imported, and code in vLLM's module would see another."""
    if symbol and symbol.kind == "value" and symbol.path[0] in _assigned_anew(resolver.text(symbol.module)):
        return f"`{symbol}` is assigned anew after it is imported: read it through its module"
    return None


@lru_cache(maxsize=64)
def _assigned_anew(module: str) -> set[str]:
    return syntax.declared_global(syntax.parse_shared(module)) if "global " in module else set()


def _imported_inside(definition: str) -> set[str]:
    return {alias for node in all_statements(syntax.parse(definition)) for alias, _ in origins_in(node, "")}


def _absolute_imports(node: ast.stmt) -> Iterator[tuple[str, Origin]]:
    if not getattr(node, "level", 0):
        yield from origins_in(node, "")
