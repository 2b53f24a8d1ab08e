"""The guard that `check` suggests after trying a patch on several releases."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from mlu_patcher.check.patches.clashes import widest_guard
from mlu_patcher.manifest.versions import admits, parse_guard

RELEASES = [Version(text) for text in ("0.9.2", "0.10.0", "0.10.1", "0.10.1.1", "0.11.0")]


@pytest.mark.parametrize(
    ("fitting", "guard"),
    [
        ("+++++", ">=0.9.2,<=0.11.0"),
        ("++-++", ">=0.9.2,<=0.11.0,!=0.10.1"),
        ("+-+-+", ">=0.9.2,<=0.11.0,!=0.10.0,!=0.10.1.1"),
        ("+--+-", ">=0.9.2,<=0.10.1.1,!=0.10.0,!=0.10.1"),
        ("-+++-", ">=0.10.0,<=0.10.1.1"),
        ("--+--", "==0.10.1"),
        ("-----", None),
    ],
)
def test_a_release_that_does_not_fit_is_a_hole_only_between_two_that_do(fitting, guard):
    assert widest_guard(RELEASES, [mark == "+" for mark in fitting]) == guard


# Few numbers, so that neighbours such as 0.10.1 and 0.10.1.1 are often drawn together.
releases = st.builds(
    lambda minor, micro, hotfix: Version(f"0.{minor}.{micro}{hotfix}"),
    st.integers(9, 11),
    st.integers(0, 2),
    st.sampled_from(["", ".1"]),
)


@given(st.dictionaries(releases, st.booleans()))  # conftest.py's profile seeds it.
def test_the_guard_admits_only_releases_that_fit_and_all_of_them_unless_that_takes_many_exclusions(fits):
    versions = sorted(fits)
    guard = widest_guard(versions, [fits[version] for version in versions])

    if guard is None:
        assert not any(fits.values())
        return
    admitted = {version for version in versions if admits(parse_guard(guard), version)}
    fitting = {version for version in versions if fits[version]}
    holes = [version for version in versions if min(fitting) < version < max(fitting) and not fits[version]]
    assert guard.count("!=") <= 3
    assert admitted == fitting if len(holes) <= 3 else admitted < fitting


def test_with_many_unchecked_releases_in_between_the_longest_stretch_is_offered():
    checked = [Version(text) for text in ("0.11.2", "0.35.0", "0.36.0")]
    unchecked = [Version(f"0.{minor}.0") for minor in range(12, 35)]
    assert widest_guard(checked, [True] * 3, unchecked) == ">=0.35.0,<=0.36.0"
