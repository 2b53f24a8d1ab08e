from pathlib import Path

import pytest

from tests.real_vllm.environment import VERSIONS, real_vllm


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.real_vllm)


@pytest.fixture(params=VERSIONS)
def vllm(request):
    return real_vllm(request.param)


@pytest.fixture
def old_vllm():
    """The release that Cambricon's plugin runs on."""
    return real_vllm("0.11.2")


@pytest.fixture
def new_vllm():
    return real_vllm(VERSIONS[-1])
