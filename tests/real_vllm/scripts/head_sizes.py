"""Prints the head size of each config in a file of cases, and whether it is an embedding model."""

import json
import sys
import tempfile
from pathlib import Path

from torch_cpu_shortcuts import inspect_models_in_this_process
from vllm.config.model import ModelConfig

inspect_models_in_this_process()
for line in Path(sys.argv[1]).read_text().splitlines():
    with tempfile.TemporaryDirectory() as folder:
        # Without a type, vLLM 0.11.2 looks for weights, and waits to try again.
        Path(folder, "config.json").write_text(json.dumps({"torch_dtype": "float32", **json.loads(line)["config"]}))
        config = ModelConfig(model=folder)
    stored = getattr(getattr(config, "model_arch_config", None), "head_size", config.get_head_size())
    is_embedding = config.is_embedding_task() if hasattr(config, "is_embedding_task") else None
    print("RESULT", json.dumps([config.get_head_size(), stored, is_embedding]))
