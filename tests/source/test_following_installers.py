"""What the conformance test cannot show: the cache, the report, warnings, and a machine with both installers."""

import json
import os
import struct
import subprocess
import sys
import time
import zipfile
import zlib
from datetime import datetime, timedelta, timezone
from email.utils import formatdate
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import trustme
from uv import find_uv_bin

from mlu_patcher.errors import PatchError
from mlu_patcher.source.cache import fingerprint
from mlu_patcher.source.fetch import fit, hosts, index
from mlu_patcher.source.fetch.links import parse_page
from mlu_patcher.source.fetch.settings.installer import Connection
from mlu_patcher.source.fetch.settings.values import cutoff
from mlu_patcher.source.fetch.urls import without_secrets
from mlu_patcher.source.releases import Releases
from tests.support.git import git
from tests.support.index_server import IndexServer
from tests.support.sites import File, Place, Site
from tests.support.world import entry, write_files, write_wheel

V = "0.11.2"
WHEEL = File(V).filename
TOKEN = "s3cretT0kenInAPath"


class Machine:
    """This process, with no settings but a test's own, and a server that also stands in for the default index."""

    def __init__(self, root, site, monkeypatch):
        self.root, self.site, self.monkeypatch, self.warnings = root, site, monkeypatch, []

    def serve(self, name, *files, **options):
        self.site.places[name] = Place([File(file) if isinstance(file, str) else file for file in files], **options)
        return f"{self.site.url}/{name}/simple"

    def set(self, **variables):
        for name, value in variables.items():
            self.monkeypatch.setenv(name, str(value))

    def releases(self, **options):
        self.warnings.clear()
        return Releases(warn=self.warnings.append, **options)

    def open(self, spec=V, **options):
        return self.releases(**options).one(spec).open()

    def place(self, spec=V):
        return self.open(spec).provenance.index_label.split("/")[-2]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    for name in list(os.environ):
        is_the_installers = name.startswith(("PIP_", "UV_", "XDG_", "SSL_", "CONDA_", "VIRTUAL_ENV"))
        if is_the_installers or name.lower().endswith(("_proxy", "_bundle", "netrc")):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    with Site({}) as site:
        machine = Machine(tmp_path, site, monkeypatch)
        machine.set(HOME=tmp_path, PIP_CONFIG_FILE=os.devnull, UV_NO_SYSTEM_CONFIG=1, PIP_NO_INPUT=1, PIP_RETRIES=0)
        machine.set(MLU_PATCHER_CACHE_DIR=tmp_path / "cache")
        monkeypatch.setattr(index, "default_index_url", lambda: f"{site.url}/default/simple")
        yield machine


def wheel_with(root, text):
    return write_wheel(root / "built" / WHEEL, V, {"a": text}).read_bytes()


@pytest.mark.parametrize("server", ["ranges", "no ranges", "folder"])
def test_a_republished_file_of_the_same_size_is_read_again(machine, server):
    with IndexServer() as mirror:
        mirror.ignores_ranges = server == "no ranges"
        machine.set(**{"PIP_NO_INDEX": 1, "PIP_FIND_LINKS": "built"} if server == "folder" else {})
        machine.set(PIP_INDEX_URL=mirror.url)
        for text in ("x = 1", "x = 2"):
            time.sleep(0.02)  # Past the grain of a file's times.
            mirror.files[WHEEL] = wheel_with(machine.root, text)
            assert machine.open().text("a.py") == text
        mirror.shutdown()


@pytest.mark.parametrize(("age", "downloads_again"), [(0, True), (60, False)])
def test_without_a_hash_or_ranges_only_a_settled_date_is_believed(machine, age, downloads_again):
    with IndexServer() as mirror:
        mirror.ignores_ranges, mirror.files[WHEEL] = True, wheel_with(machine.root, "")
        mirror.file_headers = {"Last-Modified": formatdate(time.time() + 30 - 2 * age, usegmt=True)}
        machine.set(PIP_INDEX_URL=mirror.url)
        machine.open()
        machine.open()
        assert any("is downloaded" in warning for warning in machine.warnings) == downloads_again
        mirror.shutdown()


