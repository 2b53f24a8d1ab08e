import pytest
from packaging.version import Version

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.discovery import discover, set_at
from mlu_patcher.manifest.plan import live_plan, plan_warnings
from mlu_patcher.manifest.reader import read_sets
from mlu_patcher.manifest.settings import read_settings
from mlu_patcher.manifest.versions import admits, parse_guard
from tests.support.world import entry


def plan_of(world, *patches, version="0.11.2", **top):
    world.patch(*patches, **top)
    return live_plan(read_sets([set_at(world.root / "patches")]), version, read_settings())


@pytest.mark.parametrize(
    ("guard", "version", "holds"),
    [
        ("0.11.2", "0.11.2+mlu0.12.0.pt29", True),
        ("v0.11.2", "0.11.2.post1", True),
        ("0.10", "0.10.2", True),
        ("0.10", "0.1.0", False),
        ("<0.14", "0.14.0rc1", False),
        (">=0.14", "0.14.0.dev5+gabc", True),
        ("<=0.11.2", "0.11.2.post1", True),
        (">=0.14.0rc2", "0.14.0rc1", False),
        ("==0.11.2.post1", "0.11.2", False),
    ],
)
def test_guards_compare_release_numbers(guard, version, holds):
    assert admits(parse_guard(guard), Version(version)) is holds


@pytest.mark.parametrize("version", ["dev", "0.1.dev1+gabc", ""])
def test_an_unknown_version_is_an_error_only_where_it_is_needed(world, version):
    assert plan_of(world, entry("a:f", "f"), version=version).active
    with pytest.raises(PatchError, match="MLU_PATCHER_VLLM_VERSION"):
        plan_of(world, entry("a:f", "f", vllm=">=0.11"), version=version)


@pytest.mark.parametrize(
    ("guard", "applies"),
    [
        ({"env": {"ON": True, "UNSET": False, "WORD": "x"}}, True),
        ({"env": {"WORD": True}}, False),
        ({"env": {"ON": False}}, False),
        ({"requires": ["PyYAML>=5"]}, True),
        ({"requires": "PyYAML<1"}, False),
        ({"requires": ["torch_mlu"]}, False),
    ],
)
def test_other_guards(world, monkeypatch, guard, applies):
    monkeypatch.setenv("ON", "YES")
    monkeypatch.setenv("WORD", "x")
    assert bool(plan_of(world, entry("a:f", "f", **guard)).active) is applies
    assert bool(plan_of(world, entry("a:f", "f"), **guard).active) is applies


def test_needs_follow_skips_and_any_variant_will_do(world):
    plan = plan_of(
        world,
        entry("a:f", "f", id="first", needs=["second"]),
        entry("a:g", "f", id="second", needs=["patches/old"]),
        entry("a:h", "f", id="old", vllm="<0.11"),
        entry("a:i", "f", id="either", vllm="<0.11"),
        entry("a:i", "f", id="either", vllm=">=0.11"),
        entry("a:j", "f", id="last", needs=["either"]),
    )
    assert [patch.id for patch in plan.active] == ["either", "last"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"needs": ["frist"]}, "did you mean `first`"),
        ({"needs": ["second"]}, "cycle"),
        ({"overrides": "second"}, "does not come before"),
    ],
)
def test_bad_references(world, keys, words):
    with pytest.raises(PatchError, match=words):
        plan_of(world, entry("a:f", "f", id="first", **keys), entry("a:g", "f", id="second", needs=["first"]))


def test_warnings(world, monkeypatch):
    monkeypatch.setenv("MLU_PATCHER_DISABLE", "typo")
    warnings = list(plan_warnings(plan_of(world, entry("a:f", "f"), vllm="<0.11"), read_settings(), []))
    assert ["`typo`" in warnings[0], "every patch of the set `patches`" in warnings[1]] == [True, True]


def test_sets_and_files_come_in_order(world, monkeypatch):
    manifests = ["b/z.yaml", "b/sub/a.yml", "b/.hidden.yaml", "a.yaml", "site/pkg/inner/m.yaml"]
    world.write(dict.fromkeys(manifests, "patches: []"))
    world.write(
        {
            "site/pkg/__init__.py": "raise SystemExit",
            "site/pkg-1.dist-info/METADATA": "Name: pkg\nVersion: 1\n",
            "site/pkg-1.dist-info/entry_points.txt": "[mlu_patcher.patches]\nvendor = pkg.inner\n",
        }
    )
    monkeypatch.syspath_prepend(world.root / "site")
    monkeypatch.setenv("MLU_PATCHER_PATH", f"{world.root}/b::{world.root}/a.yaml:{world.root}/b")
    sets = discover()
    assert [patch_set.name for patch_set in sets] == ["core", "mlu", "vendor", "b", "a"]
    assert [path.name for path in sets[3].manifests] == ["a.yml", "z.yaml"]
