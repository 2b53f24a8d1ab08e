"""Which files use a module's name. Code is deleted on the answer, so every way to reach the name must count."""

import pytest

from mlu_patcher.analysis.loading import with_code_at
from mlu_patcher.analysis.project import Project


def users(folder, files, *path):
    for name, text in {"__init__.py": "", "mod.py": "def name(): ...", **files}.items():
        (folder / "plug" / name).parent.mkdir(exist_ok=True)
        (folder / "plug" / name).write_text(text)
    project = with_code_at(Project([], [], [], frozenset()), [folder / "plug" / "mod.py"])
    return [user.name for user in project.users_of(project.files["plug.mod"], *path)]


@pytest.mark.parametrize(
    "files",
    [
        {"a.py": "from plug.mod import name"},
        {"a.py": "def f():\n    from .mod import name as other"},
        {"a.py": "import plug.mod as m\nm.name()"},
        {"a.py": "import plug\nplug.mod.name = 1"},
        {"a.py": "from . import mod\ngetattr(mod, 'name')"},
        {"a.py": "from . import mod\nregister(mod)"},
        {"a.py": "from .mod import *\nname()"},
        {"a.py": "from .b import name", "b.py": "from .mod import *"},
        {"a.py": "from .b import m\nm.name()", "b.py": "from . import mod as m"},
        {"a.py": "TABLE = {'x': 'plug.mod:name'}"},
        {"a.py": "import importlib\nimportlib.import_module(computed).name"},
        {"a.py": "from .mod import (name"},
        {"a.py": "import plug.mod\nm = plug.mod\nm.name()"},
        {"a.py": "from plug import *\nmod.name()"},
        {"a.yaml": "- {replacement: '.mod:name'}"},
        {"a.yaml": "- replacement: .mod"},
        {"a.yaml": "worker: plug.mod.name"},
        {"a.yaml": "using: {own: .mod}\nwith: own.name()"},
    ],
)
def test_each_way_to_use_a_name_counts(tmp_path, files):
    assert users(tmp_path, files, "name") == [next(iter(files))]
    assert users(tmp_path, files) or "computed" in str(files)


@pytest.mark.parametrize(
    "files",
    [
        {"a.py": "from vllm.mod import name\nx = 'vllm.mod.name'"},
        {"a.py": "'plug.mod.name'\n# from .mod import name"},
        {"a.py": "from .mod import other\nother.name()"},
        {"a.py": "from . import mod\ndef name(): ..."},
        {"a.py": "from .mod import *"},
        {"a.py": "from . import mod\nmod.other.name()\nprint('a name', 'plug.mod.other')"},
        {"a.yaml": "target: vllm.mod:name\nid: name\nreplacement: .mod:other\n# replacement: .mod:name"},
    ],
)
def test_what_is_no_use_of_it(tmp_path, files):
    assert users(tmp_path, files, "name") == []


def test_a_manifest_uses_only_the_method_that_it_names(tmp_path):
    files = {"a.yaml": "replacement: .mod:C.one", "b.yaml": "replacement: .mod:C", "c.py": "from .mod import C"}
    assert users(tmp_path, files, "C", "two") == ["b.yaml", "c.py"]