def test_a_republished_file_is_told_by_its_etag(machine):
    with IndexServer() as mirror:
        mirror.ignores_ranges = True
        machine.set(PIP_INDEX_URL=mirror.url)
        for text in ("x = 1", "x = 2"):
            mirror.files[WHEEL], mirror.file_headers = wheel_with(machine.root, text), {"ETag": f'"{text[-1]}"'}
            assert machine.open().text("a.py") == text
        mirror.shutdown()


def test_a_republished_file_that_keeps_its_date_is_read_again(machine):
    machine.set(PIP_NO_INDEX=1, PIP_FIND_LINKS="built")
    for text in ("x = 1", "x = 2"):
        time.sleep(0.02)  # Past the grain of a file's times.
        wheel_with(machine.root, text)
        os.utime(machine.root / "built" / WHEEL, (0, 0))
        assert machine.open().text("a.py") == text


def test_a_renamed_wheel_gets_a_warning(machine):
    write_wheel(machine.root / "built" / File(f"{V}+m").filename, V, {})
    machine.set(PIP_NO_INDEX=1, PIP_FIND_LINKS="built")
    for _ in ("downloaded", "cached"):
        assert machine.open() and f"holds vLLM {V}, so pip may refuse it" in machine.warnings[0]


def test_a_wheels_data_folder_beats_its_root(machine):
    with zipfile.ZipFile(WHEEL, "w") as wheel:
        wheel.writestr(f"vllm-{V}.data/purelib/vllm/__init__.py", "data")
        wheel.writestr("vllm/__init__.py", "root")
    assert machine.open(WHEEL).text("__init__.py") == "data"


@pytest.mark.parametrize(("as_pip", "name", "digest"), [(True, "by-url", "md5:ab"), (False, "stated", None)])
def test_only_pip_names_a_file_on_a_json_page_by_its_url(as_pip, name, digest):
    page = json.dumps({"files": [{"filename": "stated", "url": "by-url#md5=ab"}]}).encode()
    [link] = parse_page("https://a.invalid/", page, "json", as_pip=as_pip)
    assert (link.filename, link.digest) == (name, digest)


def test_a_hash_spares_the_download_until_it_changes(machine):
    machine.set(PIP_INDEX_URL=machine.serve("a", V))
    first = machine.open()
    machine.site.logins_seen.clear()
    assert machine.open().stamp == first.stamp and len(machine.site.logins_seen) == 1
    machine.serve("a", File(V, folder=f"vllm-{V}.data/platlib/"))
    assert machine.open().stamp != first.stamp
    machine.serve("a", V, f"{V}+m")
    assert machine.releases().one(V).version == f"{V}+m" and machine.open()
    assert [release.version for release in machine.releases().select("0.11")] == [V, f"{V}+m"]
    assert machine.open(offline=True).provenance.file == File(f"{V}+m").filename


def test_the_default_index_is_asked_every_ten_minutes(machine, monkeypatch):
    machine.serve("default", V)
    assert machine.open().provenance.index_label == "the default index"
    machine.serve("default", V, f"{V}+m")
    assert machine.open().provenance.file == WHEEL
    later = time.time() + 601
    monkeypatch.setattr(time, "time", lambda: later)
    assert machine.open().provenance.file != WHEEL


def test_an_index_that_is_down_leaves_the_cache_with_a_warning(machine):
    machine.set(PIP_INDEX_URL=machine.serve("a", V), PIP_EXTRA_INDEX_URL=machine.serve("b", f"{V}+m"))
    machine.open()
    for name in "ba":
        machine.serve(name, status=503)
        provenance = machine.open().provenance
        assert (provenance.file, provenance.installer) == (File(f"{V}+m").filename, None)
        assert "may be out of date" in machine.warnings[-1]
    machine.serve("a", V)
    machine.serve("b", status=404)
    assert machine.place() == "a"


