import pytest

from tests.rebase.cases import Batch


@pytest.fixture(scope="module")
def batch(request, tmp_path_factory):
    """One run of `rebase` on all `CASES` of the test's module."""
    return Batch(tmp_path_factory.mktemp("batch"), request.module.CASES)
