"""The copies that `rebase` merges, each with the version of its original that it was last level with."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from mlu_patcher.analysis import code, drift
from mlu_patcher.analysis.copies import Stale, concern_of, stale_among
from mlu_patcher.analysis.copy_levels import earlier_levels, releases_before
from mlu_patcher.analysis.lock import FindingKey
from mlu_patcher.analysis.members import vllm_ancestors
from mlu_patcher.analysis.originals import Copy, copies_of, is_copy_of_target
from mlu_patcher.analysis.overrides import replaced_in
from mlu_patcher.analysis.release import Release, is_vllm
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check.accepting import Digests
from mlu_patcher.check.findings import Finding, path_around
from mlu_patcher.check.fix import FixContext
from mlu_patcher.manifest.names import Target
from mlu_patcher.merge.planning import MergeConflict
from mlu_patcher.pycode import syntax

_RECOGNISABLE = 0.2
_SUBSTANTIAL = 200  # Pairs of words.


class SharedCause(MergeConflict):
    """The report lists all copies that are left for it under one headline."""

    def __init__(self, headline: str, reason: str) -> None:
        super().__init__(reason)
        self.headline = headline


class StaleCopies:
    def __init__(self, context: FixContext) -> None:
        self._context, self._upgrade = context, context.whole
        replacements = list(_copied_replacements(context))
        self._replacements = {id(copy) for copy in replacements}
        self.copies = _to_merge([*copies_of(context.whole), *replacements], context)  # Stale or not.
        self._from: dict[Release, Upgrade] = {}

    def __iter__(self) -> Iterator[Stale]:
        upgrade = self._upgrade
        for copy in self.copies:
            if copy.block and not upgrade.new.runs(copy.file, copy.block.line, 1 << 30):
                continue
            if id(copy) in self._replacements:
                yield from _against_target(copy, upgrade)
            else:
                yield from self._since_its_level(copy)

    def _since_its_level(self, copy: Copy) -> Iterator[Stale]:
        """As the lock file has that. A change that a person has accepted the lack of is not made now."""
        project, today = self._upgrade.project, self._upgrade.old
        level = self._context.baselines.opened(copy.level) if copy.level in project.earlier_baselines else None
        if level is None or today is None or self.is_level(copy):
            return stale_among([copy], self._upgrade)
        for lacking in stale_among([copy], Upgrade(project, level, today.release)) if project.lock.accepted else ():
            within = path_around(copy.file, copy.block.line if copy.block else 1)
            key = FindingKey(copy.file.path, ".".join(within), "copy-stale", str(lacking.old.target))
            digest = Digests(today.release.upstream).of(Finding("copy-stale", "", concerns=(concern_of(lacking),)))
            if any(record[:2] == (key, digest) for record in project.lock.accepted):
                return stale_among([copy._replace(original=lacking.new.target)], self._upgrade)
        return stale_among([copy], self._upgrade_from(level))

    def is_level(self, copy: Copy) -> bool:
        """Whether the lock has it as level with the new release. If it has been reverted since, it merges again."""
        level = self._context.baselines.opened(copy.level)
        return level is not None and level.search.tree.identity == self._upgrade.new.release.search.tree.identity

    def from_earlier(self, stales: Sequence[Stale]) -> Iterator[tuple[Stale, Stale]]:
        """Those that were taken from a release before the baseline, each with the change since that one."""
        unknown = [one for one in stales if not one.copy.level and id(one.copy) not in self._replacements]
        if not (unknown and self._upgrade.old):
            return
        today = self._upgrade.old.release.upstream
        levels = earlier_levels((one.copy for one in unknown), today, releases_before(today, self._context.baselines))
        for stale in (one for one in unknown if id(one.copy) in levels):
            release, original = levels[id(stale.copy)]
            copy = stale.copy._replace(original=original)
            yield from ((stale, one) for one in stale_among([copy], self._upgrade_from(release)))

    def _upgrade_from(self, release: Release) -> Upgrade:
        if release not in self._from:
            self._from[release] = Upgrade(self._upgrade.project, release, self._upgrade.new.release)
        return self._from[release]

    def require_mergeable(self, stale: Stale) -> None:
        file, block = stale.copy.file, stale.copy.block
        if file.path not in self._files_with_vllm and _needs_the_rest_of_vllm(stale):
            raise SharedCause(
                "the original of a copy has changed, in a file that does without vLLM",
                "upstream's change may rely on the rest of vLLM, which this file does not use",
            )
        if len(stale.old.symbols) + len(stale.new.symbols) > 2:
            raise MergeConflict("upstream defines it in several ways")
        is_assigned = block and not isinstance(code.statement_of(stale.new.lines), syntax.Defining)
        if is_assigned or stale.old.symbols[0].kind != stale.new.symbols[0].kind:
            raise MergeConflict(f"the original is no longer a {stale.old.symbols[0].kind}")
        if not self._serves_one_original(stale):
            raise MergeConflict("it replaces two targets, which upstream has changed differently")
        same_name = (other for other in file.facts.blocks if block and other.path == block.path)
        if sum(not file.is_setter_or_deleter(other) for other in same_name) > 1:
            raise MergeConflict("your code defines it more than once")
        if not stale.new.is_certain:
            raise MergeConflict(f"the original is gone, and `{stale.new.target}` only looks like it")
        if _is_a_dropped_override(stale):
            raise MergeConflict(f"upstream has removed it, and its class now inherits `{stale.new.symbols[0]}`")
        if _is_left_by_its_users(stale):
            raise MergeConflict(f"upstream's users of it now do without, and `{stale.new.target}` serves other code")
        if not stale.is_delegate and _is_rewritten(stale):
            whole = Target(stale.old.target.module, stale.old.target.path[:1])
            raise SharedCause(
                f"`{whole}` has been rewritten since it was copied",
                "upstream has rewritten it, or its class, beyond recognition",
            )

    @cached_property
    def _files_with_vllm(self) -> set[Path]:
        """Those that import vLLM, subclass it, or have code that vLLM runs in place of its own."""
        upgrade, files = self._upgrade, self._upgrade.project.files.values()
        imports = ((file, one) for file in files for one in (*file.facts.imports, *file.facts.imports_by_name))
        found = {file.path for file, one in imports if is_vllm(one.module)}
        found.update(file.path for file, _, cls in upgrade.classes if vllm_ancestors(upgrade.new.resolver, cls))
        found.update(file.path for file, _, _ in (replaced_in(upgrade, upgrade.old) if upgrade.old else ()))
        return found | {one.file for one in self._context.own}

    def _serves_one_original(self, stale: Stale) -> bool:
        place = stale.copy.path, stale.copy.file.path  # The names first, which are quicker to compare.
        targets = {one.target for one in self._context.own if (one.path, one.file) == place}
        versions = [drift.locate(target, stale.new.release, stale.old.release) for target in targets]
        return len(targets) < 2 or all(one and not drift.difference(one, stale.new) for one in versions)


def _to_merge(candidates: list[Copy], context: FixContext) -> list[Copy]:
    """Of two originals for one copy, the later counts."""
    copies = {(copy.file.path, copy.path, copy.block and copy.block.line): copy for copy in candidates}.values()
    functions = {(copy.file.path, copy.path) for copy in copies if copy.block and copy.block.kind == "function"}
    foreign = {(one.file, one.path) for one in context.foreign} - {(one.file, one.path) for one in context.own}

    def is_merged_elsewhere(copy: Copy) -> bool:
        """With the function around it, or from another patch's `based_on`."""
        path = copy.path
        from_the_outside_in = [(copy.file.path, path[: depth + 1]) for depth in range(len(path))]
        return bool(functions.intersection(from_the_outside_in[:-1]) or foreign.intersection(from_the_outside_in))

    return [copy for copy in copies if not is_merged_elsewhere(copy)]


