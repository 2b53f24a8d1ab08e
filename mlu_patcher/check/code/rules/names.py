"""Names that vLLM no longer has: in imports, after a dot, in assignments and in strings."""

from collections.abc import Iterator

from mlu_patcher.check.code import wording
from mlu_patcher.check.code.comparison import Comparison
from mlu_patcher.check.code.reading.facts import Import, Quote, Use
from mlu_patcher.check.code.reading.plugin import PythonFile
from mlu_patcher.check.code.scene import Hop, Scene
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.workspace import is_vllm
from mlu_patcher.manifest.names import Target
from mlu_patcher.manifest.problems import Location


def findings(comparison: Comparison) -> Iterator[Finding]:
    names = _Names(comparison)
    for file in comparison.plugin.checked:
        facts = file.facts
        yield from filter(None, (names.of_import(file, one) for one in facts.imports if is_vllm(one.module)))
        yield from filter(None, (names.of_re_export(file, one) for one in facts.imports if one.path))
        yield from filter(None, (names.of_use(file, use) for use in facts.uses))
        yield from filter(None, (names.of_patch_on_importer(file, use) for use in facts.uses if use.is_write))
        yield from filter(None, (names.of_quote(file, quote) for quote in facts.quotes))


class _Names:
    def __init__(self, comparison: Comparison) -> None:
        self.comparison, self.now = comparison, comparison.now
        self.written: dict[Target, tuple[PythonFile, int]] = {}  # Where the plugin itself first sets a name.
        for file, use, owner in comparison.writes(self.now):
            name = use.chain.rpartition(".")[2]
            self.written.setdefault(Target(owner.module, (*owner.path, name)), (file, use.line))

    def of_import(self, file: PythonFile, imported: Import) -> Finding | None:
        wanted = Target(imported.module, imported.path)
        answer = self.now.resolver.resolve(wanted.module, wanted.path)
        scope = self.now.resolver.scope(wanted.module)
        if scope and scope.is_unread:
            message = f"the uses of `{wanted.module}` are not checked, because {scope.unknown}"
            where = file.location(imported.line, imported.column)
            return Finding(
                "unresolved", message, location=where, name=wanted.module, cause=message, own_severity="error"
            )
        if answer.state != "missing" or self._is_supplied(wanted, file, imported.line):
            return None
        then = self.comparison.earlier(file, imported.line, imported.column)
        is_written_for_now = (
            then and self.now.resolver.exists(wanted.module) and not then.resolver.exists(wanted.module)
        )
        if then and not is_written_for_now and then.resolver.resolve(wanted.module, wanted.path).state == "missing":
            return None
        return self._import_missing(wanted, file.location(imported.line, imported.column))

    def of_re_export(self, file: PythonFile, imported: Import) -> Finding | None:
        """A name that one of the plugin's modules had from `from vllm.module import *`."""
        holder = self.comparison.plugin.files.get(imported.module)
        if holder is None or not any(one.name == "*" for one in holder.facts.imports):
            return None
        then = self.comparison.earlier(file, imported.line, imported.column)
        before = then.resolver.resolve(imported.module, imported.path).symbol if then else None
        if before is None or not is_vllm(before.module) or imported.name in holder.facts.names:
            return None
        if self.now.resolver.resolve(imported.module, imported.path).state != "missing":
            return None
        return self._import_missing(wording.target_of(before), file.location(imported.line, imported.column))

    def of_use(self, file: PythonFile, use: Use) -> Finding | None:
        hops = list(self.now.hops(file, use.chain, use.scope))
        failed = next((n for n, hop in enumerate(hops) if hop.answer.state != "present"), None)
        if failed is None or not is_vllm(hops[failed].owner.module):
            return None
        hop, is_write = hops[failed], use.is_write and failed + 1 == use.chain.count(".")
        if not self._is_newly_missing(hop, failed, file, use, needs_proof=is_write):
            return None
        where = file.location(use.line, use.column)
        if is_write:
            return self._idle_assignment(hop.wanted, where)
        is_module = self.now.resolver.module(f"{hop.owner.module}.{hop.name}").state == "missing" and any(
            f"{one.module}.".startswith(f"{hop.owner.module}.{hop.name}.")
            for one in file.facts.imports
            if one.binds_root
        )
        if is_module or self._is_supplied(hop.wanted, file, use.line):  # A module is reported where it is imported.
            return None
        gone = wording.attribute_missing(self.comparison, hop.wanted, where)
        return self._hidden_by_default(gone, file) if use.has_default and failed + 1 == use.chain.count(".") else gone

    def of_patch_on_importer(self, file: PythonFile, use: Use) -> Finding | None:
        """An assignment to a name that has moved, and that its old module still imports."""
        then = self.comparison.earlier(file, use.line, use.column)
        if then is None or _importer_and_home(then, file, use):
            return None
        moved = _importer_and_home(self.now, file, use)
        if moved is None or then.lookup(file, use.chain, use.scope).state != "present":
            return None
        importer, home = moved
        if home in self.written:
            return None
        cause = f"`{importer}` is now only an import of `{home}`"
        return Finding(
            "no-effect",
            f"{cause}, so this assignment does not reach the code that uses it from there",
            f"assign to `{home}` too, or make this a patch in a manifest",
            suggestions=(str(home),),
            own_severity="warning",  # Other code may still read it from there.
            location=file.location(use.line, use.column),
            name=str(importer),
            cause=cause,
        )

    def of_quote(self, file: PythonFile, quote: Quote) -> Finding | None:
        """A string may be anything, such as a logger's name, so it counts only if it used to name something."""
        then = self.comparison.earlier(file, quote.line, quote.column)
        wanted = named_by(quote.text, then) if then else None
        if wanted is None or self.now.resolver.resolve(wanted.module, wanted.path).state != "missing":
            return None
        if self.now.setting.uses.is_added(wanted) or wanted in self.written:
            return None
        return self._import_missing(wanted, file.location(quote.line, quote.column)).as_warning(
            ", though only a string names it"
        )

    def _is_newly_missing(self, hop: Hop, position: int, file: PythonFile, use: Use, *, needs_proof: bool) -> bool:
        """With `needs_proof`, the baseline must have had it."""
        then = self.comparison.earlier(file, use.line, use.column)
        before = list(then.hops(file, use.chain, use.scope))[position : position + 1] if then else []
        if then is None or not before:
            return hop.answer.state == "missing" and not needs_proof and then is None
        if before[0].answer.state != "present":
            return False
        if hop.answer.state == "missing":
            return True
        # Under a base in torch the resolver cannot be sure, but vLLM's own class had it and has it no more.
        are_classes = hop.owner.kind == before[0].owner.kind == "class"
        return (
            are_classes
            and then.resolver.classes.mentions(before[0].owner, hop.name)
            and not self.now.resolver.classes.mentions(hop.owner, hop.name)
        )

    def _hidden_by_default(self, gone: Finding, file: PythonFile) -> Finding | None:
        """A default is meant for a name that vLLM lacks, and not for one that it has elsewhere."""
        if not gone.suggestions:
            return None
        hops = (hop for use in file.facts.uses for hop in self.now.hops(file, use.chain, use.scope))
        used = {str(hop.wanted) for hop in hops} | {str(Target(one.module, one.path)) for one in file.facts.imports}
        if used.intersection(gone.suggestions):
            return None
        return gone.as_warning(", so `getattr` gives your default from now on")

    def _is_supplied(self, wanted: Target, file: PythonFile, line: int) -> bool:
        """By a patch, or by the plugin's own code unless that comes further down in this very file."""
        if self.now.setting.uses.is_added(wanted) or wanted.module in self.comparison.plugin.supplied_modules:
            return True
        if ".".join([wanted.module, *wanted.path]) in self.comparison.plugin.supplied_modules:
            return True
        writer, written_at = self.written.get(wanted, (None, 0))
        if writer is not file:
            return writer is not None
        return written_at < line or file.blocks_at(line) != file.blocks_at(written_at)

    def _import_missing(self, wanted: Target, where: Location) -> Finding:
        homes = tuple(map(str, self.now.homes_of(wanted)))
        module = Target(wanted.module, ())
        has_module = self.now.resolver.module(wanted.module).state != "missing"
        reason = self.now.resolver.resolve(wanted.module, wanted.path).reason
        return Finding(
            "import-missing",
            f"`{wanted}` does not exist" + ("" if has_module or wanted.is_module else f": {reason}"),
            wording.moved_to(wanted, homes),
            suggestions=homes,
            location=where,
            name=str(wanted),
            cause=wording.absence(self.comparison, wanted if has_module else module),
            particular="",
        )

    def _idle_assignment(self, wanted: Target, where: Location) -> Finding:
        gone = wording.attribute_missing(self.comparison, wanted, where)
        return gone.reworded("target-missing", f"{gone.message}, so this assignment patches nothing")


def _importer_and_home(scene: Scene, file: PythonFile, use: Use) -> tuple[Target, Target] | None:
    """If the dotted name is one that a module of vLLM's imports from another."""
    owner_chain, _, name = use.chain.rpartition(".")
    owner = scene.lookup(file, owner_chain, use.scope).symbol
    if owner is None or owner.kind != "module" or not is_vllm(owner.module):
        return None
    symbol = scene.resolver.resolve(owner.module, (name,)).symbol
    if symbol is None or symbol.module == owner.module or not is_vllm(symbol.module):
        return None
    return Target(owner.module, (name,)), wording.target_of(symbol)


def named_by(text: str, scene: Scene, *, whole: bool = True) -> Target | None:
    """What a dotted string is, with or without a colon. Unless `whole`, only up to the first name in a module."""
    parts = text.replace(":", ".").split(".")
    for length in range(len(parts), 0, -1):
        target = Target(".".join(parts[:length]), tuple(parts[length : None if whole else length + 1]))
        if scene.resolver.exists(target.module):
            return target if scene.resolver.resolve(target.module, target.path).state == "present" else None
    return None
