"""One vLLM with the patches' own code beside it, and the releases that the patches are based on."""

import copy
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property, partial
from importlib.util import resolve_name
from pathlib import Path
from typing import NamedTuple

from mlu_patcher.analysis.declared_sets import root_of
from mlu_patcher.analysis.names.entries import resolve_target
from mlu_patcher.analysis.names.resolver import DOT_IN_FOLDER, Resolver
from mlu_patcher.analysis.names.symbols import Answer, Symbol, missing, unresolved
from mlu_patcher.analysis.search import ReleaseSearch
from mlu_patcher.cache_entries import fingerprint
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.errors import Location, Related
from mlu_patcher.manifest.locate import file_below, top_level_roots
from mlu_patcher.manifest.names import Reference, Target
from mlu_patcher.manifest.patch import Edit, Patch
from mlu_patcher.manifest.versions import parse_version
from mlu_patcher.releases.specs import Releases, ReleaseSource, pinned
from mlu_patcher.releases.trees import Folder


class Writer(NamedTuple):
    """An edit, by what is the same in every release."""

    patch: Location
    code: Location  # Patches that share a YAML anchor have the same.


class EditedModule(NamedTuple):
    text: str
    edits: Sequence[Edit]
    written: Sequence[tuple[Sequence[int], Writer]]  # The spans of new code. Later edits come later.
    using: Mapping[str, Sequence[tuple[str, Reference]]]  # By the variable through which new code reads them.


def _text_of(edited: Callable[[], EditedModule]) -> str:
    return edited().text


class Release:
    """One vLLM's source, as upstream has it or as patches leave it, with the code that those patches name.

    `drafts` holds unwritten files, which are read in place of those on disk.
    """

    def __init__(self, source: ReleaseSource, drafts: Mapping[Path, str] | None = None) -> None:
        self.source = source
        self.version = parse_version(source.version)
        tree = source.open()
        self.provenance = tree.provenance
        self.resolver = Resolver({"vllm": tree})
        self.stock = tree.as_stock()
        self.drafts = drafts if drafts is not None else {}
        self._set_packages: dict[Path, str] = {}
        self.search = ReleaseSearch(
            self.resolver
        )  # It searches upstream's source, also where patches have changed that.
        self.upstream = self
        self.added: frozenset[Target] = frozenset()  # The names that patches add.
        self._edited: Mapping[str, Callable[[], EditedModule]] = {}

    @property
    def label(self) -> str:
        return self.source.label

    @cached_property
    def name_for_lock(self) -> str:
        """A SPEC that gives this very source again, or fails."""
        source = self.source
        if source.commit:
            return f"git:{source.commit}"
        return pinned(source.path, self.search.tree) if source.path else source.version or ""

    def is_before(self, other: "Release") -> bool:
        """False unless both versions are known."""
        return bool(self.version and other.version and self.version < other.version)

    def patched(
        self, shaping: Sequence[Patch], edit: Callable[[str], EditedModule], added: Iterable[Target]
    ) -> "Release":
        """The same release once these patches have edited or replaced modules. `edit` gives an edited one."""
        other = copy.copy(self)
        other.added = frozenset(added)
        if shaping:
            other._edited = {one.target.module: cache(partial(edit, one.target.module)) for one in shaping if one.edits}
            texts = {module: partial(_text_of, edited) for module, edited in other._edited.items()}
            other.resolver = Resolver(self.resolver.trees, texts)
        for patch in shaping:
            if patch.replacement:
                other.resolver.served[patch.target.module] = other.module_of(patch.replacement, patch)
        return other

    @property
    def edited(self) -> dict[str, EditedModule]:
        """vLLM's modules that patches have edited."""
        return {module: edited() for module, edited in self._edited.items() if is_vllm(module)}

    @property
    def served(self) -> dict[str, Path]:
        """The project's files that stand in for vLLM's modules."""
        resolver = self.resolver
        return {name: resolver.location(own, 1).file for name, own in resolver.served.items() if is_vllm(name)}

    @property
    def key(self) -> str:
        """For the cache: it differs if the source does, or what patches have done to it."""
        added = sorted(map(repr, self.added))
        return fingerprint(self.search.tree.identity, self.label, ascii([self.edited, self.served, added]))

    def is_added(self, name: Target) -> bool:
        """Whether a patch adds this name, directly or as an entry in the module's table of lazy exports."""
        scope = self.resolver.scope(name.module)
        tables = scope.lazy_tables if scope else []
        for added in self.added:
            if added.key is not None:
                if added.module == name.module and added.name in tables and added.key == name.name:
                    return True
            elif added.path == name.path and (len(name.path) > 1 or added.module == name.module):
                return True
        return False

    def target(self, target: Target, patch: Patch | None = None) -> Answer:
        """Look a target up, after bringing in the packages that it names."""
        self.include(target.package, patch)
        if isinstance(target.key, Reference):
            self.include(target.key.module.partition(".")[0], patch)
        return resolve_target(self.resolver, target)

    def module_of(self, reference: Reference, patch: Patch) -> str:
        """The name under which the resolver knows a replacement's module."""
        if not reference.module.startswith("."):
            self.include(reference.module.partition(".")[0], patch)
            return reference.module
        root, package = patch.patch_set.folder, patch.patch_set.package
        folders = [folder.replace(".", DOT_IN_FOLDER) for folder in patch.folders]
        if package:
            self.include(package.partition(".")[0], patch)
        else:
            # A plain folder has no importable name, so it gets one that no real package can have.
            package = self._set_packages.setdefault(root, f"<set{len(self._set_packages)}>")
            self.resolver.include(package, Folder(root, self.drafts))
        try:
            return resolve_name(reference.module, ".".join([package, *folders]))
        except ImportError:
            return reference.module

    def own_code(self, reference: Reference, patch: Patch) -> Answer:
        """A replacement or predicate, followed into another package if its module only imports it."""
        module = self.module_of(reference, patch)
        if self.resolver.tree_of(module) is None:
            return missing(f"there is no module `{reference.module}` on Python's path")
        answer = self.resolver.resolve(module, reference.path)
        if answer.symbol and answer.symbol.kind == "external":
            self.include(answer.symbol.module.partition(".")[0], patch)
            answer = self.resolver.resolve(module, reference.path)
        if answer.symbol and answer.symbol.kind == "external":
            answer = unresolved(f"it comes from `{answer.symbol.module}`, whose source is not here")
        return answer._replace(reason=as_written(answer.reason))

    def include(self, package: str, patch: Patch | None) -> None:
        """Read a package's source: from the patch's project, as it is installed, or from a folder above the set."""
        if package in self.resolver.trees:
            return
        root = root_of(package, patch.patch_set.layout if patch else ()) or _installed_root(package)
        if root is None and patch is not None:
            root = _checkout_root(package, patch.patch_set.folder)
        if root is not None:
            self.resolver.include(package, Folder(root, self.drafts))

    def place(self, label: str, symbol: Symbol | None) -> tuple[Related, ...]:
        """Where a symbol is defined, for a finding's `related`; empty if its source is not known."""
        if symbol is None or symbol.kind == "external":
            return ()
        return (Related(label, self.resolver.location(symbol.module, symbol.definition.first_line)),)