def test_a_busy_index_gets_all_its_retries_although_a_release_is_cached(machine):
    with IndexServer() as mirror:
        machine.set(PIP_INDEX_URL=mirror.url, PIP_RETRIES=3)
        for text in ("x = 1", "x = 2"):
            mirror.files[WHEEL], mirror.faults["page"] = wheel_with(machine.root, text), [503] * 3
            assert machine.open().text("a.py") == text
        mirror.shutdown()


def test_offline_the_last_choice_beats_a_build_that_was_withdrawn(machine):
    for builds in ([V, f"{V}+m"], [V]):
        machine.set(PIP_INDEX_URL=machine.serve("a", *builds))
        assert machine.open().provenance.file == machine.open(offline=True).provenance.file == File(builds[-1]).filename


def test_a_release_that_its_index_has_dropped_serves_only_as_a_baseline(machine):
    machine.set(PIP_INDEX_URL=machine.serve("a", V))
    machine.open()
    machine.serve("a", "0.12.0")
    assert machine.releases().baseline(V).open().provenance.file == WHEEL and "based_on" in machine.warnings[0]
    with pytest.raises(PatchError, match="there is no vLLM release"):
        machine.open()


def test_a_pack_of_an_earlier_release_serves_offline_and_is_replaced_online(machine):
    machine.set(PIP_INDEX_URL=(url := machine.serve("a", V)))
    body = zlib.compress(b"old = 1")[2:-4]
    listing = json.dumps({"version": V, "files": {"__init__.py": [0, len(body)]}}).encode()
    path = machine.root / "cache/releases" / fingerprint(url)[:12] / f"{V}.pack"
    path.parent.mkdir(parents=True)
    path.write_bytes(struct.pack("<8sII", b"mlupack1", zlib.crc32(listing + body), len(listing)) + listing + body)
    assert machine.open(offline=True).text("__init__.py") == "old = 1"
    machine.serve("a", status=503)
    assert machine.open().text("__init__.py") == "old = 1"
    machine.serve("a", V)
    assert machine.open().text("__init__.py") == machine.open(offline=True).text("__init__.py") != "old = 1"


def test_a_lock_file_with_another_build_gets_a_warning(machine):
    machine.set(UV_DEFAULT_INDEX=machine.serve("a", f"{V}+m"))
    write_files(machine.root, {"pyproject.toml": "[project]\nname = 'p'\nversion = '1'\ndependencies = ['vllm']"})
    subprocess.run([find_uv_bin(), "lock", "--python", sys.executable], check=True, capture_output=True)
    republished = File(f"{V}+m", folder=f"vllm-{V}+m.data/purelib/")
    for file, spec, warns in [
        (f"{V}+m", V, False),
        (f"{V}+n", V, True),
        (republished, V, True),
        ("1.0.0", "1.0.0", False),
    ]:
        machine.serve("a", file)
        machine.open(spec)
        assert ["uv.lock" in warning for warning in machine.warnings] == [True] * warns
    assert machine.open(None) and f"give `--vllm {V}`" in machine.warnings[0]


def test_following_pip_in_a_project_of_uvs_gets_a_warning(machine):
    machine.set(PIP_INDEX_URL=machine.serve("a", V))
    write_files(machine.root, {"pyproject.toml": "[project]\nname = 'p'\nversion = '1'"})
    assert machine.place() == "a" and machine.warnings == []
    write_files(machine.root, {"uv.lock": "version = 1"})
    assert machine.place() == "a" and "may lead to different files" in machine.warnings[0]


def test_a_mistake_for_the_other_installer_stops_nothing(machine):
    machine.serve("default", V)
    machine.set(HTTP_TIMEOUT="5m")
    assert machine.open() and machine.warnings == []
    machine.set(PIP_INDEX_URL=machine.serve("a", V), UV_INDEX_STRATEGY="any")
    assert machine.place() == "a" and "no index-strategy" in machine.warnings[0]


