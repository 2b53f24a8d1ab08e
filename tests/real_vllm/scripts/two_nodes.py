"""`serve.py` over two nodes on loopback. Takes the model, and the second node's own variables as JSON."""

import json
import os
import subprocess
import sys

from serve import command, free_port, serve_one_request

os.environ["ONE_DEVICE_PER_NODE"] = "1"  # For the test platform.
model, variables = sys.argv[1], json.loads(sys.argv[2])
flags = f"--nnodes 2 --master-addr 127.0.0.1 --master-port {free_port()} --distributed-executor-backend mp".split()
second = subprocess.Popen(command(model, 2, *flags, "--node-rank", "1", "--headless"), env=os.environ | variables)
try:
    serve_one_request(model, 2, *flags, "--node-rank", "0")
finally:
    second.terminate()
    second.wait(120)
