"""Real pip, real uv and mlu-patcher on the same loopback indexes: it reads the wheel that they install, or refuses."""

import json
import re
import shutil
import subprocess
import sys
import zlib
from contextlib import ExitStack, suppress
from dataclasses import replace

import pytest
import trustme
from uv import find_uv_bin

from tests.releases.conformance_cases import CASES, ME, REFUSES, SECRET
from tests.support.forking import Forker
from tests.support.sites import File, Place, Site, mark, server_context
from tests.support.world import write_files

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, mlu-patcher chooses for a Linux server")

KEYRING = f"""#!/bin/sh
case "$*" in
  *json*) echo '{{"username": "me", "password": "{SECRET}"}}';;
  *) echo {SECRET};;
esac
"""
DEFAULTS = {
    "PIP_INDEX_URL": "<a>",
    "PIP_CONFIG_FILE": "<root>/pip.conf",
    "PIP_RETRIES": "0",
    "UV_DEFAULT_INDEX": "<a>",
    "UV_HTTP_RETRIES": "0",
    "UV_CACHE_DIR": "<root>/uv-cache",
    "XDG_CONFIG_DIRS": "<root>/nowhere",
    "HOME": "<root>/home",
    "PATH": "<root>/bin:/usr/bin:/bin",
    "MLU_PATCHER_CACHE_DIR": "<root>/cache",
    "MLU_PATCHER_DISABLE": "core,mlu",
}


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """The servers' addresses, the places that all of them serve, and a folder of files that every case starts with."""
    folder, places = tmp_path_factory.mktemp("common"), {}
    # Each case has its own cache, since addresses recur. This spares uv from starting Python in each.
    warm_up = [find_uv_bin(), "pip", "list", "--python", sys.executable, "--cache-dir", folder / "uv-cache"]
    subprocess.run(warm_up, env={}, cwd=folder, check=True, capture_output=True)
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1", "localhost", "mirror.invalid")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    trustme.CA().cert_pem.write_to_path(folder / "other-ca.pem")
    authority.issue_cert("client.invalid").private_key_and_cert_chain_pem.write_to_path(folder / "client.pem")
    (folder / "authorities").mkdir()
    shutil.copy(folder / "ca.pem", folder / "authorities")
    subprocess.run(["openssl", "rehash", folder / "authorities"], check=True)
    with ExitStack() as stack:
        sites = {
            "site": stack.enter_context(Site(places)),
            "tls": stack.enter_context(Site(places, certificate)),
            "tls-by-name": stack.enter_context(Site(places, certificate, host="localhost")),
            "mtls": stack.enter_context(Site(places, certificate, authority)),
        }
        sites["site"].proxy_login, sites["site"].tunnel_context = ME, server_context(certificate)
        urls = {name: site.url for name, site in sites.items()}
        yield {**urls, "proxy": urls["site"].replace("//", f"//{ME}@")}, places, folder


@pytest.fixture(scope="module")
def pip():
    with Forker("pip", "pip._internal.commands.install", "pip._internal.resolution.resolvelib.resolver") as forker:
        yield forker


@pytest.fixture(scope="module")
def mlu_patcher():
    imports = ["cli.main", "cli.check_command", "manifest.reader", "check.report"]
    imports += ["releases.fetcher", "releases.downloads"]
    with Forker("mlu_patcher", *(f"mlu_patcher.{name}" for name in imports)) as forker:
        yield forker


