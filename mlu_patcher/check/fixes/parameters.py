"""Overrides that gain, lose or rename a parameter along with vLLM's method, and the plugin's calls of them."""

import ast
import copy
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from itertools import takewhile
from typing import NamedTuple

from mlu_patcher.analysis import calls, drift
from mlu_patcher.analysis.code import statement_of
from mlu_patcher.analysis.files.facts import Block
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.import_edits import Binding
from mlu_patcher.analysis.members import vllm_member
from mlu_patcher.analysis.moves import certain_new_name, code_went_to
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.analysis.originals import copies_of
from mlu_patcher.analysis.standalone_copy import DefiningModule
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check.findings import Finding, path_around
from mlu_patcher.check.fix import Fix, FixContext, Fixer, Stage, caution_about
from mlu_patcher.manifest.names import Target
from mlu_patcher.merge.brackets import merged_inline, wrapped
from mlu_patcher.merge.planning import MergeConflict
from mlu_patcher.merge.statements import Side, Statement
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import is_builtin
from mlu_patcher.pycode.shapes import Shapes, is_filler
from mlu_patcher.pycode.text import Source, Splice

NewNames = Mapping[str, str | None]  # Of a method's parameters. None for one that it has lost.
_CONDITIONAL = ast.If, ast.IfExp, ast.BoolOp, ast.Match, ast.ExceptHandler, ast.For, ast.While


class _ChangedParameters(NamedTuple):
    method: str
    new_names: NewNames


def follow_parameters(context: FixContext) -> list[Fix]:
    """It runs in rounds: once a constructor has lost a parameter, its caller may only be passing that on too."""
    return list(_of_calls(context.upgrade, _new_names(context))) or list(_of_overrides(context.upgrade))


def _new_names(context: FixContext) -> dict[str, dict[str, str | None]]:
    """By method, for the overrides that have been changed."""
    found: dict[str, dict[str, str | None]] = defaultdict(dict)
    for fix in context.earlier:
        if isinstance(fix.details, _ChangedParameters) and not fix.is_refused:
            found[fix.details.method].update(fix.details.new_names)
    return found


def _of_overrides(upgrade: Upgrade) -> Iterator[Fix]:
    side_of = cache(Side)
    for file, block, old, new in _overrides_of_changed_methods(upgrade):
        assert upgrade.old is not None
        was, now = (Target(one.module, one.path[:1]) for one in (old, new))
        if code_went_to(was, now, upgrade.old.release, upgrade.new.release):
            continue
        if _is_called_by_position(upgrade, block, old, new):
            continue
        function, name = side_of(file.text).definition_at(block.first_line), ".".join(block.path)
        override = _Override(function, partial(_imports_for, upgrade, file, new), partial(_original_of, upgrade, block))
        new_name = partial(certain_new_name, was=old, now=new, old=upgrade.old.release, new=upgrade.new.release)
        if done := override.follow(upgrade.old.resolver.lines_of(old), upgrade.new.resolver.lines_of(new), new_name):
            yield Fix(
                "signature",
                file.path,
                tuple(block.path),
                str(old),
                f"{done}, and so has `{name}`",
                tuple(override.splices),
                tuple(override.imports),
                caution=caution_about(override.ignored),
                details=_ChangedParameters(f"{file.module}:{name}", override.new_names),
            )


def _original_of(upgrade: Upgrade, block: Block) -> list[str]:
    """What the new release has for a method that is a copy."""
    assert upgrade.old is not None
    old, new = upgrade.old.release.upstream, upgrade.new.release.upstream
    found = (drift.locate(one.original, new, old) for one in upgrade.once(copies_of) if one.block is block)
    return [line for original in found if original for line in original.lines]


