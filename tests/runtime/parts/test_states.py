import pytest

from mlu_patcher.runtime.refusal import PatchRefusal
from mlu_patcher.runtime.report.states import PatchStates


@pytest.fixture
def states(plan_of):
    made = PatchStates()
    plan = plan_of(
        {"id": "base", "target": "toy.a:f"},
        {"id": "user", "target": "toy.a:g", "needs": ["base"]},
        {"id": "better", "target": "toy.a:f", "overrides": "base"},
    )
    assert made.adopt(plan, warn_only=False) == list(plan.patches)
    return made


def test_what_is_overridden_comes_back_with_those_that_need_it(states):
    base, user, better = states.plan.patches
    assert [states.why_out(patch).detail for patch in (base, user)] == [
        "overridden by `set/better`",
        "needs `base`, which does not apply",
    ]
    assert states.plan.forecast() == {patch: states.why_out(patch).detail for patch in (base, user)}
    states.take_changes()
    states.drop(better, "skipped", "`when` is false")
    assert set(states.take_changes()) == {base, user, better}
    assert list(map(states.applies, (base, user, better))) == [True, True, False]


def test_a_failure_bars_vllm_until_its_patch_leaves_the_plan(states, plan_of):
    states.fail(PatchRefusal(states.plan.patches[2], None, "no good"))
    assert "no good" in str(states.error_for("vllm")) and states.error_for("toy") and not states.error_for("other")
    states.adopt(plan_of({"target": "toy.a:f"}), warn_only=False)
    assert states.error_for() is None


def test_an_overrider_that_loses_its_need_to_another_override_overrides_nothing(plan_of):
    plan = plan_of(
        {"id": "a", "target": "toy.a:f"},
        {"id": "x", "target": "toy.a:g"},
        {"id": "b", "target": "toy.a:f", "overrides": "a", "needs": ["x"]},
        {"id": "y", "target": "toy.a:g", "overrides": "x"},
    )
    assert sorted(patch.id for patch in plan.forecast()) == ["b", "x"]
