"""With no PATH, `check` reads the project's own sets, which need not be installed."""

import json
import re

import pytest
import yaml

from tests.support.world import ROOT, codes

DECLARED = '[project.entry-points."mlu_patcher.patches"]\nmine = "plug.patches"\n'
MANIFEST = """
    patches:
      - {target: "vllm.m:a", replacement: ".near:f"}
      - {target: "vllm.m:b", replacement: "..util:f"}
      - {target: "vllm.m:c", replacement: "plug.util:f"}
      - {target: "vllm.m:gone", value: 1}
"""
FUNCTION = "def f(x): ...\n"
FINDINGS = [[], [], [], ["target-missing"]]


@pytest.fixture(autouse=True)
def toy(world):
    world.install({"m": "def a(x): ...\ndef b(x): ...\ndef c(x): ...\n"})


def write_package(world, folder, manifest=MANIFEST):
    files = {"__init__.py": "", "util.py": FUNCTION, "patches/near.py": FUNCTION, "patches/a.yaml": manifest}
    world.write({f"{folder}/{name}": text for name, text in files.items()})


@pytest.mark.parametrize(
    ("folder", "settings"),
    [
        ("plug", ""),
        ("src/plug", ""),
        ("lib/plug", '[tool.setuptools]\npackage-dir = {"" = "lib"}'),
        ("lib", '[tool.setuptools.package-dir]\nplug = "lib"'),
        ("lib/plug", '[tool.setuptools.packages.find]\nwhere = ["other", "lib"]'),
        ("lib/plug", '[tool.hatch.build.targets.wheel]\npackages = ["lib/plug"]'),
        ("lib/plug", '[tool.hatch.build]\nsources = ["lib"]'),
        ("lib/code", '[tool.hatch.build.targets.wheel.sources]\n"lib/code" = "plug"'),
        ("lib/plug", '[tool.pdm.build]\npackage-dir = "lib"'),
        ("plug", '[tool.uv.build-backend]\nmodule-root = ""'),
        ("python/plug", '[tool.maturin]\npython-source = "python"'),
        ("python/plug", '[tool.scikit-build]\nwheel.packages = ["python/plug"]'),
        ("lib/plug", '[tool.poetry]\npackages = [{include = "plug", from = "lib"}]'),
    ],
)
def test_each_layout(world, folder, settings):
    write_package(world, folder)
    world.write({"pyproject.toml": DECLARED + settings})
    patches = world.check()
    assert list(map(codes, patches)) == FINDINGS and {patch["set"] for patch in patches} == {"mine"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", DECLARED.replace("project.entry-points", "tool.poetry.plugins")),
        ("pyproject.toml", "\ufeff" + DECLARED.replace("\n", "\r\n")),
        ("setup.cfg", "\ufeff[options.entry_points]\r\nmlu_patcher.patches =\r\n    mine = plug.patches\r\n"),
    ],
)
def test_each_way_to_declare_a_set(world, name, text):
    write_package(world, "src/plug")
    (world.root / name).write_bytes(text.encode())
    assert list(map(codes, world.check())) == FINDINGS


def test_a_namespace_package_and_a_second_package_resolve_from_a_folder_below(world):
    write_package(world, "lib/plug", MANIFEST.replace("plug.util", "helpers"))
    (world.root / "lib/plug/__init__.py").unlink()
    world.write({"pyproject.toml": DECLARED + '[tool.pdm.build]\npackage-dir = "lib"', "lib/helpers.py": FUNCTION})
    world.root /= "lib/plug"
    assert list(map(codes, world.check())) == FINDINGS


def test_a_set_that_the_build_takes_from_elsewhere(world):
    world.patch({"target": "vllm.m:a", "replacement": ".mine:f"}, code=FUNCTION, discovered=False)
    world.write({"pyproject.toml": DECLARED + '[tool.setuptools.package-dir]\n"plug.patches" = "patches"'})
    assert [(patch["set"], patch["status"]) for patch in world.check()] == [("mine", "ok")]


def test_the_checkout_counts_and_not_an_installed_copy(world):
    write_package(world, "site/plug", MANIFEST + "      - {target: 'vllm.m:old', value: 1}")
    world.write({"site/plug-1.dist-info/entry_points.txt": "[mlu_patcher.patches]\nmine = plug.patches"})
    world.write({"site/plug-1.dist-info/METADATA": "Name: plug\nVersion: 1"})
    write_package(world, "src/plug")
    world.write({"pyproject.toml": DECLARED, "src/plug/util.py": ""})
    assert list(map(codes, world.check())) == [[], ["replacement-missing"], ["replacement-missing"], ["target-missing"]]


def test_the_patches_folder_counts_too_unless_it_has_no_manifest(world):
    write_package(world, "plug")
    world.write({"pyproject.toml": DECLARED, "patches/fix.diff": ""})
    assert len(world.check()) == 4
    world.patch({"target": "vllm.m:new", "action": "add", "value": 1}, discovered=False)
    listed = json.loads(world.cli("list", "--format", "json").stdout)
    assert [patch["set"] for patch in listed["patches"]] == [*["mine"] * 4, "patches"] and len(listed["remarks"]) == 1


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"pyproject.toml": DECLARED}, "`mine` in `plug.patches`, but there is no manifest in plug/patches or src/"),
        ({"pyproject.toml": DECLARED, "plug/patches/a.yaml": "", "src/plug/patches/a.yaml": ""}, "in both"),
        ({"pyproject.toml": DECLARED.replace('plug.patches"', 'plug:patches"')}, "not the name of a package"),
        ({"pyproject.toml": DECLARED.replace('"plug.patches"', "1")}, "not the name of a package"),
        ({"pyproject.toml": DECLARED.replace('"mlu_patcher.patches"', "mlu_patcher.patches")}, "with quotes"),
        ({"pyproject.toml": DECLARED + "["}, "cannot tell which sets pyproject.toml declares"),
        ({"setup.cfg": "mlu_patcher.patches"}, "cannot tell which sets setup.cfg declares"),
        ({"setup.py": "setup(entry_points={'mlu_patcher.patches': SETS})"}, "setup.py mentions"),
        (
            {"pyproject.toml": "tool.setuptools.dynamic.entry-points.file = 'e.ini'", "e.ini": "[mlu_patcher.patches]"},
            "e.ini mentions",
        ),
    ],
)
def test_a_set_that_cannot_be_found_is_an_error_even_beside_a_good_one(world, files, message):
    world.patch({"target": "vllm.m:new", "action": "add", "value": 1})
    world.write(files)
    assert message in world.cli("check", exits=2).stderr
    world.cli("check", "patches")


def test_the_shipped_sets_alone_are_listed_but_do_not_pass_a_check(world):
    world.write({"pyproject.toml": "[project]\nname = 'plug'"})
    assert "no patch of yours to check" in world.cli("check", exits=2).stderr
    assert "::error" in world.cli("check", "--format", "github", exits=2).stdout
    assert "is_embedding_task" in world.cli("list").stdout


def test_the_hook_runs_when_a_declaration_changes():
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    names = ["pyproject.toml", "a/setup.cfg", "setup.py", "a/b.yml", "b.yaml", "README.md"]
    assert [name for name in names if not re.search(hook["files"], name)] == ["README.md"]
