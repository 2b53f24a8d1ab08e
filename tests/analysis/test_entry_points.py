"""Entry points, in each form that a project can declare them."""

import pytest

from mlu_patcher.analysis.entry_points import entry_points_in

GROUP = "vllm.general_plugins"
LINES = ["a = p.m:Plugin.register [extra]", "b=p:load"]
INI = "\n".join([f"[{GROUP}]", *LINES, "# c = p:off", "[other]", "d = p:other"])
FILES = [
    ("pyproject.toml", f"[project.entry-points.'{GROUP}']\na = 'p.m:Plugin.register [extra]'\nb = 'p:load'"),
    ("pyproject.toml", f"[tool.poetry.plugins]\n'{GROUP}' = {{a = 'p.m:Plugin.register', b = 'p:load'}}"),
    ("setup.cfg", f"[options.entry_points]\n{GROUP} =\n  {LINES[0]}\n  {LINES[1]}  # Why.\nother =\n  d = p:other"),
    ("entry_points.txt", INI),
    ("setup.py", f"setup(entry_points={{'{GROUP}': {LINES},  # 'c = p:off'\n 'other': ['d = p:other']}})"),
    ("setup.py", f"points['{GROUP}'] = {LINES}"),
    ("setup.py", f"setup(entry_points='''\n{INI}''')".replace("\n", "\n    ")),
]


@pytest.mark.parametrize(("name", "text"), FILES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_every_form_gives_the_same(tmp_path, name, text, encoding):
    (tmp_path / name).write_text(text, encoding, newline="\r\n")
    assert entry_points_in(tmp_path / name, GROUP) == ["p.m:Plugin.register", "p:load"]


@pytest.mark.parametrize("name", ["pyproject.toml", "setup.cfg", "setup.py"])
def test_a_broken_file_declares_none(tmp_path, name):
    (tmp_path / name).write_text("[[ =")
    assert entry_points_in(tmp_path / name, GROUP) == []
