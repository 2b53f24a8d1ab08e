import os

import pytest
from hypothesis import settings

from tests.support.world import World

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def private_settings(tmp_path_factory):
    """The developer's own patches and cache stay out of the tests."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("MLU_PATCHER_")]:
            patch.delenv(name)
        for name in ("VLLM_PLUGINS", "PYTHONDONTWRITEBYTECODE", "NO_COLOR", "FORCE_COLOR"):
            patch.delenv(name, raising=False)
        patch.setenv("MLU_PATCHER_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


@pytest.fixture
def online(world):
    """A world with the user's own index, the shipped sets and no toy."""
    world.env = dict(os.environ)
    return world