def _overrides_of_changed_methods(upgrade: Upgrade) -> Iterator[tuple[PythonFile, Block, Symbol, Symbol]]:
    on_new = upgrade.new
    for file, block, cls in upgrade.classes:
        on_old = upgrade.old_at(file, block.line)
        earlier = on_old.symbol_of(file, block) if on_old else None
        for method in file.facts.blocks:
            if on_old and earlier and method.path[:-1] == block.path and block.holds_any([method.line]):
                name = method.path[-1]
                old, new = vllm_member(on_old.resolver, earlier, name), vllm_member(on_new.resolver, cls, name)
                owners = (
                    base
                    for base in on_new.resolver.classes.source_ancestors(cls)[1:]
                    if name in base.definition.members["names"]
                )
                calls_vllm = all(base.module not in upgrade.project.files for base in owners)
                if old and new and calls_vllm and method.kind == "function" and _has_other_parameters(old, new):
                    yield file, method, old, new


def _has_other_parameters(old: Symbol, new: Symbol) -> bool:
    return old.kind == new.kind == "function" and old.definition.signature != new.definition.signature


def _is_called_by_position(upgrade: Upgrade, method: Block, old: Symbol, new: Symbol) -> bool:
    """Whether the plugin passes an argument by position to a parameter that would then be another."""
    orders = [[one.name for one in symbol.definition.signature.without_self()] for symbol in (old, new)]
    settled = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(*orders, strict=False))))
    cls, name = method.path[-2:]
    for file in upgrade.project.files.values():
        if cls not in file.text and (name == "__init__" or name not in file.text):
            continue
        for node in ast.walk(syntax.parse_shared(file.text)) if not file.facts.problem else ():
            if isinstance(node, ast.Call) and _passes_more_than(settled, node) and _may_call(node, file, cls, name):
                return True
    return False


def _passes_more_than(count: int, call: ast.Call) -> bool:
    return len(call.args) > count or any(isinstance(one, ast.Starred) for one in call.args)


def _may_call(call: ast.Call, file: PythonFile, cls: str, name: str) -> bool:
    callee = ast.unparse(call.func)
    if callee == f"super().{name}":
        classes = [block for block in file.blocks_at(call.lineno) if block.kind == "class"]
        return bool(classes) and bool(
            re.search(rf"[(,]\s*[\w.]*\b{cls}\b", " ".join(file.lines[classes[-1].line - 1 : classes[-1].body_line]))
        )
    return syntax.last_name(callee) == (cls if name == "__init__" else name)


def _imports_for(upgrade: Upgrade, file: PythonFile, method: Symbol, default: ast.expr) -> list[Binding]:
    """What gives a default of vLLM's method the same value in the plugin's file."""
    resolver, imports = upgrade.new.resolver, []
    for name in {node.id for node in ast.walk(default) if isinstance(node, ast.Name) and not is_builtin(node.id)}:
        theirs, ours = (resolver.reference(module, name).symbol for module in (method.module, file.module))
        if theirs is None or (name in file.facts.names and str(ours) != str(theirs)):
            raise MergeConflict("its default would mean something else here")
        if name not in file.facts.names:
            imports += [pair for pair in DefiningModule(resolver, method.module).imports_for({name}) if pair[0] == name]
    return imports