@pytest.mark.parametrize("tags", ["py3-none-any\x1b[2J", "py3-none-`any`", "py3-none-any\n::error::x"])
def test_a_file_name_that_no_wheel_can_have_never_reaches_the_report(machine, tags):
    machine.serve("default", V, f"{V}+m-{tags}")
    assert [release.version for release in machine.releases().select("0.11")] == [V]


def test_a_folder_is_compared_even_if_the_index_beside_it_is_down(machine):
    machine.set(PIP_INDEX_URL=machine.serve("a", status=503), PIP_FIND_LINKS="built")
    for text in ("x = 1", "x = 22"):
        wheel_with(machine.root, text)
        assert machine.open().text("a.py") == text


@pytest.mark.parametrize(
    ("variables", "uv_file", "followed"),
    [
        ({"PIP_INDEX_URL": "a", "UV_DEFAULT_INDEX": "b"}, "", "a"),
        ({"PIP_INDEX_URL": "a"}, "index-url = '{b}'", "a"),
        ({"PIP_FIND_LINKS": "a"}, "index-url = '{b}'", "b"),
        ({"PIP_INDEX_URL": "a"}, "sources.vllm.index = 'v'\nindex = [{{name = 'v', url = '{b}'}}]", "b"),
    ],
)
def test_where_the_installers_differ_the_nearer_is_followed_with_a_warning(machine, variables, uv_file, followed):
    urls = {name: machine.serve(name, V) for name in "ab"}
    machine.set(**{name: urls[place] for name, place in variables.items()})
    write_files(machine.root, {"pyproject.toml": "[project]\n[tool.uv]\n" + uv_file.format(**urls)})
    assert machine.place() == followed
    assert ["MLU_PATCHER_INSTALLER" in warning for warning in machine.warnings] == [True]
    machine.set(MLU_PATCHER_INSTALLER="uv")
    assert machine.place() == "b" and machine.warnings == []


def test_one_mirror_for_both_is_no_cause_for_a_warning(machine):
    url = machine.serve("a", V)
    machine.set(PIP_INDEX_URL=url, UV_DEFAULT_INDEX=url + "/")
    assert machine.place() == "a" and machine.warnings == []


def test_the_other_installer_steps_in_but_never_with_the_default_index(machine):
    machine.serve("default", V)
    machine.set(PIP_INDEX_URL=machine.serve("a", status=401), UV_INDEX=machine.serve("b", V))
    assert machine.place() == "b" and "uv's settings are followed instead" in machine.warnings[-1]
    machine.serve("b", status=404)
    with pytest.raises(PatchError, match="HTTP 401"):
        machine.open()


@pytest.mark.parametrize(
    ("variables", "uv_file", "named"),
    [
        ({"PIP_CONSTRAINT": "vllm.txt"}, "", "pip's constraint"),
        ({"PIP_REQUIREMENT": "options.txt"}, "", "pip's requirement"),
        ({"PIP_CONSTRAINT": "others.txt"}, "", None),
        ({"PIP_PLATFORM": "win32"}, "", "pip's platform"),
        ({"PIP_CONFIG_FILE": "download.conf", "XDG_CONFIG_DIRS": "."}, "", "[download]"),
        ({"PIP_GROUP": "serving"}, "", "pip's group"),
        ({"VIRTUAL_ENV": "env"}, "", "pip.conf"),
        ({"UV_S3_ENDPOINT_URL": "x"}, "", None),
        ({"UV_S3_ENDPOINT_URL": "x"}, "find-links = ['env']", "UV_S3_ENDPOINT_URL"),
        ({}, "find-links = ['env']\npreview-features = ['native-auth']", "native-auth"),
        ({"UV_OVERRIDE": "vllm.txt"}, "", "UV_OVERRIDE"),
        ({"UV_RESOLUTION": "lowest"}, "", "uv's resolution"),
        ({"UV_PYTHON": "3.1"}, "", "uv's python"),
        ({"UV_PYTHON": f"3.{sys.version_info.minor}"}, "", None),
        ({}, "constraint-dependencies = ['vLLM<1']", "constraint-dependencies"),
        ({}, "constraint-dependencies = ['vllm-ascend<1']", None),
        ({}, "pip.python-platform = 'windows'", "python-platform"),
        ({}, "sources.vllm.path = '../vllm'", "tool.uv.sources"),
    ],
)
def test_a_setting_that_is_not_honoured_gets_a_warning(machine, variables, uv_file, named):
    files = {"vllm.txt": "vllm==1", "others.txt": "vllm_ascend\n# vllm", "options.txt": "--extra-index-url x"}
    files["env/pip.conf"] = files["download.conf"] = "[download]\nno-index = yes"
    write_files(machine.root, {**files, "pyproject.toml": f"[project]\n[tool.uv]\n{uv_file}"})
    machine.set(**variables)
    machine.serve("default", V)
    machine.open()
    assert [named in warning for warning in machine.warnings] == ([True] if named else [])


