import json
from pathlib import Path

import pytest
import yaml
from packaging.version import Version

from mlu_patcher.rebase.guards import widened
from mlu_patcher.writing.yaml_text import ManifestText

OLD = """
    from vllm.tools import scale

    class Meter:
        def read(self, x):
            value = scale(x)
            if value > 100:
                value = 100
            value += 1
            label = "plain"
            return value, label
"""
NEW = OLD.replace("import scale", "import scale, offset").replace("scale(x)", "scale(x) + offset()")
TOOLS = "def scale(x): return x * 2\n"
MORE_TOOLS = TOOLS + "def offset(): return 10\n"
COPY = '''
    # My licence.
    from vllm.tools import scale

    SEEN = []

    def vllm__Meter__read(self,
                          x):
      """
      ====== Modify by vendor ======
      """
      value = scale( x )  # keep an eye on this
      if value > 100:
        value = 100
      value += 1
      # Modify by vendor: our own label
      label = "vendor" + str(len(SEEN))
      return (value, label)

    def unrelated(): ...
'''
MANIFEST = """
    # Mine.
    vllm: "0.11.2"  # tested
    based_on: "0.11.2"
    patches:
      # The meter.
      - target: vllm.a:Meter.read  # this one
        replacement: .mine:vllm__Meter__read

      - target: vllm.tools:EXTRA
        action: add
        value: 1
"""


def upgrade(world, new, *, code=COPY, manifest=MANIFEST, exits=0):
    world.publish("0.11.2", {"a": OLD, "tools": TOOLS})
    world.publish("0.12.0", new)
    world.write({"patches/set.yaml": manifest, "patches/mine.py": code})
    before = world.snapshot()
    preview = world.cli("rebase", "--to", "0.12.0", exits=exits)
    assert world.snapshot() == before
    world.cli("rebase", "--to", "0.12.0", "--write", exits=exits)
    written = world.snapshot()
    assert "Nothing to write" in world.cli("rebase", "--to", "0.12.0", "--write", exits=exits).stdout
    assert (
        world.snapshot() == written
        and written[world.root / "patches/mine.py"] == before[world.root / "patches/mine.py"]
    )
    assert all(comment in world.read("patches/set.yaml") for comment in ("# Mine.", "# The meter.", "# this one"))
    assert statuses(world, "0.11.2")[0] == "ok"
    return preview.stdout


def statuses(world, version):
    return [patch["status"] for patch in world.check("--vllm", version)]


def reading(world, modules, version, module="a"):
    world.install(modules, version)
    return world.run(
        f"from vllm.{module} import Meter\nprint(Meter().read(1))", MLU_PATCHER_PATH="patches"
    ).stdout.strip()


def test_unchanged_widens_the_guard(world):
    upgrade(world, {"a": OLD, "tools": MORE_TOOLS})
    assert 'vllm: ">=0.11.2,<=0.12.0"  # tested' in world.read("patches/set.yaml")
    assert statuses(world, "0.12.0") == ["ok", "ok"]


@pytest.mark.parametrize("guard", ['"0.11.2"', '">=0.11"'])
def test_a_reformatted_copy_with_markers_is_merged_into_a_variant(world, guard):
    new = {"a": NEW, "tools": MORE_TOOLS}
    upgrade(world, new, manifest=MANIFEST.replace('"0.11.2"  #', f"{guard}  #"))
    merged = world.read("patches/mine__v0_12_0.py")
    assert all(text in merged for text in ("# My licence.", "====== Modify", "# Modify by vendor: our", "keep an eye"))
    assert "unrelated" not in merged and "from .mine import SEEN" in merged
    assert statuses(world, "0.12.0") == ["skipped", "ok", "ok"]
    assert reading(world, {"a": OLD, "tools": TOOLS}, "0.11.2") == "(3, 'vendor0')"
    assert reading(world, new, "0.12.0") == "(13, 'vendor0')"


@pytest.mark.parametrize(
    "code",
    [COPY, COPY.replace("from vllm.tools import scale", "from vllm import tools").replace("scale(", "tools.scale(")],
)
def test_a_move_of_the_target_and_of_its_imports(world, code):
    new = {"b": OLD.replace("vllm.tools", "vllm.maths"), "maths": TOOLS, "tools": ""}
    upgrade(world, new, code=code)
    assert reading(world, new, "0.12.0", "b") == "(3, 'vendor0')"


