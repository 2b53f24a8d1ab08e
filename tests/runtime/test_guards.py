"""No patch is off unseen. `check` and the runtime decide guards alike, and say what they leave out."""

import json

import pytest

from tests.support.world import codes, entry

TOY = {"a": "A = B = C = 1\ndef f(x):\n    return x + 1", "later": "def g():\n    return 1"}


def outcome(world, **variables):
    result = world.run("import vllm.a, vllm.later\nprint(*states())", **variables)
    return result.stdout.split(), [line for line in result.stderr.splitlines() if line.startswith("WARNING")]


def test_has_and_lacks_choose_variants_without_importing(world):
    world.install({**TOY, "explosive": "raise SystemExit(1)\nclass New: pass"}, "0.99.0")
    world.patch(
        entry("a:A", value=2, id="v", lacks="vllm.explosive:New"),
        entry("a:A", value=3, id="v", has=["vllm.explosive:New", "vllm.a"]),
        entry("a:D", value=1, action="add"),
        entry("a:B", value=2, has="vllm.a:D"),  # Only a patch adds it.
        entry("gone:X", value=2, has="vllm.gone"),
    )
    assert outcome(world) == (["skipped", "applied", "applied", "skipped", "skipped"], [])
    for flags in ([], ["--ignore-guards"]):
        assert [patch["status"] for patch in world.check(*flags)] == ["skipped", "ok", "ok", "skipped", "skipped"]
    listed = json.loads(world.cli("list", "--format", "json").stdout)["patches"]
    assert [patch["detail"] for patch in listed][:2] == ["needs a vLLM that lacks `vllm.explosive:New`", ""]


def test_a_guard_of_the_file_holds_for_each_patch_and_follows_an_upgrade(world):
    world.install(TOY)
    world.patch(entry("a:A", value=2), has="vllm.later:h")
    assert outcome(world)[0] == ["skipped"]
    world.install({**TOY, "later": "def h():\n    return 1"})
    assert outcome(world)[0] == ["applied"]


@pytest.mark.parametrize(
    ("version", "guard", "state", "is_guess"),
    [
        ("0.11.3.dev0+g0123abcde.d20260101.empty", "<=0.11.2", "applied", False),
        ("0.11.3.dev0+g0123abcde.d20260101", ">=0.11.3", "skipped", False),
        ("0.12.0rc2.dev0+g0123abcde.d20260101", "==0.12.0rc1", "applied", False),
        ("0.11.2.dev691+g0123abcde", "<0.12", "applied", True),
        ("0.11.2.dev691+g0123abcde", ">=0.12", "skipped", True),
        ("0.11.2.dev691+g0123abcde", ">=0.11.2", "applied", True),
        ("0.11.2.dev691+g0123abcde", ">=0.11.0", "applied", False),
        ("0.14.0rc1", "<0.15", "applied", False),
    ],
)
def test_the_version_of_a_source_build(world, version, guard, state, is_guess):
    world.install(TOY, version)
    world.patch(entry("a:A", value=2, vllm=guard), entry("a:B", value=2))
    states, warnings = outcome(world)
    assert states == [state, "applied"]
    assert ["`vllm.a:A` are a guess" in line for line in warnings] == [True] * is_guess
    assert ("are a guess" in world.cli("check").stdout) == is_guess
    assert outcome(world, MLU_PATCHER_VLLM_VERSION="0.11.2")[1] == []


ENDED = entry("a:A", value=2, vllm="<0.13")
UNPORTED = {
    "alone": ([ENDED], 1),
    "one release": ([{**ENDED, "vllm": "0.12"}], 1),
    "two old variants": ([{**ENDED, "id": "v", "vllm": "<0.12"}, {**ENDED, "id": "v", "vllm": "0.12"}], 1),
    "beside a patch with its own job": ([entry("a:f", "same", "wrap", vllm="<0.13"), entry("a:f", "same", "wrap")], 1),
    "under a predicate": ([{**ENDED, "when": ".mine:yes"}], 1),
    "with a variant": ([{**ENDED, "id": "v"}, entry("a:B", value=2, id="v", vllm=">=0.13")], 0),
    "with a successor on its target": ([ENDED, {**ENDED, "vllm": ">=0.13"}], 0),
    "meant to end": ([{**ENDED, "id": "v", "vllm": "<0.12"}, {**ENDED, "id": "v", "ignore": ["unported"]}], 0),
    "for a later release": ([{**ENDED, "vllm": ">=0.14"}], 0),
    "one release left out": ([{**ENDED, "vllm": "!=0.13.*,<0.15"}], 0),
    "for other source": ([{**ENDED, "has": "vllm.gone"}], 0),
    "needing one for other source": ([{**ENDED, "needs": "n"}, entry("a:B", value=2, id="n", has="vllm.gone")], 0),
}


@pytest.mark.parametrize("case", UNPORTED)
def test_an_unported_patch_is_named_everywhere(world, case):
    patches, count = UNPORTED[case]
    world.install(TOY, "0.13.0")
    world.patch(*patches, entry("a:C", value=2), code="def same(f): return f\ndef yes(): return True")
    warnings = outcome(world, MLU_PATCHER_REPORT_DIR="reports")[1]
    assert ["unported patches of the set `patches`" in line for line in warnings] == [True] * count
    assert world.cli("check", "--strict", exits=count).stdout.count("warning[unported]") == count
    assert world.cli("status", "--from", "reports", "--strict", exits=count).stdout.count("is unported") == count
    world.cli("status", "--from", "reports")