@pytest.mark.parametrize(
    ("variables", "uv_file", "words"),
    [
        ({"MLU_PATCHER_INSTALLER": "conda"}, "", "must be pip or uv"),
        ({"PIP_TIMEOUT": "nan"}, "", "timeout is not a number"),
        ({"UV_EXCLUDE_NEWER": "3 months"}, "", "no date, time or duration"),
        ({"UV_INDEX_STRATEGY": "any"}, "", "no index-strategy"),
        ({"UV_INDEX_STRATEGY": "pooled"}, "", "no index-strategy"),
        ({"PIP_INDEX_URL": "http://me:s3cret@[127.0.0.1/simple"}, "", "valid"),
        ({"PIP_INDEX_URL": "http://me:s3cret@127.0.0.1:port/simple"}, "", "valid"),
        ({"PIP_EXTRA_INDEX_URL": "http://me:s3cret too@127.0.0.1/simple"}, "", "as %20"),
        ({"UV_FIND_LINKS": "http://me:a,s3cret@127.0.0.1/wheels"}, "", "or %2C"),
        ({"PIP_INDEX_URL": "me:s3cret@127.0.0.1/simple"}, "", "offers no vLLM"),
        ({"PIP_INDEX_URL": "s3cret@127.0.0.1/simple"}, "", "offers no vLLM"),
        ({"PIP_INDEX_URL": "127.0.0.1/simple?key=s3cret"}, "", "offers no vLLM"),
        ({"PIP_EXTRA_INDEX_URL": "http://me@localhost:s3cret too@127.0.0.1/simple"}, "", "as %20"),
        ({"PIP_CONFIG_FILE": "indented.conf"}, "", "timeout runs over several lines"),
        ({"PIP_PROXY": "http://me:s3cret@127.0.0.1:port"}, "", "proxy's"),
        ({"PIP_INDEX_URL": "https://127.0.0.1:1", "PIP_CERT": "absent.pem"}, "", "absent.pem cannot be read"),
        ({}, "index = 's3cret'", "wrong kind of value for `index`"),
        ({}, "[[index]]\nname = 'a'", "no `url`"),
        ({}, "index-url = s3cret", "cannot be parsed"),
    ],
)
def test_a_bad_setting_is_named_without_its_secret(machine, variables, uv_file, words):
    machine.set(**variables)
    write_files(machine.root, {"uv.toml": uv_file})
    (machine.root / "indented.conf").write_text("[global]\ntimeout = 9\n  index-url = http://me:s3cret@127.0.0.1/")
    with pytest.raises(PatchError, match=words) as error:
        machine.open()
    assert "s3cret" not in str(error.value)


def test_an_index_with_a_query_gets_a_warning_for_pip_alone(machine):
    url = machine.serve("a", V) + "?key=s3cret"
    machine.set(UV_DEFAULT_INDEX=url)
    assert machine.place() == "a" and machine.warnings == []
    machine.set(PIP_INDEX_URL=url)
    assert machine.place() == "a" and "pip's misreading of an index URL with a query" in machine.warnings[0]


