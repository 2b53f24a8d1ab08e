"""What the recipes promise, as far as it needs no engine. Takes a model, and `--help` so that vLLM reads help texts."""

import multiprocessing
import sys
from contextlib import suppress

import msgspec
import vllm.device_allocator.cnmem
import vllm.model_executor.models.gpt2
from vllm import EngineArgs, ModelRegistry, SamplingParams
from vllm.config import CacheConfig
from vllm.device_allocator import cumem
from vllm.utils import random_uuid
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.v1.worker.worker_base import WorkerWrapperBase

import mlu_patcher

if vllm.__version__.startswith("0.11"):
    from vllm.attention.backends.registry import AttentionBackendEnum
else:
    from vllm.v1.attention.backends.registry import AttentionBackendEnum


def as_worker():
    with suppress(Exception):  # It has no configuration, and gets no further than the recipe's line.
        object.__new__(WorkerWrapperBase).init_worker([])
    return random_uuid()


ids = [random_uuid() for _ in range(20)]
assert ids == sorted(ids)
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply(as_worker).startswith("worker-") and not random_uuid().startswith("worker-")

parser = EngineArgs.add_cli_args(FlexibleArgumentParser())
flags = ["--model", sys.argv[1], "--mlu-level", "2", "--kv-cache-dtype", "mlu_int8"]
arguments = EngineArgs.from_cli_args(parser.parse_args(flags))
assert (arguments.mlu_level, arguments.kv_cache_dtype) == (2, "mlu_int8")
assert CacheConfig(cache_dtype="mlu_int8", mlu_level="3").mlu_level == 3
assert "How hard the MLU tries." in parser._option_string_actions["--mlu-level"].help

sent = msgspec.msgpack.encode(SamplingParams(mlu_priority=5))
assert msgspec.msgpack.decode(sent, type=SamplingParams).mlu_priority == 5
assert "MluGPT2LMHeadModel" in ModelRegistry.get_supported_archs()
assert AttentionBackendEnum["MLU_ATTN"].get_path() == "my_plugin.attention.MluBackend"
assert cumem is vllm.device_allocator.cnmem and cumem.__file__.endswith("memory.py")
records = [record for record in mlu_patcher.status() if record.set == "recipes"]
print("RESULT", sorted({record.state for record in records if "needs vLLM" not in record.detail}))
