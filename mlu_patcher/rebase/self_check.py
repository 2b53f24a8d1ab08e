"""What the drafts break in the plugin itself, which `check` passes over: its own names, attributes and calls."""

import ast
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from mlu_patcher.analysis.calls import by_position, refusals_of
from mlu_patcher.analysis.files.facts import Block
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.members import attributes_in, declarer_of, may_have, method_used, methods_run_by
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.analysis.own_code import CALLED_BY_CLASS, OwnCode
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check.findings import Finding, path_around
from mlu_patcher.check.rules.attribute_missing import constructors
from mlu_patcher.manifest.names import Target
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.attributes import AttributeUse, attribute_uses
from mlu_patcher.pycode.scopes import all_statements, local_variables
from mlu_patcher.pycode.unbound import unbound_names


class _Focus(NamedTuple):
    """What the drafts have changed. Only code that mentions it can have broken."""

    words: set[str]  # Those that the changed files have more or fewer of.
    called: set[str]  # The names in calls of the functions that take other parameters.
    methods: set[str]  # Those of them that are called on objects.
    unset: set[str]  # The attributes that the plugin had, and that neither it nor the originals' modules have now.
    is_declared: Callable[[str], bool]  # Whether a class that was merged from has this attribute, or had it.


def own_faults(before: Upgrade, after: Upgrade, originals: Sequence[Target]) -> list[Finding]:
    """Those of `after`, which has the drafts, that `before` does not have. The merged copies have these `originals`."""
    files = after.project.by_path
    pairs = [(old, files[path]) for path, old in before.project.by_path.items() if old.text != files[path].text]
    views = [view for view in (before.old, after.new) if view]
    owners = ((view, view.follow(Target(one.module, one.path[:1])).symbol) for view in views for one in set(originals))
    classes = {(view, str(cls)): cls for view, cls in owners if cls and cls.kind == "class"}
    is_declared = cache(lambda name: any(declarer_of(view.resolver, cls, name) for (view, _), cls in classes.items()))
    focus, changed = _focus(pairs, is_declared), {old.path for old, _ in pairs}
    lost = {name for old, new in pairs for name in _declared(old.text) - _declared(new.text)}
    focus.unset.update(_now_nowhere(lost, after, originals))
    paths = [
        path
        for path, file in files.items()
        if not file.facts.problem and (path in changed or not file.words.isdisjoint(focus.called | lost))
    ]
    old, new = (
        _SelfCheck(upgrade, focus, [upgrade.project.by_path[one] for one in paths]) for upgrade in (before, after)
    )
    found = list(new.findings())
    suspect = {finding.location.file for finding in found if finding.location}
    old.files = [file for file in old.files if file.path in suspect]
    focus.unset.clear()
    known = set(map(_key, old.findings()))
    gained = (finding for finding in found if _key(finding) not in known)
    # By a method's name alone, only a call that has stopped fitting tells anything.
    return [one for one in gained if not isinstance(one.details, str) or one.details in old.fitting_calls]


def _now_nowhere(lost: set[str], after: Upgrade, originals: Sequence[Target]) -> Iterator[str]:
    """A read of such an attribute may be on any object, so it counts whether or not the code shows the class."""
    resolver = after.new.resolver
    upstream = [resolver.text(module) for module in {one.module for one in originals} if resolver.file_of(module)]
    for name in lost:
        texts = (file.text for file in after.project.files.values() if name in file.words and not file.facts.problem)
        if not any(name in _declared(text) for text in texts) and not any(f".{name}" in text for text in upstream):
            yield name


def _key(finding: Finding) -> object:
    return finding.location and finding.location.file, finding.within, finding.name, finding.message


def _focus(pairs: list[tuple[PythonFile, PythonFile]], is_declared: Callable[[str], bool]) -> _Focus:
    focus = _Focus(set(), set(), set(), set(), is_declared)
    for old, new in pairs:
        mentioned = [_declared(file.text) + _used(file.text) for file in (old, new)]
        focus.words.update(mentioned[0] - mentioned[1], mentioned[1] - mentioned[0])
        focus.words.update(_declared(old.text) - _declared(new.text))
        before, after = _signatures(old.text), _signatures(new.text)
        for *outer, name in (path for path in before.keys() & after.keys() if before[path] != after[path]):
            focus.called.add(outer[-1] if outer and name in CALLED_BY_CLASS else name)
            focus.methods.update([name] if outer and name not in CALLED_BY_CLASS else [])
    return focus