def test_a_file_for_another_machine_is_checked_with_a_warning(machine):
    machine.serve(
        "default", f"{V}-cp27-none-win32", f"{V}-cp27-none-linux_x86_64", File("0.9.0", requires_python=">=4")
    )
    assert "x86_64" in machine.open().provenance.file and "another platform" in machine.warnings[0]
    assert machine.open("0.9.0") and "needs Python >=4" in machine.warnings[0]


def test_a_laptop_chooses_for_a_linux_server(machine, monkeypatch):
    machine.serve("default", f"{V}.tar.gz", *(f"{V}-cp38-abi3-manylinux_2_35_{cpu}" for cpu in ("aarch64", "x86_64")))
    monkeypatch.setattr(fit, "_IS_LINUX", False)
    for name in ("_preferences", "_wheel_rank"):
        monkeypatch.setattr(fit, name, getattr(fit, name).__wrapped__)  # Without their caches.
    provenance = machine.open().provenance
    assert "x86_64" in provenance.file and machine.warnings == []


def test_neither_a_login_nor_trust_follows_a_redirect(machine):
    certificate = trustme.CA().issue_cert("127.0.0.1", "localhost")
    places = {}
    with Site(places, certificate) as front, Site(places, certificate) as secure, Site(places) as plain:
        machine.set(UV_DEFAULT_INDEX=front.url.replace("//", "//me:s3cret@") + "/a/simple", UV_INSECURE_HOST=front.url)
        places["a"] = Place([File(V)], moved_to=secure.url)
        with pytest.raises(PatchError, match="not trusted"):
            machine.open()
        places["a"].moved_to = plain.url
        machine.open()
    assert (set(front.logins_seen), secure.logins_seen, set(plain.logins_seen)) == ({"me:s3cret"}, [], {None})


def test_the_keyring_library_is_asked(machine):
    backend = """
        from keyring.backend import KeyringBackend
        from keyring.credentials import SimpleCredential
        class Fixed(KeyringBackend):
            priority, set_password = 1, None
            def get_password(self, service, username):
                return "s3cret" if username == "me" else None
            def get_credential(self, service, username):
                return SimpleCredential("me", "s3cret")
    """
    write_files(machine.root, {"lib/fixed.py": backend, "keyring.py": "raise SystemExit('the working directory')"})
    machine.set(PYTHONPATH=machine.root / "lib", PYTHON_KEYRING_BACKEND="fixed.Fixed")
    machine.set(PIP_INDEX_URL=machine.serve("a", V, login="me:s3cret"), PIP_NO_INPUT=0)
    assert machine.place() == "a"
    machine.set(PIP_INDEX_URL=machine.serve("b", V, login="me:s3cret").replace("//", "//me@"))
    assert machine.place() == "b"


def test_every_format_names_the_file_and_its_index(world):
    world.patch(entry("a:f", "f"), code="def f(): ...", vllm=f"=={V}+m")
    with IndexServer() as mirror:
        name = File(f"{V}+m").filename
        mirror.files[name] = write_wheel(world.root / name, f"{V}+m", {"a": "def f(): ..."}).read_bytes()
        world.env.update(PIP_NO_INDEX=None, PIP_INDEX_URL=mirror.url.replace("//", "//me:s3cret@") + "?key=s3cret")
        assert "applies" not in world.cli("list", "--vllm", V).stdout and mirror.requests == []
        for output in ("text", "markdown"):
            report = world.cli("check", "--vllm", V, "--format", output).stdout
            assert name in report and mirror.url in report and "1 ok" in report and "s3cret" not in report
        mirror.shutdown()
    result = json.loads(world.cli("check", "--vllm", V, "--offline", "--format", "json").stdout)["results"][0]
    assert result["source"] == {"file": name, "index": mirror.url, "hash": None, "installer": None}


