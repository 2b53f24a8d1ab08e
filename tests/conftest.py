import os

import pytest
from hypothesis import settings

from tests.support.world import World

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def is_long(test):
    return bool(test.get_closest_marker("index") or test.get_closest_marker("real_vllm"))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """The long tests go first, so that the quick ones keep every core busy to the end."""
    items.sort(key=is_long, reverse=True)


@pytest.fixture(autouse=True, scope="session")
def private_settings(tmp_path_factory):
    """The developer's own patches and cache stay out of the tests."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("MLU_PATCHER_")]:
            patch.delenv(name)
        for name in ("VLLM_PLUGINS", "PYTHONDONTWRITEBYTECODE", "NO_COLOR", "FORCE_COLOR", "GITHUB_WORKSPACE"):
            patch.delenv(name, raising=False)
        patch.setenv("MLU_PATCHER_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def shared_downloads(request, private_settings, tmp_path_factory, monkeypatch):
    """The tests of real releases share one cache, across xdist's workers too, so a run fetches and reads each once."""
    if is_long(request.node):
        own = tmp_path_factory.getbasetemp()
        this_run = own.parent if hasattr(request.config, "workerinput") else own
        monkeypatch.setenv("MLU_PATCHER_CACHE_DIR", str(this_run / "shared-cache"))


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


@pytest.fixture
def online(world):
    """A world with the user's own index, the shipped sets and no toy."""
    world.env = dict(os.environ)
    return world
