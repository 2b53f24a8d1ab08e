"""Patches as a diff on vLLM's checkout. One that a diff would give another meaning is left out, with the reason."""

import difflib
import io
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.release import Baselines, Release, as_written, is_vllm
from mlu_patcher.check.findings import PatchResult
from mlu_patcher.check.patches.checker import Checker
from mlu_patcher.convert.relative_imports import put_back
from mlu_patcher.convert.shrink.adapting import NotShrinkable, why_unsteady
from mlu_patcher.edits.engine import compiled
from mlu_patcher.edits.outcomes import using_variable
from mlu_patcher.edits.places.base import Unfit
from mlu_patcher.errors import PatchError
from mlu_patcher.export.inlining import with_function, with_value
from mlu_patcher.export.plain_names import Inexpressible, with_plain_name
from mlu_patcher.manifest.names import Reference
from mlu_patcher.manifest.patch import Patch, by_module
from mlu_patcher.manifest.relations import Relations
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import snake_case
from mlu_patcher.pycode.imports import Origin, imports_that_run, origins_in
from mlu_patcher.writing import file_text

# With one of these, setting a name at run time and changing its source may come to different things.
_DOUBTS = ("no-effect", "stale-reference", "conflict", "unresolved")


class Exported(NamedTuple):
    diff: bytes
    left: dict[Patch, str]
    skipped: dict[Patch, str]  # They are not for this vLLM.
    warnings: list[tuple[Patch, str]]


def export(
    wanted: Collection[Patch], project: Project, release: Release, baselines: Baselines, *, with_guarded: bool = False
) -> Exported:
    """These patches and those that they need. `with_guarded` takes the guards of the runtime to hold."""
    needs, chosen = Relations(project.all_patches).needs, list(wanted)
    for patch in chosen:
        chosen += [other for group in needs.get(patch, {}).values() for other in group if other not in chosen]
    # Drift does not matter here, and a part of one change may be asked for.
    parted = {patch.manifest for patch in project.all_patches if patch not in chosen}
    plain = {
        patch: replace(patch, based_on=None, watch=(), all_or_none=patch.all_or_none and patch.manifest not in parted)
        for patch in project.all_patches
    }
    everything, remaining = list(plain.values()), [plain[patch] for patch in plain if patch in chosen]
    left: dict[Patch, str] = {}
    skipped: dict[Patch, str] = {}
    while True:  # What is left out changes the text that the others edit, so they are checked again.
        others = frozenset(everything).difference(remaining)
        checker = Checker(Project(remaining, everything, [], others), release, baselines)
        results = checker.run().patches
        if not left and (off := {one.patch: one.skipped for one in results if one.skipped and one.status != "error"}):
            skipped |= off
            remaining = [patch for patch in remaining if patch not in skipped]
            continue
        reasons = ((one.patch, _obstacle(one, with_guarded)) for one in results)
        files = _Files(remaining, checker.patched)
        refused = {patch: reason for patch, reason in reasons if reason} or files.draft()
        if not refused:
            errors = (
                (one.patch, finding) for one in results for finding in one.findings if finding.severity == "error"
            )
            return Exported(files.diff(), left, skipped, [(patch, finding.message) for patch, finding in errors])
        whole = {patch.manifest: patch for patch in reversed(refused) if patch.all_or_none}
        for patch in (patch for patch in remaining if patch.manifest in whole):
            refused.setdefault(patch, f"its manifest says `all_or_none`, and `{whole[patch.manifest].id}` is left")
        left |= refused
        remaining = [patch for patch in remaining if patch not in left]


def _obstacle(result: PatchResult, with_guarded: bool) -> str | None:
    patch = result.patch
    guards = [key for key in ("env", "requires", "when") if any(getattr(one, key) for one in patch.guards)]
    if guards and not with_guarded:
        return f"its guard `{guards[0]}` is decided at run time"
    if patch.action.receives_original:
        return f"a `{patch.action}` runs your code on the live target"
    if not is_vllm(patch.target.module):
        return "its target is not in vLLM"
    if patch.scope != "everywhere":
        return "`scope: module` changes a variable, and not the definition"
    # These are about vLLM's other code, which fares the same with the patch as with the diff.
    of_users = ("call-mismatch", "kind-mismatch") if patch.target.is_module and not patch.edits else ("call-mismatch",)
    for finding in (finding for finding in result.findings if finding.code not in of_users):
        if finding.severity == "error" or (finding.code in _DOUBTS and not patch.shapes_module):
            return f"{finding.code}: {finding.message}"
    return result.skipped


