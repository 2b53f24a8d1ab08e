"""Drafting the manifests and modules that make a release run as its changed files would."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from mlu_patcher.analysis.names.resolver import module_name
from mlu_patcher.convert.diffs import FileChanges, UnconvertedChange
from mlu_patcher.convert.placement import Destination, guard_for
from mlu_patcher.convert.relative_imports import written_out
from mlu_patcher.edits.deriving.derive import ExactShapes, Underivable, edits_by_definition
from mlu_patcher.edits.engine import MAX_TEXT, ModuleEditor, compiled
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.decoding import MAX_BYTES
from mlu_patcher.manifest.errors import ManifestError
from mlu_patcher.manifest.names import Target
from mlu_patcher.manifest.patch import ADD, Patch
from mlu_patcher.manifest.reader import read_manifest
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import snake_case
from mlu_patcher.writing.changes import Changes
from mlu_patcher.writing.yaml_writing import new_manifest, supply_of

_MODULES_FOLDER = "modules"
# A diff changes a function's callers with it, and may change code that is for another setup.
_MAY_BE_MEANT = ("signature-mismatch", "kind-mismatch", "no-effect")


class NoEdits(Exception):
    """Why a file's changes are left."""


@dataclass
class Converted:
    file: str
    patch: Patch
    remarks: list[str] = field(default_factory=list)