class Setup:
    """A case, set up for one installer. The other's variables and files are left out."""

    def __init__(self, case, installer, root, network):
        urls, places, common = network
        self.folder = root / case.folder
        self.case, self.root, self.names = case, root, {**urls, "root": str(root)}
        others = "UV_" if installer == "pip" else "PIP_"
        variables = {**DEFAULTS, **case.variables}
        self.env = {key: self.fill(value) for key, value in variables.items() if value and not key.startswith(others)}
        self.env["MLU_PATCHER_INSTALLER"] = installer
        suffix = ".toml" if installer == "pip" else ".conf"
        write_files(root, {name: self.fill(text) for name, text in case.files.items() if not name.endswith(suffix)})
        write_files(root, {"bin/keyring": KEYRING})
        (root / "bin/keyring").chmod(0o755)
        self.folder.mkdir(exist_ok=True)
        shutil.copytree(common, root, dirs_exist_ok=True)
        places.clear()
        for name, place in case.places.items():
            place = place if isinstance(place, Place) else Place(place)
            files = [file if isinstance(file, File) else File(file) for file in place.files]
            places[name] = replace(place, files=files, moved_to=place.moved_to and self.fill(place.moved_to))
            if name.startswith("local"):
                (root / name).mkdir(parents=True, exist_ok=True)
                for file in files:
                    (root / name / file.filename).write_bytes(file.content(name))

    def fill(self, text):
        def address(found):
            login, name, slash = found.groups("")
            site = self.names["site"].replace("//", f"//{login}")
            return self.names.get(name) or f"{site}/{name}/{'files/' if slash else 'simple'}"

        return re.sub(r"<([^<>]*@)?([\w-]+)(/)?>", address, text)

    def install(self, installer, pip):
        """The mark of the file that it installs, and what it printed."""
        wanted = [f"vllm=={self.case.version}" if self.case.version else "vllm"]
        options = ["--no-deps", "--no-build-isolation", "--target", self.root / "got"]
        options += ["-r", "pyproject.toml"] if self.case.as_dependency else wanted
        if installer == "pip":
            options += ["--disable-pip-version-check", "--no-compile", "--no-cache-dir"]
            done = pip.run(["install", *options], self.env, self.folder)
        else:
            options += ["--python", sys.executable, "--cache-dir", self.root / "uv-cache"]
            command = [find_uv_bin(), "pip", "install", *options]
            done = subprocess.run(command, env=self.env, cwd=self.folder, capture_output=True, text=True, timeout=120)
        return REFUSES if done.returncode else (self.root / "got/vllm/__init__.py").read_text().split()[0], done.stderr

    def lock(self):
        """A pin is known from the project's lock. One that uv does not manage has none."""
        command = [find_uv_bin(), "lock", "--python", sys.executable]
        subprocess.run(command, env=self.env, cwd=self.folder, capture_output=True, timeout=120)

    def check(self, expected_mark, mlu_patcher):
        """Its one patch fits no file but the one with that mark."""
        write_files(self.root, {"set/set.yaml": f"patches:\n  - {{target: 'vllm:{expected_mark}', value: 2}}"})
        options = ["--vllm", self.case.version or "latest", "--format", "json"]
        return mlu_patcher.run(["check", self.root / "set", *options], self.env, self.folder)

    def cached_bytes(self):
        for path in (self.root / "cache").rglob("*"):
            yield bytes(path)
            if path.is_file():
                yield path.read_bytes()
                with suppress(zlib.error):
                    yield zlib.decompress(path.read_bytes())


def mark_of(outcome):
    place, _, name = outcome.partition(" ")
    return mark(place, File(name).filename) if name else REFUSES


@pytest.mark.parametrize(
    ("case", "installer"),
    [
        pytest.param(case, installer, id=f"{installer}: {case.name}")
        for case in CASES
        for installer in ("pip", "uv")
        if getattr(case, installer)
    ],
)
def test_the_same_file_or_none(case, installer, tmp_path, network, pip, mlu_patcher):
    setup = Setup(case, installer, tmp_path, network)
    outcome = getattr(case, installer)
    installed, said = setup.install(installer, pip)
    assert installed == mark_of(outcome), said

    outcome = case.wheel or outcome
    expected, (place, _, name) = mark_of(outcome), outcome.partition(" ")
    if case.as_dependency:
        setup.lock()
    done = setup.check(expected, mlu_patcher)
    output = done.stdout + done.stderr
    assert done.returncode == (2 if expected == REFUSES else 0) and "Traceback" not in output, output
    if expected != REFUSES:
        source = json.loads(done.stdout)["results"][0]["source"]
        assert (source["file"], source["installer"]) == (File(name).filename, installer)
        assert re.fullmatch(rf"[\w.]+(:\d+)?|{re.escape(str(tmp_path / place))}", source["index"])
    assert SECRET not in output
    assert not any(SECRET.encode() in data for data in setup.cached_bytes())
