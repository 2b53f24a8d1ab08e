"""Which of the user's code each patch runs."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from mlu_patcher.check.code.reading.finding_files import file_in
from mlu_patcher.check.code.reading.plugin import Plugin, PythonFile
from mlu_patcher.check.code.setting import Replacement
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.uses import Uses
from mlu_patcher.check.workspace import is_vllm
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.source.trees import Folder


class Reach:
    def __init__(self, uses: Uses, known: Iterable[PythonFile]) -> None:
        """`known` files keep the module names that they have."""
        self._uses, self._resolver = uses, uses.resolver
        self._files = {file.path: file for file in known}
        self._file_of = cache(self._find_file)
        self.of = cache(self._of)

    def _of(self, patch: Patch) -> dict[PythonFile, set[tuple[str, ...]]]:
        """For each file that it loads, the paths of what it uses there."""
        reached: dict[PythonFile, set[tuple[str, ...]]] = {}
        for module, path in sorted(self._uses.reach(patch)):
            if file := self._file_of(module):
                reached.setdefault(file, set()).update([path] if path else [])
        return reached

    def includes(self, patch: Patch, finding: Finding) -> bool:
        assert finding.location is not None
        file = self._files.get(finding.location.file)
        paths = self.of(patch).get(file) if file else None
        if paths is None:
            return any(edit.code_location == finding.location for edit in patch.edits)
        within = finding.within
        return not within or any(within[: len(path)] == path[: len(within)] for path in paths)

    def replacement_of(self, patch: Patch) -> Replacement | None:
        if patch.replacement is None or patch.target.is_module or patch.target.key is not None:
            return None
        symbol = self._uses.workspace.own_code(patch.replacement, patch).symbol
        file = (
            self._file_of(symbol.module) if symbol and patch.action.installs and is_vllm(patch.target.module) else None
        )
        return Replacement(file.path, symbol.path, patch.target, patch.action.decorates) if file and symbol else None

    def retired(self, plugin: Plugin, skipped: Iterable[Patch], active: Iterable[Patch]) -> set[PythonFile]:
        """The files that only skipped patches load. They are kept for other releases."""
        # A package's `__init__.py` also runs for every other module in it.
        retired = {file for patch in skipped for file in self.of(patch) if file.module != file.package}
        retired -= {file for patch in active for file in self.of(patch)}
        while retired:
            others = (file for file in plugin.files.values() if file not in retired)
            imports = [one for file in others for one in file.facts.imports]
            imported = {name for one in imports for name in (one.module, f"{one.module}.{one.name}")}
            in_use = {file for file in retired if file.module in imported}
            if not in_use:
                break
            retired -= in_use
        return retired

    def _find_file(self, module: str) -> PythonFile | None:
        tree, path = self._resolver.tree_of(module), self._resolver.file_of(module)
        if not isinstance(tree, Folder) or path is None or is_vllm(module):
            return None
        file = Path(tree.file(path))
        if file not in self._files:
            on_disk = file_in(tree.root, file, is_importable=module.partition(".")[0].isidentifier())
            self._files[file] = on_disk.as_drafted(tree.drafts)
        return self._files[file]