class _Override:
    def __init__(
        self, function: Statement, imports_for: Callable[[ast.expr], list[Binding]], original: Callable[[], list[str]]
    ) -> None:
        self._original = original  # Finding it means finding all copies, which few overrides need.
        self._function, self._source, self._imports_for = function, function.source, imports_for
        self.splices: list[Splice] = []
        self.imports: list[Binding] = []
        self.ignored: list[str] = []  # The new parameters that it neither uses nor passes on.
        self._parameters = _names(function.node)
        self._nodes = [node for statement in function.node.body for node in ast.walk(statement)]
        self.new_names: dict[str, str | None] = {}  # Of its parameters. None for one that it has lost.

    def follow(self, old_lines: list[str], new_lines: list[str], new_name: Callable[[str], str | None]) -> str:
        """What vLLM's method has done, if the override could do the same. Else it is left as it is."""
        old, new, node = statement_of(old_lines), statement_of(new_lines), self._function.node
        takes_anything = node.args.kwarg or node.args.vararg
        if takes_anything or not (isinstance(old, syntax.Function) and isinstance(new, syntax.Function)):
            return ""
        removed = [name for name in _only_in(old, new) if name in self._parameters]
        added = [name for name in _only_in(new, old) if name not in self._parameters]
        if self._uses_any(added):
            return ""
        if removed and added:
            renamed = {name: new_name(name) or "" for name in removed}
            # Unless they are renames, one may have taken the other's job, with another meaning.
            return self._rename(renamed) if set(renamed.values()) == set(added) else ""
        return self._gain_or_lose(old, new, removed, added)

    def _uses_any(self, names: list[str]) -> bool:
        return any(isinstance(node, ast.Name) and node.id in names for node in self._nodes)

    def _gain_or_lose(self, old: syntax.Function, new: syntax.Function, removed: list[str], added: list[str]) -> str:
        if not (removed or added):
            return ""
        try:
            self._exchange(old, new, removed, added)
        except MergeConflict:
            return ""
        self.new_names.update(dict.fromkeys(removed))
        return f"has {'lost' if removed else 'gained'} `{'`, `'.join(removed or added)}`"

    def _rename(self, renamed: dict[str, str]) -> str:
        parameters = [node for node in ast.walk(self._function.node.args) if isinstance(node, ast.arg)]
        uses = [node for node in self._nodes if isinstance(node, ast.Name) and node.id in renamed]
        is_shadowed = any(isinstance(node, ast.arg) and node.arg in renamed for node in self._nodes)
        if is_shadowed or any(self._source.source(node) != node.id for node in uses):
            return ""
        keywords = [keyword for call in self._calls_of_the_base() for keyword in call.keywords]
        named: list[ast.arg | ast.keyword] = [*parameters, *keywords]
        for node, name in [*((one, one.id) for one in uses), *((one, one.arg) for one in named)]:
            if name in renamed:
                start = self._source.span(node)[0]
                self.splices.append(Splice(start, start + len(name), renamed[name]))
        self.new_names.update(renamed)
        return "has renamed " + ", ".join(f"`{old}` to `{new}`" for old, new in renamed.items())

    def _exchange(self, old: syntax.Function, new: syntax.Function, removed: list[str], added: list[str]) -> None:
        if added and not set(_names(old)[1:]) <= set(self._parameters):
            raise MergeConflict("it takes other parameters than vLLM's")
        if removed and (new.args.vararg or new.args.kwarg):
            raise MergeConflict("vLLM's may still take it")
        if self._calls_of_the_base():
            self._pass_on(old, new, removed, added)
            if added and not self._always_calls_the_base():
                self._require_unread(new, added)
        else:
            self._require_unused(new, removed, added)
            self.ignored = added
        start, end = self._function.heading_span
        name = self._function.node.name
        heading = merged_inline(
            _heading(old, name, []), self._source.text[start:end], _heading(new, name, added), is_signature=True
        )
        if syntax.compile_error(f"{heading}: pass"):
            raise MergeConflict("a parameter would come twice, or one with no default would follow one with")
        written = vars(syntax.parse(f"{heading}: pass").body[0])["args"]
        if added and not _takes_the_same(self._function.node.args, written, set(_names(old))):
            raise MergeConflict("a parameter would be passed in another way")
        defaults = [default for parameter, default in syntax.with_defaults(new) if parameter.arg in added and default]
        self.imports = [binding for default in defaults for binding in self._imports_for(default)]
        self.splices.append(Splice(start, end, wrapped(heading, self._function.indent)))

    def _require_unused(self, new: syntax.Function, removed: list[str], added: list[str]) -> None:
        """An override that stands alone may pass over a parameter, if vLLM's method does, and the one it copies."""
        body = [node for node in self._function.node.body if not is_filler(node)]
        if body and isinstance(body[0], ast.Raise) and not self._uses_any(removed):
            return
        if self._uses_any([*removed, "locals", "vars", "super"]):
            raise MergeConflict("the parameter matters")
        self._require_unread(new, added)

    def _require_unread(self, new: syntax.Function, added: list[str]) -> None:
        copied = getattr(statement_of(self._original()), "body", [])
        nodes = (node for one in [*new.body, *copied] for node in ast.walk(one))
        if any(isinstance(node, ast.Name) and node.id in added for node in nodes):
            raise MergeConflict("the parameter matters")

    def _always_calls_the_base(self) -> bool:
        """Else a new argument would have no effect on its other paths."""
        (call,) = self._calls_of_the_base()
        returns = (node for node in self._nodes if isinstance(node, ast.Return))
        is_skipped = any((one.end_lineno or 0) < call.lineno for one in returns)
        return not is_skipped and not any(call in ast.walk(one) for one in self._nodes if isinstance(one, _CONDITIONAL))

    def _pass_on(self, old: syntax.Function, new: syntax.Function, removed: list[str], added: list[str]) -> None:
        call = self._plain_call_of_the_base()
        if len(call.args) > len(_by_position(old)[1:]):
            raise MergeConflict("it passes arguments that have no name in the old release")
        given = dict(zip(_by_position(old)[1:], call.args, strict=False))
        given.update((str(keyword.arg), keyword.value) for keyword in call.keywords)
        for name in removed:
            self._require_only_passed_on(name, given.pop(name, None))
        by_position = [name for name in _by_position(old)[1 : len(call.args) + 1] if name not in removed]
        if given.keys() & set(added):
            raise MergeConflict("it passes a value of its own")
        given.update((name, ast.Name(name)) for name in added)
        new_call = _rewritten_call(self._source.source(call), call, _call_with(call.func, given, by_position, new))
        start, end = self._source.span(call)
        self.splices.append(Splice(start, end, wrapped(new_call, self._source.indent_at(start))))

    def _plain_call_of_the_base(self) -> ast.Call:
        found = self._calls_of_the_base()
        if len(found) != 1:
            raise MergeConflict("it does not call vLLM's once")
        call = found[0]
        if any(isinstance(one, ast.Starred) for one in call.args) or any(one.arg is None for one in call.keywords):
            raise MergeConflict("its arguments are not spelled out")
        return call

    def _require_only_passed_on(self, name: str, argument: ast.expr | None) -> None:
        """`argument` is what vLLM's method gets for the parameter."""
        uses = [node for node in self._nodes if syntax.dotted(node) == name]
        if uses != ([argument] if argument else []):
            raise MergeConflict("it uses the parameter itself")

    def _calls_of_the_base(self) -> list[ast.Call]:
        callee = f"super().{self._function.node.name}"
        return [node for node in self._nodes if isinstance(node, ast.Call) and ast.unparse(node.func) == callee]