@lru_cache(maxsize=256)
def _declared(text: str) -> Counter[str]:
    """The attributes that a file sets, and the names at its top level and in its classes."""
    tree = syntax.parse_shared(text)
    bodies = [tree.body, *(one.body for one in all_statements(tree) if isinstance(one, ast.ClassDef))]
    written = (use.name for use in _uses_in(text) if use.is_write)
    return Counter([*written, *(name for body in bodies for name in syntax.bound_names(body))])


def _used(text: str) -> Counter[str]:
    return Counter(use.name for use in _uses_in(text) if not use.is_write)


@lru_cache(maxsize=128)
def _uses_in(text: str) -> list[AttributeUse]:
    return list(attribute_uses([syntax.parse_shared(text)]))


@lru_cache(maxsize=256)
def _signatures(text: str) -> dict[tuple[str, ...], object]:
    """A class's fields count as its parameters."""
    found: dict[tuple[str, ...], object] = {}
    waiting: list[tuple[ast.AST, tuple[str, ...]]] = [(syntax.parse_shared(text), ())]
    while waiting:
        holder, path = waiting.pop()
        for node in syntax.statements_in(holder):
            if isinstance(node, syntax.Function):
                found[(*path, node.name)] = syntax.signature_of(node.args)
            elif isinstance(node, ast.ClassDef):
                fields = (one for one in node.body if isinstance(one, ast.AnnAssign))
                found[(*path, node.name)] = [(ast.unparse(one.target), one.value is None) for one in fields]
                waiting.append((node, (*path, node.name)))
    return found


def _before_any_write(function: syntax.Function) -> Iterator[AttributeUse]:
    """The reads of attributes that the function has not set by then."""
    written = set()
    for use in attribute_uses([function]):
        if use.is_write:
            written.add(use[:2])
        elif use[:2] not in written:
            yield use