def test_a_cached_release_from_a_folder_loads_no_http_library(world):
    world.publish(V, {})
    script = f"""
        import sys
        from mlu_patcher.source.releases import Releases
        Releases().one({V!r}).open()
        print(sorted({{"urllib3", "requests", "ssl", "pypi_simple"}} & sys.modules.keys()))
    """
    world.run(script)
    assert world.run(script).stdout == "[]\n"


def test_the_variables_of_a_git_hook_do_not_replace_repo(machine):
    for name in ("upstream", "mine"):
        write_files(machine.root / name, {"vllm/__init__.py": name})
        for step in (["init"], ["add", "."], ["commit", "-m", "one"]):
            git(machine.root / name, *step)
    mine = machine.root / "mine"
    machine.set(GIT_DIR=mine / ".git", GIT_WORK_TREE=mine, GIT_OBJECT_DIRECTORY=mine / ".git/objects")
    machine.set(GIT_COMMON_DIR=mine / ".git", GIT_INDEX_FILE=mine / ".git/index", GIT_PREFIX="vllm/")
    assert machine.open("git:HEAD", repo=machine.root / "upstream").text("__init__.py") == "upstream"


def test_a_servers_hook_can_read_the_commit_that_is_being_pushed(machine):
    write_files(machine.root / "fork", {"vllm/__init__.py": "pushed"})
    for step in (["init"], ["add", "."], ["commit", "-m", "one"], ["init", "--bare", "../server"]):
        git(machine.root / "fork", *step)
    hook = f"""
        #!{sys.executable}
        from pathlib import Path
        from mlu_patcher.source.releases import Releases
        tree = Releases(repo=Path(".")).one("git:" + input().split()[1]).open()
        Path("../seen").write_text(tree.text("__init__.py"))
    """
    write_files(machine.root, {"server/hooks/pre-receive": hook})
    (machine.root / "server/hooks/pre-receive").chmod(0o755)
    git(machine.root / "fork", "push", "../server", "HEAD:refs/heads/main")
    assert (machine.root / "seen").read_text() == "pushed"


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:pw@a.invalid/feed@Local/simple?key=pw#pw", "https://a.invalid/feed@Local/simple"),
        ("https://me:p/w@a.invalid/simple", "https://a.invalid/simple"),
        ("https://me:p@w?#@a.invalid/simple", "https://a.invalid/simple"),
        ("https://a.invalid/x,https://me:pw@b.invalid/y", "https://a.invalid/x,https://b.invalid/y"),
        ("/home/me@corp/wheels", "/home/me@corp/wheels"),
        (f"file:///{TOKEN}/wheels", f"file:///{TOKEN}/wheels"),
        (f"https://{TOKEN}.invalid/simple", f"https://{TOKEN}.invalid/simple"),
    ],
)
def test_an_address_without_its_secrets(url, shown):
    assert without_secrets(url) == shown


@pytest.mark.parametrize(
    ("name", "is_hidden"),
    [
        (TOKEN, True),
        ("qWeRtYuIoPaSdFgH", True),
        ("0a1b" * 10, True),
        ("tk-0a1b2c3d-0a1b-0a1b-0a1b-0a1b2c3d4e5f", True),
        ("x7Kq-9mZ_pL2v-Rt5wY", True),
        ("machinelearningwheels", False),
        ("mlu370-ubuntu2204-python311", False),
        ("Vendor-Python-Remote", False),
        (File(f"{V}+g{'0a1b' * 10}").filename, False),
    ],
)
def test_what_counts_as_a_token_in_a_path(name, is_hidden):
    shown = without_secrets(f"https://a.invalid/{name}/simple")
    assert (name not in shown) == is_hidden and without_secrets(shown) == shown


def test_a_token_in_a_path_is_neither_shown_nor_cached(machine):
    for token in (TOKEN, TOKEN[::-1]):
        machine.set(PIP_INDEX_URL=machine.serve(token, V))
        tree = machine.open()
        assert token in tree.text("__init__.py") and "/hidden-" in tree.provenance.index_label
    packs = list(machine.root.glob("cache/**/*.pack"))
    assert len(packs) == 2 and not any(f"/{token}".encode() in pack.read_bytes() for pack in packs)
    machine.serve(token, status=401)
    with pytest.raises(PatchError, match=r"/hidden-\w{8}/simple/vllm/ answered HTTP 401"):
        machine.open()


