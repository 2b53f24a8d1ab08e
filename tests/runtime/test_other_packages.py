"""A target outside vLLM is patched whichever is imported first, and in a process that never imports vLLM."""

import pytest

MANIFESTS = {
    "block": "patches:\n  - target: hub.maths:scale\n    replacement: .mine:scale\n",
    "json": '{"patches": [{"target" : "hub.maths:scale", "replacement": ".mine:scale"}]}',
    "folded": "patches:\n  - target: >-  # A comment.\n      hub.maths:scale\n    replacement: .mine:scale\n",
    "alias": "patches:\n  - id: &name hub.maths:scale\n    target: *name\n    replacement: .mine:scale\n",
    "edit": 'patches: [{target: "hub.maths:scale", vllm: ">=0.11", edits: [{find: "1", replace: "2"}]}]',
    "module": "patches: [{target: hub.maths, replacement: .mine}]",
    "package": "patches: [{target: hub, replacement: .own}]",
}
MINE = "def scale(x): return x + 2"


@pytest.fixture
def hub(world):
    world.install({})
    world.write(
        {"site/hub/__init__.py": "", "site/hub/maths.py": "def scale(x):\n    return x + 1", "site/plain.py": ""}
    )
    world.write({"patches/mine.py": MINE, "patches/own/__init__.py": "", "patches/own/maths.py": MINE})
    world.env["MLU_PATCHER_PATH"] = str(world.root / "patches")
    return world


@pytest.mark.parametrize("manifest", MANIFESTS)
def test_in_any_order(hub, manifest):
    hub.write({"patches/set.yaml": MANIFESTS[manifest]})
    for imports in ("hub.maths", "hub.maths, vllm", "vllm, hub.maths"):
        hub.run(f"import {imports}\nfrom hub.maths import scale\nassert (scale(0), states()) == (2, ['applied'])")


def test_while_another_thread_is_starting_vllm(hub):
    hub.write({"patches/set.yaml": MANIFESTS["edit"]})
    hub.run("""
        import sys, threading, time
        thread = threading.Thread(target=__import__, args=["vllm"])
        thread.start()
        while "vllm" not in sys.modules:
            time.sleep(0.001)
        import hub.maths
        assert hub.maths.scale(0) == 2
        thread.join()
    """)


def test_from_an_installed_set_saved_as_utf_16(hub):
    entry_points = "[mlu_patcher.patches]\nours = ours.patches\n\n[console_scripts]\nx = y:z"
    hub.write({"site/ours-1.dist-info/entry_points.txt": entry_points, "site/ours-1.dist-info/METADATA": "Name: ours"})
    hub.write({"site/ours/__init__.py": "", "site/ours/patches/deep/mine.py": MINE})
    (hub.root / "site/ours/patches/deep/set.yml").write_text(MANIFESTS["block"], "utf-16")
    hub.run("import hub.maths\nassert hub.maths.scale(0) == 2", MLU_PATCHER_PATH=None)


def test_a_process_that_imports_no_patched_package_does_not_start_the_runtime(hub):
    hub.write({"patches/set.yaml": MANIFESTS["block"]})
    hub.run("import json, plain, sys\nassert not [name for name in sys.modules if 'mlu_patcher.runtime' in name]")


def test_imports_go_on_when_mlu_patcher_is_unloaded_or_removed(hub):
    hub.write({"patches/set.yaml": MANIFESTS["block"]})
    hub.run("import sys\ndel sys.modules['mlu_patcher']\nimport plain")
    hub.run("mlu_patcher.__path__.clear()\nimport plain")


def test_check_names_a_target_that_waits_for_vllm(hub):
    hub.write({"patches/set.yaml": "patches: [{target: 'yaml:__version__', value: '0'}]"})
    assert "Only a process that imports vLLM gets `yaml:__version__`" in hub.cli("check").stdout
    hub.run("import yaml, vllm\nassert yaml.__version__ == '0'")