class _SelfCheck:
    def __init__(self, upgrade: Upgrade, focus: _Focus, files: list[PythonFile]) -> None:
        self._upgrade, self._focus, self.files = upgrade, focus, files
        self._own, self._resolver = OwnCode(upgrade), upgrade.new.resolver
        self.fitting_calls: set[str] = set()
        self._lacking: dict[str, set[str]] = {}

    def findings(self) -> Iterator[Finding]:
        narrow = self._upgrade.with_checked(self.files)
        # What vLLM's constructors now set, where one of the plugin's runs instead.
        unset = {
            (one.location.file, syntax.last_name(one.name)) for one in constructors.newly_set(narrow) if one.location
        }
        for file in self.files:
            for line, name, why in unbound_names(file.text):
                yield _finding("import-missing", file, line, name, f"`{name}` {why}")
            yield from self._imports(file)
            yield from self._attributes(file, {name for path, name in unset if path == file.path})
            yield from self._calls(file)

    def _imports(self, file: PythonFile) -> Iterator[Finding]:
        for one in file.facts.imports:
            is_own = one.module in self._upgrade.project.files and one.name in self._focus.words
            if is_own and self._resolver.resolve(one.module, one.path).state == "missing":
                yield _finding("import-missing", file, one.line, one.name, f"your `{one.module}` has no `{one.name}`")

    def _calls(self, file: PythonFile) -> Iterator[Finding]:
        for _, node, call, callees, is_certain in self._own.calls(file, self._focus.methods):
            reasons = [[*refusals_of(call, one), *one.signature.crossed(by_position(call))] for one in callees]
            if not all(reasons):
                self.fitting_calls.add(ast.unparse(node))
                continue
            callee = callees[0].function
            for why in reasons[0]:
                message = f"a call does not fit your own `{'.'.join(callee.path)}`: {why}"
                text = None if is_certain else ast.unparse(node)
                yield _finding("call-mismatch", file, call.line, str(callee), message, text)

    def _attributes(self, file: PythonFile, unset: set[str]) -> Iterator[Finding]:
        functions = {
            block.line: block for block in file.facts.blocks if block.kind == "function" and not block.is_local
        }
        lines = {use.node.lineno for use in _uses_in(file.text) if use.name in self._focus.words}
        for node in sorted(all_statements(syntax.parse_shared(file.text)), key=syntax.first_line):
            block = functions.get(node.lineno)
            if not (isinstance(node, syntax.Function) and block and block.holds_any(lines)):
                continue
            uses = [use for use in _before_any_write(node) if use.name in self._focus.words]
            objects = self._objects(file, node)
            lacking = unset
            if cls := self._own.class_of_self(file, block):
                lacking = unset | self._never_set(cls)
                yield from self._through_methods(file, block, node, cls, lacking)
                objects["self"] = objects["cls"] = [cls]
                objects |= {use.owner: self._parts(cls, use.owner) for use in uses if use.owner.startswith("self.")}
            for owner, name, _, place in uses:
                classes = objects.get(owner) or list(filter(None, [self._own.own_class(file, place.value)]))
                is_unset = owner == "self" and name in lacking
                if classes and (is_unset or not any(self._may_have(cls, name) for cls in classes)):
                    message = f"your `{classes[0].path[-1]}` has no `{name}`"
                    yield _finding("attribute-missing", file, place.lineno, f"{classes[0]}.{name}", message)
                elif not classes and name in self._focus.unset and owner.partition(".")[0] not in file.facts.names:
                    message = f"your code reads `{name}`, which none of it sets any longer"
                    yield _finding("attribute-missing", file, place.lineno, name, message)

    def _never_set(self, cls: Symbol) -> set[str]:
        if str(cls) not in self._lacking:
            self._lacking[str(cls)] = constructors.never_set(self._resolver, cls)
        return self._lacking[str(cls)]

    def _through_methods(
        self, file: PythonFile, block: Block, function: syntax.Function, cls: Symbol, lacking: set[str]
    ) -> Iterator[Finding]:
        """What the object lacks, and a method reads that the function calls on it."""
        resolver, caller = self._resolver, self._upgrade.new.symbol_of(file, block)
        uses = list(attribute_uses([function]))
        lacking = lacking - {use.name for use in uses if use.is_write and use.owner == "self"}
        for use in (use for use in uses if lacking and use.name in self._focus.words):
            method = method_used(resolver, cls, caller, use) if caller else None
            run = [
                attributes_in(resolver.lines_of(one))
                for one in methods_run_by(resolver, cls, [method] if method else [])
            ]
            needed = {name for one in run for name in one.read_first}
            needed.difference_update(*(one.set_afresh for one in run))
            for name in sorted(lacking & needed):
                message = f"your `{cls.path[-1]}` has no `{name}`, which `{use.name}` reads"
                yield _finding("attribute-missing", file, use.node.lineno, f"{cls}.{use.name}", message)

    def _objects(self, file: PythonFile, function: syntax.Function) -> dict[str, list[Symbol]]:
        """The variables that are set once, to an object of one of the plugin's classes."""
        found = {one.arg: self._own.declared_classes(file, one.annotation) for one in syntax.parameters_of(function)}
        for node in syntax.statements_in(function):
            match node:
                case ast.Assign([ast.Name(name)], ast.Call(callee)):
                    found[name] = list(filter(None, [self._own.own_class(file, callee)]))
        assignments = local_variables(function).assignments
        return {name: classes for name, classes in found.items() if assignments[name] == 1}

    def _parts(self, cls: Symbol, attribute: str) -> list[Symbol]:
        """The classes of `self.attribute`, if all that the plugin makes it with are its own."""
        classes = [self._own.own_class(*one) for one in self._own.makers_of(cls, attribute.removeprefix("self."))]
        return list(filter(None, classes)) if all(classes) else []

    def _may_have(self, cls: Symbol, name: str) -> bool:
        resolver, lines = self._resolver, [cls, *self._own.subclasses_of(cls)]
        if any(declarer_of(resolver, one, name) or self._names_it(one, name) for one in lines):
            return True
        if cls.module not in self._upgrade.project.files:  # Another of the plugin's replacements may set it.
            return name in self._upgrade.project.stored or may_have(resolver, cls, name)
        # What a base from another library has is not known, as `training` on torch's `Module`.
        has_unread_base = any(base.is_unknown for one in lines for base in resolver.classes.ancestors(one))
        return has_unread_base and not self._focus.is_declared(name)

    def _names_it(self, cls: Symbol, name: str) -> bool:
        """In a string, as for `register_buffer`."""
        bases = self._resolver.classes.source_ancestors(cls)
        return any(name in attributes_in(self._resolver.lines_of(base)).named_otherwise for base in bases)


def _finding(code: str, file: PythonFile, line: int, name: str, message: str, details: object = None) -> Finding:
    where, within = file.location(line), path_around(file, line)
    return Finding(
        code, message, location=where, name=name, headline=message, within=within, details=details, own_severity="error"
    )