def test_the_default_index_is_remembered_though_its_folders_look_like_tokens(machine, monkeypatch):
    url = machine.serve(TOKEN, V)
    monkeypatch.setattr(index, "default_index_url", lambda: url)
    machine.open()
    machine.site.logins_seen.clear()
    assert machine.open() and machine.site.logins_seen == []


@pytest.mark.parametrize(
    ("exception", "is_direct"),
    [("*", True), (".b.invalid", True), ("A.B.invalid:443", True), ("b.invalid:80", False), ("xb.invalid", False)],
)
def test_exceptions_to_a_proxy(exception, is_direct):
    connection = Connection(proxies={"https": "proxy.invalid"}, unproxied_hosts=[exception])
    assert (hosts.proxy_for(urlsplit("https://a.b.invalid/"), connection) is None) == is_direct


@pytest.mark.parametrize(("text", "hours"), [("P2D", 48), ("PT24H", 24), ("P1DT2H", 26), ("1 week, 3h ago", 171)])
def test_a_cut_off_can_be_an_age(text, hours):
    age = datetime.now(timezone.utc) - cutoff(text, "", includes_the_day=True)
    assert round(age / timedelta(hours=1)) == hours


def test_a_mistyped_configuration_file_gets_a_warning(machine):
    machine.serve("default", V)
    machine.set(UV_CONFIG_FILE="nowhere.toml")
    machine.open()
    assert any("UV_CONFIG_FILE, which names no file" in warning for warning in machine.warnings)


def test_a_dependency_on_a_url_gets_a_warning(machine):
    machine.set(PIP_INDEX_URL=machine.serve("a", V))
    dependency = f"vllm[audio] @ {machine.site.url}/b/files/{WHEEL}"
    write_files(machine.root, {"pyproject.toml": f"[project]\nname = 'p'\ndependencies = ['{dependency}']"})
    machine.open()
    assert any("`vllm @ URL` is not honoured" in warning for warning in machine.warnings)


@pytest.mark.parametrize("is_the_repo", [False, True])
def test_a_url_in_place_of_a_path_is_not_quoted(machine, is_the_repo):
    url = machine.site.url.replace("//", "//me:s3cret@") + "/vllm?signature=s3cret"
    with pytest.raises(PatchError, match="a URL was given") as raised:
        machine.open("git:main", repo=Path(url)) if is_the_repo else machine.open(url)
    assert "s3cret" not in str(raised.value)


def test_a_checkout_of_another_user_is_named_as_such(machine):
    git(machine.root, "init")
    machine.set(GIT_TEST_ASSUME_DIFFERENT_OWNER=1, GIT_CONFIG_NOSYSTEM=1, GIT_CONFIG_GLOBAL=os.devnull)
    with pytest.raises(PatchError, match="another user owns"):
        machine.open("git:main", repo=machine.root)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, the system checks certificates itself")
@pytest.mark.parametrize("is_configured", [True, False])
def test_the_bundled_authorities_are_loaded_only_if_the_others_do_not_do(machine, is_configured):
    authority, loads = trustme.CA(), []
    authority.cert_pem.write_to_path(machine.root / "ca.pem")
    (authority if is_configured else trustme.CA()).cert_pem.write_to_path(machine.root / "configured.pem")
    machine.monkeypatch.setattr("certifi.where", lambda: loads.append(1) or "ca.pem")
    with Site({"a": Place([File(V)])}, authority.issue_cert("127.0.0.1")) as site:
        machine.set(PIP_INDEX_URL=f"{site.url}/a/simple", PIP_CERT="configured.pem")
        assert machine.open().provenance.file == WHEEL
    assert len(loads) == (not is_configured)