def _copied_replacements(context: FixContext) -> Iterator[Copy]:
    """A replacement is a copy of its own target before it is one of anything else, however short it is."""
    project, old = context.whole.project, context.whole.old
    assert old is not None
    for replacement in context.own:
        file, original = project.by_path.get(replacement.file), old.follow(replacement.target).symbol
        if file is None or file not in project.checked or replacement.decorates or original is None:
            continue
        theirs = "\n".join(old.resolver.lines_of(original))
        for block in file.facts.blocks:
            is_the_replacement = tuple(block.path) == replacement.path and block.kind == original.kind == "function"
            if is_the_replacement and is_copy_of_target(theirs, "\n".join(file.code_of(block))):
                yield Copy(file, block, replacement.target)


def _against_target(copy: Copy, upgrade: Upgrade) -> Iterator[Stale]:
    """For a replacement. Its patch moves only once it is merged, so it counts even if it has the change already."""
    assert copy.block is not None
    if not (earlier := upgrade.old_at(copy.file, copy.block.line)):
        return
    on_old, on_new = earlier.release.upstream, upgrade.new.release.upstream
    old, new = drift.locate(copy.original, on_old, on_new), drift.locate(copy.original, on_new, on_old)
    if old and new and (diff := drift.difference(old, new)):
        name = drift.logic_went_to(old, new) if new.is_certain else None
        delegate = drift.locate(name, on_new, on_old) if name else None
        yield Stale(copy, old, delegate or new, diff, is_delegate=delegate is not None)


def _needs_the_rest_of_vllm(stale: Stale) -> bool:
    """Whether the original's module does. Then its callers, and the layout of its data, change along with it."""
    return "vllm" in stale.old.release.resolver.imported_packages(stale.old.symbols[0].module)


def _is_a_dropped_override(stale: Stale) -> bool:
    """The base's method is then no later version of it, unless that has changed, as by taking over its code."""
    was, now, old = stale.old.symbols[0], stale.new.symbols[0], stale.old.release.resolver
    earlier = old.resolve(now.module, now.path).symbol
    is_another = earlier is not None and not stale.is_delegate and len(now.path) > 1 and str(earlier) != str(was)
    return bool(earlier and is_another and code.same_code(old.lines_of(earlier), stale.new.lines))


def _is_left_by_its_users(stale: Stale) -> bool:
    """For a definition that is in another module now, while those that used it have stayed and no longer do."""
    was, now = stale.old.symbols[0], stale.new.symbols[0]
    if stale.is_delegate or len(was.path) != 1 or was.module == now.module:
        return False
    files = [(one.release, one.release.resolver.file_of(was.module)) for one in (stale.old, stale.new)]
    before, after = (release.search.blocks(file) if file else {} for release, file in files)
    users = [path for path, text in before.items() if path[0] != was.path[0] and was.path[0] in text]
    return any(path in after for path in users) and not any(now.path[0] in text for text in after.values())


def _is_rewritten(stale: Stale) -> bool:
    """Then the name has gone to other code, which the copy's author did not choose."""
    texts = []
    for version in (stale.old, stale.new):
        resolver, symbol = version.release.resolver, version.symbols[0]
        outermost = resolver.resolve(symbol.module, symbol.path[:1]).symbol
        texts.append("\n".join(resolver.lines_of(outermost) if outermost and symbol.path else version.lines))
    old, new = map(code.profile, texts)
    return new.total() >= _SUBSTANTIAL and code.likeness(old, new) < _RECOGNISABLE
