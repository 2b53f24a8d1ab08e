"""`unused-replacement`: the modules in a set's folder that nothing refers to."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from mlu_patcher.analysis.files.discovery import files_below
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.project import Project
from mlu_patcher.check.findings import Finding, ignored_on
from mlu_patcher.manifest.discovery import manifests_in
from mlu_patcher.manifest.errors import Location
from mlu_patcher.pycode.syntax import last_name
from mlu_patcher.releases.trees import read_source

_RUN_BY_OTHERS = re.compile(r"__init__|__main__|conftest|setup|test_\w*|\w*_test")


def unused_modules(project: Project, plugin_files: Sequence[PythonFile]) -> Iterator[Finding]:
    """By the modules' last names, so that one which is loaded by a computed import is not taken for unused."""
    named = {last_name(reference.module) for patch in project.all_patches for reference in patch.references}
    modules = set(_modules_beside_manifests(project))
    unused = {path for path in modules if path.stem not in named and not _RUN_BY_OTHERS.fullmatch(path.stem)}
    to_read = ({*modules, *(file.path for file in plugin_files)} - unused) if unused else set()
    while to_read:
        words = {word for path in to_read for word in re.findall(r"\w+", read_source(path)[0])}
        to_read = {path for path in unused if path.stem in words}
        unused -= to_read
    for path in sorted(unused):
        text, _ = read_source(path)
        if text.strip() and "unused-replacement" not in ignored_on(text):
            message = "no manifest or replacement refers to this module"
            yield Finding(
                "unused-replacement", message, "delete it, or patch it in", location=Location(path), headline=message
            )


def _modules_beside_manifests(project: Project) -> Iterator[Path]:
    """Where only some manifests of a folder are known, the others may refer to anything."""
    known = {path for patch in project.all_patches for path in patch.patch_set.manifests}
    for folder in {patch.manifest.parent for patch in project.patches}:
        is_a_set = any(
            patch.patch_set.name != patch.manifest.stem for patch in project.patches if patch.manifest.parent == folder
        )
        is_the_whole_plugin = (folder / "__init__.py").is_file() and not (folder.parent / "__init__.py").is_file()
        if (
            is_a_set
            and not (project.based_on and is_the_whole_plugin)
            and (project.based_on or known.issuperset(manifests_in(folder)))
        ):
            yield from files_below(folder, (".py",))