class Baselines:
    """The releases that `based_on` names, each opened once."""

    def __init__(self, releases: Releases) -> None:
        self.releases = releases
        self._opened: dict[str, Release | str] = {}

    def provide(self, based_on: str, release: Release) -> None:
        """Use a workspace that is open already for this `based_on`."""
        self._opened.setdefault(based_on, release)

    def open_todays(self, spec: str) -> None:
        """The vLLM that `--based-on` names. Unlike a patch's own, it is an error if that cannot be had."""
        self.provide(spec, Release(self.releases.in_use_today(spec)))

    def of(self, patch: Patch) -> Release | str | None:
        """The vLLM that the patch is based on, or why that cannot be had."""
        return self.named(patch.based_on)

    def opened(self, based_on: str | None) -> Release | None:
        """That vLLM, if it can be had."""
        found = self.named(based_on)
        return found if isinstance(found, Release) else None

    def named(self, based_on: str | None) -> Release | str | None:
        if based_on and based_on not in self._opened:
            try:
                self._opened[based_on] = Release(self.releases.baseline(based_on))
            except PatchError as error:
                self._opened[based_on] = str(error)
        return self._opened.get(based_on or "")


def _installed_root(package: str) -> Path | None:
    for root in top_level_roots(package):
        if root.is_dir() or root.suffix == ".py":
            return root
    return None


def _checkout_root(package: str, set_folder: Path) -> Path | None:
    """The package in a folder above the set, or in the working directory."""
    for folder in [*set_folder.parents, Path.cwd()]:
        # The set's own folder is not on the runtime's path, and a name in it needs its leading dot.
        if folder == set_folder:
            continue
        file = file_below(folder, [package])
        if file and file.is_file():
            return file.parent if file.name == "__init__.py" else file
    return None


def is_vllm(module: str) -> bool:
    return module.partition(".")[0] == "vllm"


def as_written(text: str) -> str:
    """A set's modules as its manifests name them."""
    return re.sub(r"<set\d+>", "", text)
