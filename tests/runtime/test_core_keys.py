"""The `core` set on vLLMs that no release is like: each key gets the digest, or its cache is off, or vLLM stops."""

import pytest

from tests.support.world import entry

ENVS = """
import os
environment_variables = {"VLLM_DISABLE_COMPILE_CACHE": lambda: False, "VLLM_CACHE_ROOT": lambda: "/root"}
def __getattr__(name):
    if name in environment_variables: return environment_variables[name]()
    raise AttributeError(name)
"""
FACTORS = "def compile_factors(): return {'level': 3}"
BLOCKS = "def init_none_hash(hash_fn):\n    global NONE_HASH\n    NONE_HASH = hash_fn('seed')"
SEED = "from vllm.v1.core import kv_cache_utils as u; u.init_none_hash(str.encode); print(u.NONE_HASH)"
CONNECTORS = "distributed.kv_transfer.kv_connector.factory"


@pytest.fixture
def next_vllm(world):
    world.env.update(MLU_PATCHER_DISABLE="mlu", VLLM_LOGGING_LEVEL="WARNING")
    world.install({"m": "LIMIT = 1"}, "0.99.0")
    world.patch({"target": "vllm.m:LIMIT", "value": 2})
    return world


def under_two_sets(world, script, *more, code=""):
    printed = []
    for value in (2, 3):
        world.patch({"target": "vllm.m:LIMIT", "value": value}, *more, code=code)
        result = world.run(script)
        assert result.stderr == ""
        printed.append(result.stdout)
    return printed


@pytest.mark.parametrize("version", ["0.11.2.dev691+g0123abcde", "0.99.0"])
@pytest.mark.parametrize(("name", "result"), [("compile_factors", {}), ("compile_factors", ""), ("compute_hash", "")])
def test_the_compile_key_follows_the_source_and_not_the_version(next_vllm, version, name, result):
    next_vllm.install({"envs": f"def {name}(): return {result!r}"}, version)
    first, second = under_two_sets(next_vllm, f"import vllm.envs; print(vllm.envs.{name}())")
    assert first != second


def test_the_compile_cache_is_off_if_its_key_has_moved(next_vllm):
    next_vllm.install({"envs": ENVS}, "0.99.0")
    script = "import vllm.envs; print(vllm.envs.VLLM_DISABLE_COMPILE_CACHE)"
    patched, stock = next_vllm.run(script), next_vllm.run(script, MLU_PATCHER_PATH=None)
    assert patched.stdout == "True\n" and "the compile cache is off" in patched.stderr
    assert (stock.stdout, stock.stderr) == ("False\n", "")


@pytest.mark.parametrize(
    ("modules", "script", "told"),
    [
        ({"envs": "def compile_factors(): return [3]"}, "from vllm import envs; envs.compile_factors()", "the list"),
        ({"envs": "environment_variables = {}"}, "import vllm.envs", "core/compile-cache-key"),
        ({"v1.worker.startup_plan": ""}, "import vllm.v1.worker.startup_plan", "core/start-up-plan-key"),
        ({"v1.core.kv_cache_utils": "NONE_HASH = 1\ndef init_none_hash(hash_fn): ..."}, SEED, "the int"),
        ({"__init__": "class LLM: ..."}, "import vllm", "core/cache-root"),
        ({"__init__": "class LLM: ..."}, "import vllm", "core/preloaded-weights-key"),
    ],
    ids=["another shape", "no switch", "function gone", "another seed", "envs gone", "module gone"],
)
def test_a_key_that_cannot_get_the_digest_stops_only_a_patched_vllm(next_vllm, modules, script, told):
    next_vllm.install(modules, "0.99.0")
    result = next_vllm.python("-c", script)
    assert result.returncode == 1 and "PatchError" in result.stderr and told in result.stderr
    assert told in next_vllm.run(script, MLU_PATCHER_ON_ERROR="warn").stderr
    next_vllm.run(script, MLU_PATCHER_PATH=None)


@pytest.mark.parametrize(
    "patch",
    [
        entry("envs:compile_factors", "mine"),
        entry("envs:compile_factors", "around", "wrap"),
        {"target": "vllm.envs:compile_factors", "edits": [{"find": "3", "replace": "4"}]},
        entry("envs:compile_factors", "mine", overrides="core/compile-cache-key"),
    ],
    ids=["replace", "wrap", "edit", "overrides"],
)
def test_a_user_may_change_a_function_that_core_wraps(next_vllm, patch):
    next_vllm.install({"envs": ENVS + FACTORS}, "0.99.0")
    code = "def mine(): return {'level': 4}\ndef around(original): return lambda: {'level': 4}"
    script = "import vllm.envs; print(vllm.envs.compile_factors())"
    first, second = under_two_sets(next_vllm, script, patch, code=code)
    assert first != second and first.startswith("{'level': 4, 'mlu_patcher': ")
    next_vllm.cli("check", "patches", "--vllm", "site", "--strict")


def test_stored_blocks_are_shared_only_under_the_same_patches(next_vllm):
    next_vllm.install({"v1.core.kv_cache_utils": BLOCKS}, "0.99.0")
    assert next_vllm.run(SEED, MLU_PATCHER_PATH=None).stdout == "b'seed'\n"
    first, second = under_two_sets(next_vllm, SEED)
    assert first != second == next_vllm.run(SEED).stdout != next_vllm.run(SEED, MLU_PATCHER_ON_ERROR="warn").stdout
    next_vllm.patch({"target": "vllm.m:LIMIT", "value": 2, "when": ".mine:wanted"}, code="def wanted(): return True")
    assert next_vllm.run(SEED).stdout != next_vllm.run(SEED).stdout


def test_a_connector_is_refused_unless_its_keys_are_known_to_have_the_digest(next_vllm):
    factory = """
        class KVConnectorFactory:
            @classmethod
            def create_connector(cls, kind): return kind()
        class OffloadingConnector: ...
        class NixlConnector: ...
        class LMCacheConnectorV1: ...
        class MultiConnector:
            _connectors = [NixlConnector(), LMCacheConnectorV1()]
    """
    next_vllm.install({CONNECTORS: factory}, "0.99.0")
    script = f"""
        from vllm.{CONNECTORS} import *
        class Mine(NixlConnector): ...
        for kind in NixlConnector, OffloadingConnector, LMCacheConnectorV1, MultiConnector, Mine:
            try:
                print(type(KVConnectorFactory.create_connector(kind)).__name__)
            except mlu_patcher.PatchError as error:
                assert "may serve tensors" in str(error)
    """
    assert next_vllm.run(script).stdout.split() == ["NixlConnector"]
    next_vllm.install({"v1.core.kv_cache_utils": BLOCKS}, "0.99.0")
    assert next_vllm.run(script).stdout.split() == ["NixlConnector", "OffloadingConnector"]
    for variables in ({"MLU_PATCHER_PATH": None}, {"MLU_PATCHER_DISABLE": "mlu,kv-connectors"}):
        assert len(next_vllm.run(script, **variables).stdout.split()) == 5