def _takes_the_same(before: ast.arguments, after: ast.arguments, of_vllm: set[str]) -> bool:
    """Whether each parameter keeps its kind, and each of the override's own its position."""

    def ways(arguments: ast.arguments) -> dict[str, object]:
        return {
            one.name: (one.kind, None if one.name in of_vllm or one.kind == "keyword" else position)
            for position, one in enumerate(syntax.signature_of(arguments))
        }

    now = ways(after)
    return all(now.get(name, way) == way for name, way in ways(before).items())


def _call_with(
    callee: ast.expr, given: dict[str, ast.expr], by_position: list[str], method: syntax.Function
) -> ast.Call:
    """What went by position still does, along with any new parameter before it."""
    order = _by_position(method)[1:]
    leading = order[: max((order.index(name) + 1 for name in by_position if name in order), default=0)]
    if not set(by_position) <= set(leading) <= set(given):
        raise MergeConflict("its arguments would land elsewhere")
    keywords = [ast.keyword(name, value) for name, value in given.items() if name not in leading]
    return ast.Call(callee, [given[name] for name in leading], keywords)


def _heading(function: syntax.Function, name: str, added: list[str]) -> str:
    """Bare names, but for the new parameters. Those keep their default, and an annotation that needs no import."""
    arguments, parts = function.args, []
    for parameter, default in syntax.with_defaults(function):
        if arguments.kwonlyargs[:1] == [parameter]:
            parts.append("*")
        is_new = parameter.arg in added
        annotation = (
            parameter.annotation if is_new and parameter.annotation and _needs_no_import(parameter.annotation) else None
        )
        text = f"{parameter.arg}: {ast.unparse(annotation)}" if annotation else parameter.arg
        parts.append(f"{text}{' = ' if annotation else '='}{ast.unparse(default)}" if is_new and default else text)
    return f"def {name}({', '.join(parts)})"


