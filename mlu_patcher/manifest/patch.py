"""Validated patches and their actions, as the rest of the package sees them.

Other code asks an action about its properties, and never which action it is. So a new action starts as one more
record here.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from mlu_patcher.manifest.codes import SKIPPING
from mlu_patcher.manifest.errors import Location, ManifestProblem
from mlu_patcher.manifest.names import Reference, Target
from mlu_patcher.manifest.versions import admits, end_before, parse_guard, parse_version

OWN_PACKAGE = Path(__file__).resolve().parent.parent
MLU_FOLDERS = (OWN_PACKAGE / "_mlu", OWN_PACKAGE.parent / "patches")  # In a wheel, and in a checkout.
_MLU_MANIFESTS = {folder / name for folder in MLU_FOLDERS for name in ("config.yaml", "device.yaml")}


class Action(str):
    """It is its own name as well, so that it shows in messages and JSON as the manifest has it."""

    # The target must not be there yet. With any other action it must exist.
    creates_target: bool
    # The replacement is a function that is called once, with the target.
    receives_original: bool
    # The replacement, or what it returns, takes the target's place.
    installs: bool
    # It has `edits` in place of a replacement, and changes the target's source before that runs.
    edits_source: bool

    def __new__(
        cls,
        name: str,
        *,
        creates_target: bool = False,
        receives_original: bool = False,
        installs: bool = True,
        edits_source: bool = False,
    ) -> "Action":
        action = super().__new__(cls, name)
        action.creates_target = creates_target
        action.receives_original = receives_original
        action.installs = installs
        action.edits_source = edits_source
        return action

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return action_named, (str(self),)

    @property
    def as_written(self) -> str | None:
        """The value of the `action` key, which is left out for the default and where `edits` implies it."""
        return None if self is DEFAULT or self.edits_source else str(self)

    @property
    def decorates(self) -> bool:
        """What takes the target's place is made from what was there."""
        return self.installs and self.receives_original

    @property
    def claims_target(self) -> bool:
        """What earlier patches put there would be lost, so they conflict with it."""
        return self.installs and not self.receives_original

    @property
    def discards_upstream(self) -> bool:
        """Upstream's code stops running, so upstream's later changes to it are lost."""
        return self.claims_target and not self.creates_target


REPLACE = Action("replace")
ADD = Action("add", creates_target=True)
WRAP = Action("wrap", receives_original=True)
CALL = Action("call", receives_original=True, installs=False)

EDIT = Action("edit", installs=False, edits_source=True)
DEFAULT = REPLACE
ACTIONS = {str(action): action for action in (REPLACE, ADD, WRAP, CALL, EDIT)}


def action_named(name: str) -> Action:
    return ACTIONS[name]


class PatchSet(NamedTuple):
    name: str
    folder: Path
    manifests: tuple[Path, ...]
    package: str | None = None  # The importable name of `folder`, for a set from an entry point.
    is_one_file: bool = False  # It was named by its manifest, so `folder` may hold anything else too.
    layout: tuple[tuple[str, Path], ...] = ()  # Where its project's packages lie, if it is read from a checkout.

    @property
    def is_core(self) -> bool:
        """Not by its name, which a user's set can have too."""
        return self.folder.parts[-2:] == ("mlu_patcher", "_core")


class Guards(NamedTuple):
    vllm: str | None = None
    requires: tuple[str, ...] = ()
    env: tuple[tuple[str, bool | str], ...] = ()
    when: Reference | None = None
    has: tuple[Reference, ...] = ()
    lacks: tuple[Reference, ...] = ()


NO_GUARDS = Guards()

Operation = Literal["replace", "before", "after", "append"]
OPERATIONS: tuple[Operation, ...] = ("replace", "before", "after", "append")
_NOWHERE = Location(Path())


class Edit(NamedTuple):
    find: str | None  # None for `append`.
    matches: int  # The manifest's `count`.
    operation: Operation
    code: str
    location: Location = _NOWHERE  # Of `find`, or of `append`.
    code_location: Location = _NOWHERE

    @property
    def meaning(self) -> tuple[object, ...]:
        """All of it but where it is written."""
        return self[:4]


