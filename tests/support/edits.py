"""Edits, as manifests have them and as the engine applies them."""

from pathlib import Path
from textwrap import dedent

import yaml

from mlu_patcher.edits.engine import ModuleEditor
from mlu_patcher.manifest.patch import PatchSet
from mlu_patcher.manifest.reader import read_manifest


def edit(target, *edits, **keys):
    """An entry for `World.patch`. An edit is a mapping, or a pair of `find` and `replace`."""
    listed = [one if isinstance(one, dict) else {"find": one[0], "replace": one[1]} for one in edits]
    return {"target": f"vllm.{target}", "edits": listed, **keys}


def read(text):
    return read_manifest(dedent(text).lstrip("\n"), Path("set/all.yaml"), PatchSet("set", Path("set"), ()))


def apply_to(source, *entries):
    """The edited text, and each patch's outcome."""
    editor = ModuleEditor(dedent(source).lstrip("\n"))
    outcomes = [editor.apply(patch) for patch in read(yaml.safe_dump({"patches": list(entries)}))]
    return editor.source.text, outcomes
