"""A folder with a toy vLLM and a patch set, and real processes that run in it."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path
from textwrap import dedent

import yaml

ROOT = Path(__file__).resolve().parents[2]
PRELUDE = """\
import mlu_patcher
def states():
    return [record.state for record in mlu_patcher.status() if record.set not in ("core", "mlu")]
def error_of(action):
    try:
        action()
    except mlu_patcher.PatchError as error:
        return str(error)
    raise AssertionError("no PatchError")
"""


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(dedent(text).lstrip("\n"), "utf-8")
    return root


def toy_files(version, modules):
    """`modules` maps dotted names below `vllm` to their source."""
    files = {f"vllm/{name.replace('.', '/')}.py": text for name, text in modules.items()}
    packages = {f"{folder}/__init__.py": "" for name in files for folder in Path(name).parents[:-1]}
    return {"vllm/__init__.py": "", **packages, "vllm/_version.py": f"__version__ = {version!r}\n", **files}


def write_wheel(path, version, modules, padding=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, text in toy_files(version, modules).items():
            wheel.writestr(name, dedent(text).lstrip("\n"))
        wheel.writestr("vllm/_C.abi3.so", bytes(padding), zipfile.ZIP_STORED)
        info = f"vllm-{version}.dist-info"
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: vllm\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: false\n")
        wheel.writestr(f"{info}/RECORD", "".join(f"{name},,\n" for name in [*wheel.namelist(), f"{info}/RECORD"]))
    return path


def without_index_settings(variables):
    kept = {k: v for k, v in variables.items() if not k.startswith(("PIP_", "UV_")) and "proxy" not in k.lower()}
    return {**kept, "PIP_CONFIG_FILE": os.devnull, "UV_NO_CONFIG": "1"}


class World:
    def __init__(self, root):
        self.root = root
        self.env = {
            **without_index_settings(os.environ),
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(root / "wheels"),
            "PYTHONPATH": str(root / "site"),
            "MLU_PATCHER_DISABLE": "core,mlu",
            "MLU_PATCHER_CACHE_DIR": str(root / "cache"),
        }

    def write(self, files):
        return write_files(self.root, files)

    def read(self, name):
        return (self.root / name).read_text("utf-8")

    def install(self, modules, version="0.11.2"):
        write_files(self.root / "site", toy_files(version, modules))

    def publish(self, version, modules):
        return write_wheel(self.root / "wheels" / f"vllm-{version}-py3-none-any.whl", version, modules)

    def patch(self, *patches, code="", discovered=True, **top):
        manifest = yaml.safe_dump({**top, "patches": list(patches)}, sort_keys=False)
        self.write({"patches/set.yaml": manifest, "patches/mine.py": code})
        if discovered:
            self.env["MLU_PATCHER_PATH"] = str(self.root / "patches")

    def python(self, *arguments, **variables):
        env = {name: value for name, value in {**self.env, **variables}.items() if value is not None}
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, env=env, cwd=self.root, capture_output=True, encoding="utf-8", timeout=600)

    def run(self, script, **variables):
        """The script does the asserting."""
        self.write({"script.py": PRELUDE + dedent(script)})
        result = self.python("script.py", **variables)
        assert result.returncode == 0, result.stdout + result.stderr
        return result

    def cli(self, *arguments, exits=0, **variables):
        result = self.python("-m", "mlu_patcher", *arguments, **variables)
        assert "Traceback" not in result.stderr, result.stderr
        assert result.returncode == exits, result.stdout + result.stderr
        return result

    def check(self, *arguments, **variables):
        """The patches of the first result."""
        result = self.python("-m", "mlu_patcher", "check", *arguments, "--format", "json", **variables)
        assert result.returncode in (0, 1) and result.stdout, result.stderr
        return json.loads(result.stdout)["results"][0]["patches"]

    def snapshot(self, folder="."):
        files = (path for path in (self.root / folder).rglob("*") if path.suffix in (".py", ".yaml"))
        return {path: path.read_bytes() for path in files}


def codes(patch):
    return [finding["code"] for finding in patch["findings"]]


def entry(target, name=None, action="replace", **keys):
    return {"target": f"vllm.{target}", **({"replacement": f".mine:{name}"} if name else {}), "action": action, **keys}
