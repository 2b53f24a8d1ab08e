"""Prints a greedy completion from `vllm serve` on loopback. Takes the model, the number of workers, and more flags."""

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


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def command(model, workers, *flags):
    options = f"-tp {workers} --dtype float32 --enforce-eager"
    limits = "--max-model-len 128 --max-num-seqs 4 --max-num-batched-tokens 128 --num-gpu-blocks-override 16"
    return [Path(sys.executable).with_name("vllm"), "serve", model, *f"{options} {limits}".split(), *flags]


def serve_one_request(model, workers, *flags):
    port = free_port()
    server = subprocess.Popen(command(model, workers, "--host", "127.0.0.1", "--port", str(port), *flags))
    body = {"model": model, "prompt": "The capital of France is", "temperature": 0, "max_tokens": 12}
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/v1/completions", json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        for _ in range(3000):
            assert server.poll() is None, "the server stopped"
            try:
                with without_proxy.open(request, timeout=300) as response:
                    print("RESULT", ascii(json.load(response)["choices"][0]["text"]))
                    break
            except urllib.error.URLError:
                time.sleep(0.2)
    finally:
        server.terminate()
        server.wait(120)


if __name__ == "__main__":
    serve_one_request(*sys.argv[1:])
