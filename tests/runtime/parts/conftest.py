import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from textwrap import dedent

import pytest
import yaml

from mlu_patcher.manifest.patch import PatchSet
from mlu_patcher.manifest.plan import Plan
from mlu_patcher.manifest.reader import read_manifest


@pytest.fixture
def module(monkeypatch):
    """Makes a module of the package `toy` from its source."""

    def make(source, name="toy.a"):
        made = module_from_spec(spec_from_file_location(name, f"{name}.py"))
        monkeypatch.setitem(sys.modules, name, made)
        exec(compile(dedent(source), f"{name}.py", "exec"), vars(made))
        return made

    return make


@pytest.fixture
def plan_of():
    def make(*entries):
        patches = [{"replacement": "plugin:new", **entry} for entry in entries]
        patch_set = PatchSet("set", Path("set"), ())
        return Plan(read_manifest(yaml.safe_dump({"patches": patches}), Path("set/a.yaml"), patch_set), "0.11.2")

    return make
