"""Prints a greedy completion from `vllm serve` on loopback. Takes the model, the number of workers, and more flags."""

import json
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

with socket.create_server(("127.0.0.1", 0)) as probe:
    port = probe.getsockname()[1]
options = f"--host 127.0.0.1 --port {port} -tp {sys.argv[2]} --dtype float32 --enforce-eager"
limits = "--max-model-len 128 --max-num-seqs 4 --max-num-batched-tokens 128"
server = subprocess.Popen(
    [Path(sys.executable).with_name("vllm"), "serve", sys.argv[1], *f"{options} {limits}".split(), *sys.argv[3:]]
)
body = {"model": sys.argv[1], "prompt": "The capital of France is", "temperature": 0, "max_tokens": 12}
request = urllib.request.Request(
    f"http://127.0.0.1:{port}/v1/completions", json.dumps(body).encode(), {"Content-Type": "application/json"}
)
try:
    for _ in range(600):
        assert server.poll() is None, "the server stopped"
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=300) as response:
                print("RESULT", ascii(json.load(response)["choices"][0]["text"]))
                break
        except urllib.error.URLError:
            time.sleep(1)
finally:
    server.terminate()
    server.wait(120)