class _Files:
    """vLLM's files as these patches leave them. `release` has their edits and modules."""

    def __init__(self, patches: list[Patch], release: Release) -> None:
        self._patches, self._release, self._resolver = patches, release, release.resolver
        self._tree = release.resolver.trees["vllm"]
        self._files: dict[str, bytes | None] = {}  # None for one that goes.
        self._refused: dict[Patch, str] = {}
        self._carried: dict[str, str] = {}  # The name in vLLM of each of the user's modules.

    def draft(self) -> dict[Patch, str]:
        """Returns the patches that cannot be written, each with the reason."""
        for patch in (patch for patch in self._patches if patch.target.is_module and not patch.edits):
            with self._on_behalf_of(patch):
                self._carry(self._module_of(patch), patch, patch.target.module)
        for module, patches in by_module(one for one in self._patches if one.edits or one.target.path).items():
            self._change(module, patches)
        return self._refused

    @contextmanager
    def _on_behalf_of(self, patch: Patch) -> Iterator[None]:
        try:
            yield
        except (Inexpressible, NotShrinkable, Unfit, PatchError, *syntax.UNPARSABLE) as reason:
            self._refused.setdefault(patch, as_written(str(reason)))

    def _change(self, module: str, patches: list[Patch]) -> None:
        path, text = self._resolver.file_of(module), self._resolver.text(module)
        if path is None or module in self._resolver.served:
            self._refused |= dict.fromkeys(patches, f"`{module}` is none of vLLM's own Python files")
            return
        using = {patch: patch for patch in patches}
        for patch in (patch for patch in patches if not patch.edits):
            with self._on_behalf_of(patch):
                if patch.replacement:
                    text, using[patch] = with_function(text, patch, self._release, self._patches)
                else:
                    text = with_value(text, patch)
        for patch, user in using.items():  # Only now are all names known that a new one must not clash with.
            with self._on_behalf_of(patch):
                for name, reference in user.using:
                    if (dotted := f"{using_variable(user)}.{name}") in text:
                        origin = self._origin(self._release.module_of(reference, patch), reference.path, patch)
                        text = with_plain_name(text, self._resolver.package_of(module), dotted, origin)
        with self._on_behalf_of(patches[-1]):
            self._put(path, text)

    def _module_of(self, patch: Patch) -> str | None:
        return self._release.module_of(patch.replacement, patch) if patch.replacement else None

    def _origin(self, module: str, path: tuple[str, ...], patch: Patch) -> Origin:
        """Where vLLM can import this from. A module of the set's is carried along, unless it only imports the name."""
        if len(path) > 1:
            raise Inexpressible(f"`{'.'.join(path)}` cannot be imported: name `{path[0]}` in `using`")
        if why := why_unsteady(self._resolver.resolve(module, path).symbol, self._resolver):
            raise Inexpressible(why)
        is_own = _is_in_set(module, patch) or module == self._module_of(patch)
        if is_own and path and (found := self._imported(module, path[0])):
            if not _is_in_set(found.module, patch):
                return found
            is_module = not found.name or self._resolver.exists(found.full_name)
            module, path = (found.full_name, ()) if is_module else (found.module, (found.name or "",))
        if is_own and any(self._module_of(one) == module for one in self._patches if one.target.path):
            raise Inexpressible(f"it needs `{Reference(module, path)}`: move that out of the replacement's module")
        if is_own:
            name = f"vllm.{snake_case('patch', module.rpartition('.')[2])}"
            module = self._carried.get(module) or self._carry(module, patch, name)
        parent, _, last = module.rpartition(".")
        return Origin(module, path[0]) if path else Origin(parent, last) if parent else Origin(last)

    def _imported(self, module: str, name: str) -> Origin | None:
        """If one import is all that binds the name. `import a.b` has no other name than `a`, so it does not count."""
        body, package = syntax.parse(self._resolver.text(module)).body, self._resolver.package_of(module)
        found = next((one for node in body for alias, one in origins_in(node, package) if alias == name), None)
        is_plain = found and (found.name or not found.module.startswith(f"{name}."))
        return found if is_plain and list(syntax.bound_names(body)).count(name) == 1 else None

    def _carry(self, own: str | None, patch: Patch, module: str) -> str:
        """Copies one of the user's modules into vLLM. Returns its name there."""
        if own is None or is_vllm(own) or self._resolver.file_of(own) is None:
            raise Inexpressible(f"`{own}` is no file of yours")
        text, file = self._resolver.text(own), self._resolver.location(own, 1).file
        tree, is_package = syntax.parse(text), file.name == "__init__.py"
        if self._carried.setdefault(own, module) != module and tree.body:
            raise Inexpressible(f"`{own}` is `{self._carried[own]}` too, and a copy would be another module")
        for origin in imports_that_run(tree, self._resolver.package_of(own), in_functions=True):
            if _is_in_set(origin.full_name, patch) or origin.package == "mlu_patcher":
                raise Inexpressible(f"`{own}` imports `{origin.name or origin.module}`, which is not in vLLM's reach")
        beside = {one.suffix for one in file.parent.rglob("*.*") if one != file} - {".pyc", ".yaml", ".yml"}
        if (is_package and beside) or ("__file__" in text and beside - {".py"}):
            raise Inexpressible(f"`{own}` may need the files beside it")
        self._put_module(module, text, is_package=is_package, is_served=module == patch.target.module)
        return module

    def _put_module(self, module: str, text: str, *, is_package: bool, is_served: bool) -> None:
        served, old = self._resolver.served, self._resolver.file_of(module)
        stem = module.removeprefix("vllm").strip(".").replace(".", "/")
        if not is_served and (self._resolver.module(module).state != "missing" or f"{stem}.py" in self._files):
            raise Inexpressible(f"its code would become `{module}`, and that name is taken")
        is_package = is_package or self._tree.has_folder(stem) or any(one.startswith(f"{module}.") for one in served)
        path = f"{stem}/__init__.py".lstrip("/") if is_package else f"{stem}.py"
        if old and old != path:
            self._files[old] = None
        for folder in Path(path).parents[is_package:-1]:
            name = f"vllm.{'.'.join(folder.parts)}"
            if name not in served and self._tree.has_file(f"{folder.as_posix()}.py"):
                raise Inexpressible(f"`{name}` is no package")
            if name not in served and not self._tree.has_folder(folder.as_posix()):
                self._put(f"{folder.as_posix()}/__init__.py", "")
        self._put(path, put_back(text, module if is_package else module.rpartition(".")[0]))

    def _put(self, path: str, text: str) -> None:
        """In the file's own encoding and line endings."""
        compiled(text, path)
        old = self._old(path)
        form = file_text.FileText() if old is None else file_text.decode(Path(path), old)
        self._files[path] = file_text.encode(Path(path), text, form)

    def _old(self, path: str) -> bytes | None:
        return self._tree.read(path) if self._tree.has_file(path) else None

    def diff(self) -> bytes:
        changed = ((path, self._old(path), new) for path, new in sorted(self._files.items()))
        return b"".join(line for path, old, new in changed if old != new for line in _git_diff(path, old, new))


def _is_in_set(module: str, patch: Patch) -> bool:
    """By the resolver's name for it, which starts with `<` in a set that is a plain folder."""
    return module.startswith("<") or f"{module}.".startswith(f"{patch.patch_set.package}.")


def _git_diff(path: str, old: bytes | None, new: bytes | None) -> Iterator[bytes]:
    """The lines for one of vLLM's files. None stands for one that is not there."""
    names = [f"{side}/vllm/{path}".encode() for side in "ab"]
    yield b"diff --git %s %s\n" % tuple(names)
    if old is None or new is None:
        yield b"%s file mode 100644\n" % (b"new" if old is None else b"deleted")
        names[new is None] = b"/dev/null"
    before, after = (io.BytesIO(data or b"").readlines() for data in (old, new))
    for line in difflib.diff_bytes(difflib.unified_diff, before, after, names[0], names[1]):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