@pytest.mark.parametrize(
    ("new", "code", "words"),
    [
        (OLD.replace('"plain"', '"fancy"'), COPY, "<<<<<<< yours"),
        (OLD.replace("+= 1", "+= 2"), "def vllm__Meter__read(self, x): return 0", "no copy"),
    ],
)
def test_what_needs_a_person_is_never_marked_current(world, new, code, words):
    output = upgrade(world, {"a": new, "tools": TOOLS}, code=code, exits=1)
    assert words in output and "@@" in output
    assert statuses(world, "0.12.0") == ["skipped", "ok"]


@pytest.mark.parametrize("baseline_exists", [False, True])
def test_drift_that_cannot_be_measured_needs_a_person(world, baseline_exists):
    if baseline_exists:
        world.publish("0.11.2", {"a": "", "tools": TOOLS})
    world.publish("0.12.0", {"a": OLD, "tools": TOOLS})
    world.write({"patches/set.yaml": MANIFEST, "patches/mine.py": COPY})
    assert "1 manual, 1 widened" in world.cli("rebase", "--to", "0.12.0", exits=1).stdout


@pytest.mark.parametrize("how", ["--write", "--in-place"])
def test_a_patch_that_its_has_now_turns_off_needs_a_person(world, how):
    world.publish("0.11.2", {"a": "A = B = C = D = E = 1"})
    world.publish("0.12.0", {"a": "B = C = D = E = F = 1", "b": "A = 1"})
    world.patch(
        {"id": "moved", "target": "vllm.a:A", "value": 2, "has": "vllm.a:A"},
        {"id": "fixed", "target": "vllm.a:B", "value": 2, "lacks": "vllm.a:F"},
        {"id": "ignored", "target": "vllm.a:C", "value": 2, "has": "vllm.a:A", "ignore": ["guard-flipped"]},
        {"id": "earlier", "target": "vllm.a:D", "value": 2, "has": "vllm.a:A"},
        {"id": "later", "target": "vllm.a:D", "value": 3, "lacks": "vllm.a:A"},
        based_on="0.11.2",
    )
    for _ in range(2):  # It keeps its `based_on`, so the next run says so too.
        done = world.cli("rebase", "patches", "--to", "0.12.0", how, "--format", "json", exits=1)
        [left] = [one for one in json.loads(done.stdout)["patches"] if one["verdict"] == "manual"]
        assert left["id"] == "moved" and "is now skipped" in left["detail"]


def test_a_change_that_upstream_has_taken(world):
    code = COPY.replace('"vendor" + str(len(SEEN))', '"fixed"')
    assert "the patch can go" in upgrade(world, {"a": NEW.replace("plain", "fixed"), "tools": MORE_TOOLS}, code=code)


@pytest.mark.parametrize(
    ("guard", "expected"),
    [
        ("0.11", ">=0.11,<=0.13.0"),
        (">=0.11,<0.12", ">=0.11,<=0.13.0"),
        ("~=0.14.1", ">=0.13.0,<0.15"),
        (">=0.11,!=0.13.0", ">=0.11"),
    ],
)
def test_widening(guard, expected):
    assert widened(guard, Version("0.13.0")) == expected


@pytest.mark.parametrize(
    "text",
    [
        "patches:\n- target: a:b\n  reason: |\n    # text\n\n    more\n# end\nbased_on: '1'",
        "patches:\n  -\n    target: a:b\n    vllm:   # none\n",
        "patches: [{target: 'a:b', vllm: '1'}]",
        "vllm: &v '1'\npatches:\n    - {target: 'a:b', vllm: *v}\n",
        "patches:\n- target:\n    a:b\n",
    ],
)
def test_manifests_are_edited_in_any_layout(text):
    expected = yaml.safe_load(text)
    expected["patches"] = [
        {**expected["patches"][0], "vllm": "<2", "id": "x: y"},
        {"target": 'a:T["k"]', "value": None},
    ]
    manifest = ManifestText(text, Path("set.yaml"))
    manifest.insert_after(0, expected["patches"][1])
    manifest.set_in_patch(0, "vllm", "<2")
    manifest.set_in_patch(0, "id", "x: y")
    assert yaml.safe_load(manifest.text) == expected
