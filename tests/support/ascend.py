"""vllm-ascend's Python, from the package index."""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path


def download_ascend(version, folder):
    options = ["--no-deps", "--only-binary", ":all:", "--python-version", "3.11"]
    options += [f"--platform=manylinux_2_{minor}_x86_64" for minor in range(17, 40)]
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "pip", "download", "-q", f"vllm-ascend=={version}", "-d", scratch, *options]
        subprocess.run(command, check=True)
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            wheel.extractall(folder, [name for name in wheel.namelist() if name.endswith(".py")])