@dataclass(frozen=True, eq=False, repr=False)
class Patch:
    id: str
    is_variant: bool  # The id was written out, so other patches that have it are alternatives.
    patch_set: PatchSet
    location: Location
    target: Target
    action: Action = DEFAULT
    replacement: Reference | None = None  # None for a literal `value`, and for edits.
    value: object = None
    ambiguities: tuple[ManifestProblem, ...] = ()  # The parts of `value` that YAML 1.2 reads otherwise.
    edits: tuple[Edit, ...] = ()
    using: tuple[tuple[str, Reference], ...] = ()
    file_guards: Guards = NO_GUARDS
    own_guards: Guards = NO_GUARDS
    mismatch_is_error: bool = False
    all_or_none: bool = False
    needs: tuple[str, ...] = ()
    overrides: str | None = None
    scope: Literal["everywhere", "module"] = "everywhere"
    ignore: frozenset[str] = frozenset()
    based_on: str | None = None
    watch: tuple[Target, ...] = ()
    reason: str | None = None
    link: str | None = None
    key_locations: Mapping[str, Location] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<patch {self.full_id} at {self.location}>"

    @property
    def manifest(self) -> Path:
        return self.location.file

    @property
    def is_shipped(self) -> bool:
        """Not by its set alone: in a checkout, users keep manifests of their own in the `mlu` set's folder."""
        return self.patch_set.is_core or self.manifest in _MLU_MANIFESTS

    @property
    def is_outermost(self) -> bool:
        """The wraps of `core` go around all else, so that users can replace or edit the same functions."""
        return self.action.decorates and self.patch_set.is_core

    @property
    def folders(self) -> tuple[str, ...]:
        """The way from the set's folder to the manifest's."""
        return self.manifest.parts[len(self.patch_set.folder.parts) : -1]

    @property
    def full_id(self) -> str:
        return f"{self.patch_set.name}/{self.id}"

    @property
    def names(self) -> set[str]:
        """Those by which MLU_PATCHER_DISABLE can name it."""
        return {self.patch_set.name, self.id, self.full_id}

    @property
    def guards(self) -> tuple[Guards, Guards]:
        return self.file_guards, self.own_guards

    @property
    def version_guards(self) -> list[SpecifierSet]:
        return [parse_guard(guards.vllm) for guards in self.guards if guards.vllm]

    @property
    def guard_edges(self) -> list[Version]:
        """The versions that its guards name."""
        named = (clause.version.removesuffix(".*") for guard in self.version_guards for clause in guard)
        return list(filter(None, map(parse_version, named)))

    @property
    def has(self) -> list[Reference]:
        return [name for guards in self.guards for name in guards.has]

    @property
    def lacks(self) -> list[Reference]:
        return [name for guards in self.guards for name in guards.lacks]

    @property
    def predicates(self) -> list[Reference]:
        return [guards.when for guards in self.guards if guards.when]

    @property
    def keyed_references(self) -> list[tuple[str, Reference]]:
        """All the code that it loads, each with the key that names it."""
        replacement = [("replacement", self.replacement)] if self.replacement else []
        using = [("using", reference) for _, reference in self.using]
        return [*replacement, *using, *(("when", predicate) for predicate in self.predicates)]

    @property
    def references(self) -> list[Reference]:
        return [reference for _, reference in self.keyed_references]

    @property
    def shapes_module(self) -> bool:
        """It decides what source its module runs. The other patches change what that source has made."""
        return self.action.edits_source or self.target.is_module

    @property
    def may_yield(self) -> bool:
        """Whether only the loaded target can tell if this patch is skipped."""
        return bool(self.predicates or self.ignore.intersection(SKIPPING))

    def is_skipped_by(self, code: str) -> bool:
        return code in SKIPPING and code in self.ignore

    def admits(self, version: Version) -> bool:
        return all(admits(guard, version) for guard in self.version_guards)

    def end_before(self, version: Version) -> Version | None:
        """Where its `vllm` guards end, if that is before this release."""
        return min(filter(None, (end_before(guard, version) for guard in self.version_guards)), default=None)

    def location_of(self, key: str) -> Location:
        return self.key_locations.get(key, self.location)


def by_module(patches: Iterable[Patch]) -> dict[str, list[Patch]]:
    """By the module that their targets name, each group in order."""
    grouped: dict[str, list[Patch]] = {}
    for patch in patches:
        grouped.setdefault(patch.target.module, []).append(patch)
    return grouped


def owner_paths(target: Target) -> list[tuple[str, ...]]:
    """The paths of the classes and the table that lead to a target, outermost first."""
    longest = len(target.path) if target.key is not None else len(target.path) - 1
    return [target.path[:length] for length in range(1, longest + 1)]
