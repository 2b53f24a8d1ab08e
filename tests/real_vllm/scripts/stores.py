"""Prints the key of each store with all off, with the shipped sets, and with each set given after the model."""

import json
import sys
from contextlib import nullcontext, suppress
from types import SimpleNamespace

from vllm import envs
from vllm.compilation.backends import VllmBackend
from vllm.config import CacheConfig, CompilationConfig, KVTransferConfig, ModelConfig, VllmConfig
from vllm.distributed.ec_transfer.ec_connector.tiering.layout import ECCacheNamespace
from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorRole
from vllm.distributed.kv_transfer.kv_connector.v1.hf3fs.hf3fs_connector import HF3FSKVConnector
from vllm.models.deepseek_v4.amd.mono.common.plan import source_digest
from vllm.preload.protocol import WeightCacheKey
from vllm.snapshot.runtime import LocalSnapshotTools
from vllm.utils.hashing import sha256
from vllm.v1.core import kv_cache_utils
from vllm.v1.kv_offload.file_mapper import FileMapper

import mlu_patcher


def first_block():
    kv_cache_utils.init_none_hash(sha256)
    return kv_cache_utils.hash_block_tokens(sha256, None, [1, 2, 3])


def shared_storage():
    config = VllmConfig()
    config.kv_transfer_config = KVTransferConfig(kv_connector="ExampleConnector", kv_role="kv_both")
    config.scheduler_config.disable_hybrid_kv_cache_manager = True
    (path,) = {KVConnectorFactory.create_connector(config, role, None)._storage_path for role in KVConnectorRole}
    return path


def given_folder():
    backend = SimpleNamespace(compilation_config=CompilationConfig(cache_dir="given"))
    with suppress(AttributeError):  # It has nothing else to compile with.
        VllmBackend.__call__(backend, None, None)
    return backend.compilation_config.cache_dir


def keys():
    return {
        "root": envs.VLLM_CACHE_ROOT,
        "given folder": given_folder(),
        "blocks": first_block(),
        "kv folder": FileMapper("kv", "model", 16, 1, 1, 1, 1, 1, 0, "float32").base_path,
        "shared storage": shared_storage(),
        "hf3fs": HF3FSKVConnector._compute_prefix_hash(None, [1, 2, 3]),
        "encoder": ECCacheNamespace("0" * 64).digest(),
        "weights": WeightCacheKey.from_model_config(model, 1, 0, cache_config=CacheConfig()),
        "snapshot": LocalSnapshotTools()._environment_identity(),
        "kernels": source_digest("common"),
    }


model = ModelConfig(sys.argv[1], dtype="float32")
for patches in [mlu_patcher.disabled(), nullcontext(), *map(mlu_patcher.applied, sys.argv[2:])]:
    with patches:
        print("RESULT", json.dumps(keys(), default=repr))