class Backport:
    """The manifests for changed files: one if they are one change, as a diff is, and else one for each module."""

    def __init__(self, files: FileChanges, destination: Destination, changes: Changes, *, is_one_change: bool) -> None:
        self._is_one_change = is_one_change
        self._fresh: dict[str, list[Patch]] = {}  # By the path of the file that they change.
        self._files, self._destination, self._changes = files, destination, changes
        self._resolver = destination.release.resolver
        self.converted: list[Converted] = []
        self.left, self.remarks = list(files.left), list(files.remarks)

    def run(self, advance: Callable[[int], None]) -> None:
        for path in sorted(self._files.texts):
            try:
                with self._changes.attempt():
                    self._convert(path)
            except NoEdits as reason:
                self.left.append(UnconvertedChange(f"vllm/{path}", str(reason)))
            advance(1)
        if self._is_one_change and self._fresh and self._write_as_one():
            return
        for path, patches in self._fresh.items():
            heading = f"# vllm/{path}, as {self._files.origins[path].resolve().name!r} changes it.\n"
            self._create(_stem(module_name(path)), heading + self._manifest_of(patches))

    def _convert(self, path: str) -> None:
        converted = self.edits_for(path, self._files.texts[path])
        if not converted:
            self.remarks.append(f"vllm/{path}: only comments or layout change, so it needs no edit")
        self.converted += converted
        if fresh := [one.patch for one in converted if not self._is_written(one.patch)]:
            self._fresh[path] = fresh

    def edits_for(self, path: str, text: str) -> list[Converted]:
        """The patches that make a file run as this text would. Raises NoEdits."""
        if not all(part.isidentifier() for part in module_name(path).split(".")):
            raise NoEdits("it has no name that Python could import")
        if len(text) > MAX_TEXT:
            raise NoEdits("it is larger than 1 MiB")
        try:
            compiled(syntax.parse(text), path)
            is_new = not self._resolver.trees["vllm"].has_file(path)
            return self._as_module(path, text) if is_new else self._as_edits(path, text)
        except Underivable:
            raise NoEdits("no unambiguous edits give its new text") from None
        except syntax.UNPARSABLE as error:
            raise NoEdits(f"this Python cannot compile it: {error}") from None
        except ManifestError as error:
            raise NoEdits(f"its edits cannot be written as a manifest: {error.problems[0].message}") from None

    def _as_module(self, path: str, text: str) -> list[Converted]:
        module = module_name(path)
        is_package = path.endswith("/__init__.py")
        ported = written_out(text, module if is_package else module.rpartition(".")[0])
        folder, stem = self._destination.folder / _MODULES_FOLDER, _stem(module)
        if is_package and not any(module_name(other).startswith(f"{module}.") for other in self._files.texts):
            folder, stem = folder / f"{stem}_package", "__init__"  # Nothing else would show that it is one.
        file = self._changes.create(folder, stem, ported)
        action = None if self._resolver.exists(module) else ADD.as_written  # A folder may gain its `__init__.py`.
        replacement = module_name(file.relative_to(self._destination.folder).as_posix(), "")
        (patch,) = self._read([{"target": module, "action": action, "replacement": replacement}])
        remarks = ["its relative imports are written out in full"] if ported != text else []
        if "__file__" in text:
            remarks.append("it reads `__file__`, which is now in the set's folder")
        return [Converted(f"vllm/{path}", patch, remarks)]

    def _as_edits(self, path: str, text: str) -> list[Converted]:
        """What is tried here has been through YAML and back, so it is what will run."""
        module = module_name(path)
        old = self._resolver.text(module)
        derived = edits_by_definition(old, text)
        entries: list[dict[str, object]] = [
            {"target": str(Target(module, inner)), "edits": edits} for inner, edits in derived.items()
        ]
        editor, patches, converted = ModuleEditor(old), self._read(entries), []
        outcomes = editor.apply_all([replace(patch, ignore=frozenset(_MAY_BE_MEANT)) for patch in patches])
        for patch, outcome in zip(patches, outcomes, strict=True):
            if outcome.refusal:
                raise NoEdits(f"its edits do not apply: {outcome.refusal.message}")
            accepted = frozenset(remark.code for remark in outcome.warnings)
            remarks = [f"{remark.message} (ignore: {remark.code})" for remark in outcome.warnings]
            if "no-effect" not in accepted and any(site.needs or site.undone_by for site in outcome.sites):
                accepted |= {"no-effect"}
                remarks.append("its module runs that code only under a condition (ignore: no-effect)")
            converted.append(self._over_rivals(Converted(f"vllm/{path}", replace(patch, ignore=accepted), remarks)))
        if not ExactShapes().same(editor.source.tree, syntax.parse(text)):
            raise Underivable
        return converted

    def _over_rivals(self, converted: Converted) -> Converted:
        """The change would be lost beneath a replacement."""
        rivals = [patch for patch in self._destination.rivals(converted.patch) if patch.action.claims_target]
        for rival in rivals[-1:]:
            converted.patch = replace(converted.patch, overrides=self._destination.reference_to(rival))
            converted.remarks.append(f"it overrides `{rival.full_id}`")
        return converted

    def _is_written(self, patch: Patch) -> bool:
        """Whether an earlier run has written it."""
        others = filter(self._destination.is_for_this_vllm, self._destination.project.patches)
        return any(_meaning(other) == _meaning(patch) for other in others if other.target == patch.target)

    def _write_as_one(self) -> bool:
        """Returns False if one manifest cannot hold so much."""
        origins = list(dict.fromkeys(self._files.origins[path].resolve() for path in self._fresh))
        heading = f"# The changes of {', '.join(repr(origin.name) for origin in origins)}.\n"
        try:
            text = heading + self._manifest_of([patch for patches in self._fresh.values() for patch in patches])
            fits = len(text.encode()) <= MAX_BYTES
        except PatchError:  # Each module's patches have been read back already, so only their sum can be at fault.
            fits = False
        if fits:
            self._create(re.sub(r"\W+", "_", origins[0].stem)[:60], text)
        else:
            self.remarks.append("the changes are too large for one manifest, so `all_or_none` holds for each module")
        return fits

    def _create(self, stem: str, text: str) -> None:
        self._changes.create(self._destination.folder, f"{self._destination.next_number:04}_{stem}", text, ".yaml")

    def _manifest_of(self, patches: list[Patch]) -> str:
        release = self._destination.release
        entries: list[dict[str, object]] = [
            {
                "target": str(patch.target),
                "action": patch.action.as_written,
                **supply_of(patch),
                "overrides": patch.overrides,
                "ignore": sorted(patch.ignore),
            }
            for patch in patches
        ]
        based_on = release.source.as_baseline
        return new_manifest(entries, vllm=guard_for(release), based_on=based_on, all_or_none=True)

    def _read(self, entries: list[dict[str, object]]) -> list[Patch]:
        destination = self._destination
        return read_manifest(new_manifest(list(entries)), destination.folder / "new.yaml", destination.patch_set)


def _stem(module: str) -> str:
    return snake_case(module.removeprefix("vllm."))


def _meaning(patch: Patch) -> object:
    return patch.replacement, [edit.meaning for edit in patch.edits]
