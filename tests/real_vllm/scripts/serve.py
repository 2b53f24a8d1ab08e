"""Runs `vllm serve` on loopback, and prints what came of it. Takes the model, and each node's flags and variables.

`{port}` in the flags is a free port, the same for all nodes. The variable ASK_DEFAULT_LENGTH adds a long request.
"""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

# Even an eager engine compiles a function of its own, when it has several workers.
os.environ["TORCHDYNAMO_DISABLE"] = "1"
FLAGS = (
    "--dtype float32 --enforce-eager --host 127.0.0.1 "
    "--max-model-len 128 --max-num-seqs 4 --max-num-batched-tokens 128 --num-gpu-blocks-override 16"
)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def fetch(path, body=None):
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", body and json.dumps(body).encode(), headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=300) as response:
        return response.read().decode()


def complete(**options):
    body = {"model": model, "prompt": "The capital of France is", "temperature": 0, **options}
    return json.loads(fetch("/v1/completions", body))


def observe():
    while nodes[0].poll() is None:
        try:
            seen = {"text": ascii(complete(max_tokens=12)["choices"][0]["text"]), "metrics": fetch("/metrics")}
        except urllib.error.HTTPError:
            raise
        except OSError:
            time.sleep(0.2)
            continue
        if "ASK_DEFAULT_LENGTH" in os.environ:
            seen["default_length"] = complete(ignore_eos=True)["usage"]["completion_tokens"]
        return seen
    return {"exits": [node.wait(120) for node in nodes]}  # Each must end by itself.


model, port, shared_port = sys.argv[1], free_port(), str(free_port())
command = [Path(sys.executable).with_name("vllm"), "serve", model, *FLAGS.split(), "--port", str(port)]
nodes = [
    subprocess.Popen([*command, *flags.replace("{port}", shared_port).split()], env=os.environ | variables)
    for flags, variables in json.loads(sys.argv[2])
]
try:
    result = observe()
finally:
    for node in nodes:
        node.terminate()
        node.wait(120)
print("\nRESULT", json.dumps(result))