def _needs_no_import(annotation: ast.expr) -> bool:
    """By its words, since it may be in quotes."""
    return all(map(is_builtin, re.findall(r"\w+", ast.unparse(annotation))))


def _only_in(function: syntax.Function, other: syntax.Function) -> list[str]:
    return [name for name in _names(function) if name not in _names(other)]


def _by_position(function: syntax.Function) -> list[str]:
    return [one.arg for one in [*function.args.posonlyargs, *function.args.args]]


def _names(function: syntax.Function) -> list[str]:
    return [*_by_position(function), *(one.arg for one in function.args.kwonlyargs)]


def _of_calls(upgrade: Upgrade, by_method: Mapping[str, NewNames]) -> Iterator[Fix]:
    """For the calls that are sure to be of a changed override."""
    for file, call, callee, _ in upgrade.once(calls.own_mismatches) if by_method else ():
        new_names = by_method.get(str(callee), {})
        if not (changed := sorted(new_names.keys() & call.keywords)):
            continue
        source, detail = Source(file.text, syntax.parse_shared(file.text)), f"no longer gets `{'`, `'.join(changed)}`"
        for node in (one for one in file.nodes_at(call.line, call.column) if isinstance(one, ast.Call)):
            fixed = _with_new_names(node, new_names)
            if not Shapes().same(fixed, node):
                splice = Splice(*source.span(node), _rewritten_call(source.source(node), node, fixed))
                yield Fix("signature", file.path, path_around(file, call.line), str(callee), detail, (splice,))


def possible_calls(context: FixContext) -> Iterator[Finding]:
    """The calls on objects of unknown class that may be of a changed override, and still have an old keyword."""
    for method, new_names in _new_names(context).items():
        for file in context.upgrade.project.checked:
            if not any(old in file.text for old in new_names):
                continue
            for call in _calls_in(syntax.parse_shared(file.text)):
                if _may_be_a_call_of(call, syntax.last_name(method), file):
                    given = (str(keyword.arg) for keyword in call.keywords)
                    yield from (_warning(file, call, method, old) for old in given if old in new_names)


def _may_be_a_call_of(call: ast.Call, method: str, file: PythonFile) -> bool:
    """A class may be in a variable or in a table."""
    if method != "__init__":
        return isinstance(call.func, ast.Attribute) and call.func.attr == method
    if isinstance(call.func, ast.Name):
        name = call.func.id
        is_defined = any(block.path[-1] == name for block in file.facts.blocks)
        return not (is_defined or is_builtin(name) or any(one.alias == name for one in file.facts.imports))
    return not isinstance(call.func, ast.Attribute)


def _warning(file: PythonFile, call: ast.Call, method: str, keyword: str) -> Finding:
    message = f"this may be a call of your `{method.partition(':')[2]}`, which no longer takes `{keyword}`"
    where = file.location(call.lineno, call.col_offset)
    return Finding("call-mismatch", message, location=where, name=method, headline=message, own_severity="warning")


def _calls_in(tree: ast.Module) -> Iterator[ast.Call]:
    return (node for node in ast.walk(tree) if isinstance(node, ast.Call))


def _with_new_names(call: ast.Call, new_names: NewNames) -> ast.Call:
    """An argument that is more than a name stays, since working it out may have an effect."""
    fixed = copy.copy(call)
    fixed.keywords = []
    for keyword in call.keywords:
        name = new_names.get(keyword.arg or "", keyword.arg)
        is_lost = keyword.arg is not None and name is None
        if not (is_lost and syntax.dotted(keyword.value)):
            fixed.keywords.append(ast.keyword(name or keyword.arg, keyword.value))
    return fixed


def _rewritten_call(text: str, call: ast.Call, new_call: ast.Call) -> str:
    """In the layout that it has."""
    wanted = ast.unparse(new_call)
    try:
        merged = merged_inline(ast.unparse(call), text, wanted, is_signature=False)
        return merged if ast.unparse(syntax.parse(merged)) == wanted else wanted
    except (MergeConflict, SyntaxError):
        return wanted


FIXER = Fixer(follow_parameters, Stage.SIGNATURES, warnings=possible_calls)