def test_a_patch_for_other_hardware_is_not_unported_here(world):
    world.install(TOY, "0.13.0")
    world.patch({**ENDED, "requires": "not_installed"}, entry("a:B", value=2))
    assert outcome(world) == (["skipped", "applied"], [])


FIRST, EDIT = entry("a:A", value=2), {"target": "vllm.later:g", "edits": [{"find": "7", "replace": "8"}]}
HALVES = {
    "an ended guard": (entry("a:B", value=2, vllm="<0.11"), True),
    "has": (entry("a:B", value=2, has="vllm.gone"), True),
    "a missing target that is ignored": (entry("a:GONE", value=2, ignore=["target-missing"]), True),
    "a missing edit that is ignored": ({**EDIT, "ignore": ["edit-missing"]}, True),
    "a variable": (entry("a:B", value=2, env={"UNSET": True}), False),
    "a predicate": (entry("a:B", value=2, when=".mine:no"), False),
}


@pytest.mark.parametrize("case", HALVES)
def test_half_of_a_change_is_refused(world, case):
    second, is_seen_in_source = HALVES[case]
    world.install(TOY)
    world.patch(FIRST, second, code="def no(): return False", all_or_none=True)
    world.run("assert 'partly-applied' in error_of(lambda: __import__('vllm.a'))")
    script = "import vllm.a\nassert (vllm.a.A, states()) == (1, ['failed', 'skipped']), states()"
    world.run(script, MLU_PATCHER_ON_ERROR="warn")
    assert ("partly-applied" in codes(world.check()[1])) == is_seen_in_source


def test_under_warn_a_failure_takes_the_whole_change_out(world):
    world.install(TOY)
    world.patch({"target": "vllm.a:f", "edits": [{"find": "1", "replace": "2"}]}, FIRST, EDIT, all_or_none=True)
    script = "import vllm.a as a\nassert (a.f(0), a.A, states()) == (1, 1, ['failed'] * 3), states()"
    world.run(script, MLU_PATCHER_ON_ERROR="warn")


@pytest.mark.parametrize(
    ("patches", "top", "expected"),
    [
        ([FIRST, entry("a:B", value=2)], {"env": {"UNSET": True}}, "skipped skipped"),
        ([FIRST, entry("later:g", "no")], {"when": ".mine:no"}, "skipped skipped"),
        ([FIRST, entry("a:B", value=2, vllm="<0.11", ignore=["unported"])], {}, "applied skipped"),
        ([{**FIRST, "id": "v"}, entry("a:B", value=2, vllm="<0.11", id="v")], {}, "applied skipped"),
        ([FIRST, {**FIRST, "id": "other", "overrides": "vllm.a:A"}], {}, "skipped applied"),
    ],
)
def test_a_change_that_is_whole_or_absent(world, patches, top, expected):
    world.install(TOY)
    world.patch(*patches, code="def no(): return False", all_or_none=True, **top)
    assert outcome(world) == (expected.split(), [])
    world.cli("check", "--strict")


def test_one_patch_of_a_change_cannot_be_disabled(world):
    world.install(TOY)
    world.patch(FIRST, entry("a:B", value=2), all_or_none=True)
    world.run("""
        import vllm.a as a
        assert "partly-applied" in error_of(mlu_patcher.disabled("vllm.a:B").__enter__)
        with mlu_patcher.disabled("patches"):
            assert (a.A, a.B) == (1, 1)
        assert (a.A, a.B, states()) == (2, 2, ["applied"] * 2)
    """)


def test_status_fails_for_a_named_set_of_which_nothing_applied(world):
    world.install(TOY)
    world.patch(entry("later:g", value=None, ignore=["kind-mismatch"]), entry("a:A", value=2, env={"UNSET": True}))
    world.run("import vllm.a", MLU_PATCHER_REPORT_DIR="reports")
    world.cli("status", "--from", "reports")
    assert (
        "no patch of the set `patches`" in world.cli("status", "--from", "reports", "--set", "patches", exits=1).stdout
    )
    world.run("import vllm.later", MLU_PATCHER_REPORT_DIR="reports")
    world.cli("status", "--from", "reports", "--set", "patches")


@pytest.mark.parametrize(
    "manifest", ["patches: [{targt: x}]", "on_mismatch: error\nvllm: '0.1'\npatches: [{target: 'vllm.a:A', value: 1}]"]
)
def test_status_fails_for_a_process_that_died_on_a_manifest(world, manifest):
    world.install(TOY)
    world.patch(FIRST)
    world.run("import vllm.a", MLU_PATCHER_REPORT_DIR="reports")
    world.write({"patches/set.yaml": manifest})
    assert world.python("-c", "import vllm", MLU_PATCHER_REPORT_DIR="reports").returncode == 1
    for flags in ([], ["--set", "patches"]):
        assert "set.yaml" in world.cli("status", "--from", "reports", *flags, exits=1).stdout
