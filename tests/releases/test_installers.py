"""What the conformance test cannot show: which installer is asked, ranges, what is remembered, and secrets."""

import ensurepip
import json
import os
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest
from packaging.version import Version
from uv import find_uv_bin

from mlu_patcher.errors import PatchError
from mlu_patcher.releases import fetcher, installers
from mlu_patcher.releases.specs import Releases
from tests.support.git import git
from tests.support.index_server import IndexServer
from tests.support.sites import File, Place, Site, mark
from tests.support.world import entry, write_files, write_wheel

V = "0.11.2"
WHEEL = File(V).filename
SECRET = "plainsecret"
INDEX_VARIABLES = {"pip": "PIP_INDEX_URL", "uv": "UV_DEFAULT_INDEX"}
BUNDLED_PIP = next(Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl"), None)


class Machine:
    """This process, with no settings but a test's own, and a server with indexes."""

    def __init__(self, root, site, monkeypatch):
        self.root, self.site, self.monkeypatch, self.warnings = root, site, monkeypatch, []
        self.installer = "pip"

    def serve(self, name, *files, **options):
        self.site.places[name] = Place([File(file) if isinstance(file, str) else file for file in files], **options)
        return f"{self.site.url}/{name}/simple"

    def use(self, url):
        self.set(**{INDEX_VARIABLES[self.installer]: url})

    def set(self, **variables):
        for name, value in variables.items():
            self.monkeypatch.setenv(name, str(value))

    def forget_answers(self):
        self.monkeypatch.setattr(fetcher, "ANSWER_SECONDS", 0)

    def releases(self, **options):
        self.warnings.clear()
        return Releases(warn=self.warnings.append, **options)

    def open(self, spec=V, **options):
        return self.releases(**options).one(spec).open()

    def place(self, spec=V):
        """The index whose wheel is read."""
        return self.open(spec).text("__init__.py").split("_")[1]

    def versions(self, spec):
        return [release.version for release in self.releases().select(spec)]

    def cached_bytes(self):
        return [bytes(path) + path.read_bytes() for path in (self.root / "cache").rglob("*") if path.is_file()]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    for name in list(os.environ):
        is_the_installers = name.startswith(("PIP_", "UV_", "XDG_", "SSL_", "CONDA_", "VIRTUAL_ENV"))
        if is_the_installers or name.lower().endswith(("_proxy", "_bundle", "netrc")):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    with Site({}) as site:
        machine = Machine(tmp_path, site, monkeypatch)
        machine.set(HOME=tmp_path, PIP_CONFIG_FILE=os.devnull, UV_NO_SYSTEM_CONFIG=1, PIP_RETRIES=0, UV_HTTP_RETRIES=0)
        machine.set(MLU_PATCHER_CACHE_DIR=tmp_path / "cache")
        machine.set(HTTPS_PROXY=site.url)  # An installer that is asked by mistake does not reach its default index.
        site.proxy_login = "nobody:has"
        yield machine


@pytest.fixture(scope="module")
def bundled_pip(tmp_path_factory):
    """On most Pythons it is too old for a dry run that downloads nothing."""
    if BUNDLED_PIP is None:
        pytest.skip("this Python comes with no pip")
    zipfile.main(["-e", str(BUNDLED_PIP), str(folder := tmp_path_factory.mktemp("bundled"))])
    return lambda: installers.Pip([sys.executable, folder / "pip"], BUNDLED_PIP.name.split("-")[1])


@pytest.fixture(params=["pip", "uv", "the pip that comes with Python"])
def each(request, machine):
    """The machine with one installer."""
    machine.installer = "uv" if request.param == "uv" else "pip"
    machine.set(MLU_PATCHER_INSTALLER=machine.installer)
    if request.param not in INDEX_VARIABLES:
        machine.monkeypatch.setattr(installers.Pip, "find", request.getfixturevalue("bundled_pip"))
    return machine


def wheel_with(root, text, padding=0):
    return write_wheel(root / "built" / WHEEL, V, {"a": text}, padding).read_bytes()


def test_only_the_python_files_of_an_open_wheel_are_downloaded(each):
    with IndexServer() as mirror:
        mirror.files[WHEEL] = wheel_with(each.root, "x = 1", padding=17 << 20)
        mirror.states_hashes = True
        each.use(mirror.url)
        assert each.open().text("a.py") == "x = 1" and each.warnings == []
        assert mirror.bytes_sent < len(mirror.files[WHEEL]) / 10
        mirror.shutdown()


def test_behind_a_login_the_installer_downloads_and_no_secret_is_kept(each):
    url = each.serve(SECRET, V, login=f"me:{SECRET}")
    each.site.places[SECRET].is_html = True
    each.use(url.replace("//", f"//me:{SECRET}@"))
    tree = each.open()
    assert tree.text("__init__.py").startswith(mark(SECRET, WHEEL))
    assert tree.provenance.index_label == each.site.url.removeprefix("http://")
    assert len(each.warnings) == 1 and f"HTTP 401 to a request without a login, so {each.installer}" in each.warnings[0]
    stored = each.cached_bytes()
    assert len(stored) == 2  # The release, and the answer.
    assert not any(SECRET.encode() in data for data in [*stored, each.warnings[0].encode()])
    each.forget_answers()
    assert each.open() and each.warnings == []  # The hash is the same, so nothing is downloaded.


@pytest.mark.parametrize(
    "address",
    [
        "<site>/<secret>/simple",
        "<site>/a <secret> b/simple",
        "<site>/locked/simple?key=<secret>",
        "http://me:<secret>@<host>/locked/simple",
        "http://me:<secret>/x@<host>/locked/simple",
        "http://me:<secret> <secret>@<host>/locked/simple",
        "http://me:<secret>@[<host>/simple",
        "me:<secret>@<host>/simple",
        "https://<host>/<secret>/simple",
    ],
)
def test_an_installers_error_shows_no_secret(each, address):
    each.serve(SECRET, status=503)
    each.serve("locked", V, login="me:another")
    host = each.site.url.removeprefix("http://")
    each.use(address.replace("<site>", each.site.url).replace("<host>", host).replace("<secret>", SECRET))
    with pytest.raises(PatchError, match=f"^{each.installer} f") as error:
        each.open()
    assert SECRET not in str(error.value)


def test_a_faulty_file_of_settings_is_named_and_not_quoted(each):
    write_files(each.root, {"uv.toml": f"index-url = {SECRET}", "pip.conf": f"[global]\n{SECRET}"})
    each.set(PIP_CONFIG_FILE="pip.conf")
    with pytest.raises(PatchError, match=r"uv\.toml|pip\.conf") as error:
        each.open()
    assert SECRET not in str(error.value)


@pytest.mark.parametrize(("status", "words"), [(401, "login|401"), (403, "403"), (503, "503"), (404, "no wheel")])
def test_an_index_that_refuses_is_the_stated_cause(each, status, words):
    each.use(each.serve("a", V, status=status))
    with pytest.raises(PatchError, match=words):
        each.open()


def test_an_sdist_is_never_run(each):
    files = {"setup.py": f"open({str(each.root / 'ran')!r}, 'w')", "vllm/__init__.py": ""}
    write_files(each.root / f"vllm-{V}", files)
    (each.root / "links").mkdir()
    sdist = each.root / f"links/vllm-{V}.tar.gz"
    subprocess.run(["tar", "czf", sdist, f"vllm-{V}"], check=True)
    write_files(each.root, {"named.txt": f"vllm @ {sdist.as_uri()}", "uv.toml": "no-binary-package = ['vllm']"})
    each.use(each.serve("a"))
    each.set(PIP_FIND_LINKS="links", PIP_NO_BINARY="vllm", PIP_NO_BUILD_ISOLATION=0, UV_NO_BUILD_ISOLATION=1)
    each.set(UV_FIND_LINKS="links", PIP_EDITABLE=f"./vllm-{V}")
    each.set(**dict.fromkeys(["PIP_CONSTRAINT", "PIP_REQUIREMENT", "UV_CONSTRAINT", "UV_OVERRIDE"], "named.txt"))
    with pytest.raises(PatchError, match="by its path"):
        each.open()
    assert each.open(str(sdist)).has_file("__init__.py") and not (each.root / "ran").exists()


def test_a_range_has_each_build_but_no_pre_release_unless_it_names_one(each):
    each.use(each.serve("a", "0.10.0", V, f"{V}+m", f"{V}.post1", "0.12.0rc1", "0.12.0", "0.13.0.tar.gz"))
    assert each.versions(f">=0.11,<={V}") == [V, f"{V}+m", f"{V}.post1"]
    assert each.versions(">=0.12.0rc1") == ["0.12.0rc1", "0.12.0"]
    plain, local, _ = each.releases().select("0.11")
    assert (plain.open().provenance.file, local.open().provenance.file) == (WHEEL, File(f"{V}+m").filename)


@pytest.mark.parametrize("each", INDEX_VARIABLES, indirect=True)
def test_a_yanked_release_is_read_only_by_its_number(each):
    each.use(each.serve("a", V, File("0.12.0", yanked=True)))
    assert each.versions(">=0.11") == each.versions("latest") == [V]
    for _ in ("asked", "remembered"):
        assert each.open("0.12.0") and each.warnings == [f"{File('0.12.0').filename} is yanked"]


def test_the_releases_between_the_selected_ones_are_known_for_any_platform(each):
    each.use(each.serve("a", V, "0.12.0-cp38-abi3-manylinux_2_40_aarch64", "0.13.0", "0.14.0"))
    for options in ({}, {"offline": True}):
        releases = each.releases(**options)
        assert releases.one(V).open() and releases.one("0.13.0").open()
        assert releases.published(may_ask=True) == list(map(Version, [V, "0.12.0", "0.13.0"]))


def test_an_index_that_fails_halfway_does_not_cut_a_range_short(machine):
    with IndexServer() as mirror:
        mirror.files = {File(version).filename: File(version).content("a") for version in (V, "0.12.0")}
        mirror.faults["page"] = [None, 503]
        machine.set(UV_DEFAULT_INDEX=mirror.url)
        with pytest.raises(PatchError, match="503"):
            machine.versions(">=0.11")
        mirror.shutdown()


def test_an_override_of_the_version_is_refused(machine):
    machine.set(UV_DEFAULT_INDEX=machine.serve("a", V, "0.12.0"))
    write_files(machine.root, {"uv.toml": "override-dependencies = ['vllm==0.12.0']"})
    for spec in (V, ">=0.11"):
        with pytest.raises(PatchError, match="uv's settings"):
            machine.versions(spec)


def test_uvs_output_file_is_left_alone(machine):
    machine.set(UV_DEFAULT_INDEX=machine.serve("a", V))
    write_files(machine.root, {"uv.toml": "[pip]\noutput-file = 'mine.txt'\nuniversal = true", "mine.txt": "# mine"})
    assert machine.place() == "a" and (machine.root / "mine.txt").read_text() == "# mine"


def test_a_wheel_for_another_machine_is_read_with_a_warning(each):
    python = "cp310" if sys.version_info[:2] != (3, 10) else "cp312"
    foreign = [f"{V}-cp38-abi3-manylinux_2_40_{cpu}" for cpu in ("aarch64", "x86_64")]
    each.use(each.serve("a", f"{V}-py3-none-win32", *foreign, f"0.9.0-{python}-{python}-linux_aarch64"))
    assert "x86_64" in each.open().provenance.file and "another platform or Python" in each.warnings[0]
    assert python in each.open("0.9.0").provenance.file and "another platform or Python" in each.warnings[0]


def test_a_laptop_chooses_for_a_linux_server(each):
    each.use(each.serve("a", *(f"{V}-cp38-abi3-manylinux_2_40_{cpu}" for cpu in ("aarch64", "x86_64")), login="me:pw"))
    write_files(each.root, {".netrc": "machine 127.0.0.1 login me password pw"})
    each.monkeypatch.setattr(installers, "_IS_LINUX", False)
    tree = each.open()
    assert "x86_64" in tree.provenance.file and "x86_64" in tree.text("__init__.py")
    assert not any("another platform" in warning for warning in each.warnings)


def test_an_answer_holds_for_ten_minutes(machine):
    machine.use(machine.serve("a", V))
    assert machine.open().provenance.file == WHEEL
    machine.serve("a", V, f"{V}+m")
    machine.site.logins_seen.clear()
    assert machine.open().provenance[::3] == (WHEEL, "pip") and machine.site.logins_seen == []
    later = time.time() + 601
    machine.monkeypatch.setattr(time, "time", lambda: later)
    assert machine.open().provenance.file != WHEEL


@pytest.mark.parametrize("setting", ["PIP_INDEX_URL", "UV_DEFAULT_INDEX", "pip.conf", "uv.toml"])
def test_an_answer_lapses_when_the_settings_change(machine, setting):
    machine.set(PIP_CONFIG_FILE="pip.conf")
    for name in "ab":
        url = machine.serve(name, V)
        texts = {"pip.conf": f"[install]\nindex-url = {url}", "uv.toml": f"index-url = '{url}'"}
        write_files(machine.root, {setting: texts[setting]}) if setting in texts else machine.set(**{setting: url})
        assert machine.place() == name and machine.versions("0.11") == [V]


@pytest.mark.parametrize("server", ["ranges", "no ranges"])
def test_a_republished_file_of_the_same_size_is_read_again(machine, server):
    machine.forget_answers()
    with IndexServer() as mirror:
        mirror.ignores_ranges = server == "no ranges"
        machine.use(mirror.url)
        for text in ("x = 1", "x = 2"):
            mirror.files[WHEEL] = wheel_with(machine.root, text)
            assert machine.open().text("a.py") == text
        mirror.shutdown()


def test_a_local_wheel_is_read_again_at_once_though_it_keeps_its_date(each):
    each.use(each.serve("a"))
    each.set(PIP_FIND_LINKS="built", UV_FIND_LINKS="built")
    for text in ("x = 1", "x = 2"):
        wheel_with(each.root, text)
        os.utime(each.root / "built" / WHEEL, (0, 0))
        assert each.open().text("a.py") == text
    assert each.open().provenance.index_label == str(each.root / "built")


def test_a_wheel_that_pip_calls_invalid_is_read_with_a_warning(machine):
    Path("built").mkdir()
    with zipfile.ZipFile(f"built/{WHEEL}", "w") as wheel:
        wheel.writestr("vllm/__init__.py", "x = 1")
        wheel.writestr(f"vllm-{V}.dist-info/METADATA", f"Name: vllm\nVersion: {V}\n")
    machine.set(PIP_NO_INDEX=1, PIP_FIND_LINKS="built")
    assert machine.open().text("__init__.py") == "x = 1" and "pip would not install" in machine.warnings[0]


def test_a_renamed_wheel_is_refused(each):
    write_wheel(each.root / "built" / File(f"{V}+m").filename, V, {})
    each.use(each.serve("a"))
    each.set(PIP_FIND_LINKS="built", UV_FIND_LINKS="built")
    with pytest.raises(PatchError, match=r"holds vLLM|inconsistent|0\.11\.2\+m"):
        each.open()


def test_a_wheels_data_folder_beats_its_root(machine):
    with zipfile.ZipFile(WHEEL, "w") as wheel:
        wheel.writestr(f"vllm-{V}.data/purelib/vllm/__init__.py", "data")
        wheel.writestr("vllm/__init__.py", "root")
    assert machine.open(WHEEL).text("__init__.py") == "data"


def test_an_index_that_is_down_leaves_the_cache_with_a_warning(each):
    each.forget_answers()
    each.use(each.serve("a", f"{V}+m"))
    each.open()
    each.serve("a", status=503)
    provenance = each.open().provenance
    assert (provenance.file, provenance.installer) == (File(f"{V}+m").filename, None)
    assert "may be out of date" in each.warnings[-1]
    each.use(each.serve("b", status=503))
    with pytest.raises(PatchError, match="503"):
        each.open()


def test_an_index_that_pip_leaves_out_gets_a_warning(machine):
    machine.set(PIP_INDEX_URL=machine.serve("a", V), PIP_EXTRA_INDEX_URL=machine.serve(SECRET, f"{V}+m", status=403))
    for _ in ("asked", "remembered"):
        assert machine.place() == "a"
        [warning] = machine.warnings
        assert "pip left out an index" in warning and "403" in warning and SECRET not in warning


def test_offline_the_last_choice_beats_a_build_that_was_withdrawn(machine):
    machine.forget_answers()
    for builds in ([V, f"{V}+m"], [V]):
        machine.use(machine.serve("a", *builds))
        assert machine.open().provenance.file == machine.open(offline=True).provenance.file == File(builds[-1]).filename


def test_a_release_that_its_index_has_dropped_serves_only_as_a_baseline(machine):
    machine.forget_answers()
    machine.set(UV_DEFAULT_INDEX=machine.serve("a", V))
    machine.open()
    machine.serve("a", "0.12.0")
    assert machine.releases().baseline(V).open().provenance.file == WHEEL and "based_on" in machine.warnings[0]
    with pytest.raises(PatchError, match="finds no wheel"):
        machine.open()


@pytest.mark.parametrize(
    ("pips", "uvs", "asked", "warns"),
    [
        ("variable", None, "a", False),
        (None, "user's file", "b", False),
        ("variable", "variable", "a", True),
        ("variable", "project", "a", True),
        ("file", "variable", "b", True),
        ("file", "project", "b", True),
        ("file", "user's file", "a", True),
    ],
)
def test_of_two_installers_the_one_with_the_nearer_index_is_asked(machine, pips, uvs, asked, warns):
    a, b = machine.serve("a", V), machine.serve("b", V)
    uv_file = {"project": "uv.toml", "user's file": ".config/uv/uv.toml"}.get(uvs, "unused")
    write_files(machine.root, {"pip.conf": f"[global]\nindex-url = {a}", uv_file: f"index-url = '{b}'"})
    machine.set(**{"variable": {"PIP_INDEX_URL": a}, "file": {"PIP_CONFIG_FILE": "pip.conf"}, None: {}}[pips])
    machine.set(**{"UV_DEFAULT_INDEX": b} if uvs == "variable" else {})
    for _ in ("asked", "remembered"):
        assert machine.place() == asked
        assert ["MLU_PATCHER_INSTALLER" in warning for warning in machine.warnings] == [True] * warns
    if uvs:
        machine.set(MLU_PATCHER_INSTALLER="uv")
        assert machine.place() == "b" and machine.warnings == []


def test_one_mirror_for_both_is_no_cause_for_a_warning(machine):
    url = machine.serve("a", V)
    machine.set(PIP_INDEX_URL=url, UV_DEFAULT_INDEX=url + "/")
    assert machine.place() == "a" and machine.warnings == []


def test_a_pin_is_refused_until_it_is_locked_and_then_holds_for_other_releases_too(machine):
    machine.set(PIP_INDEX_URL=(url := machine.serve("a", V, "0.12.0", "0.13.0")), UV_DEFAULT_INDEX=url)
    machine.set(UV_INDEX_VENDOR_USERNAME="me", UV_INDEX_VENDOR_PASSWORD="pw")
    project = f"""
        project = {{ name = 'p', version = '1', dependencies = ['vllm=={V}'] }}
        [tool.uv]
        sources.vllm.index = 'vendor'
        index = [{{ name = 'vendor', url = '{machine.serve("b", V, "0.12.0", login="me:pw")}', explicit = true }}]
    """
    write_files(machine.root, {"pyproject.toml": project})
    with pytest.raises(PatchError, match="pins vLLM to an index, and there is no lock: run `uv lock`"):
        machine.open()
    subprocess.run([find_uv_bin(), "lock", "--python", sys.executable], check=True, capture_output=True)
    lock = (machine.root / "uv.lock").read_bytes()
    assert machine.place("0.12.0") == "b" and machine.versions(">=0.11") == [V, "0.12.0"]
    assert (machine.root / "uv.lock").read_bytes() == lock and not (machine.root / ".venv").exists()


def test_a_mistake_in_uvs_settings_stops_only_those_who_have_not_set_up_pip(machine):
    machine.set(UV_INDEX_STRATEGY="any")
    with pytest.raises(PatchError, match="MLU_PATCHER_INSTALLER=pip"):
        machine.open()
    machine.set(PIP_INDEX_URL=machine.serve("a", V))
    assert machine.place() == "a" and "So pip is asked" in machine.warnings[0]


@pytest.mark.parametrize("on_path", ["pip", "uv", None])
def test_an_environment_with_no_installer_of_its_own(machine, on_path):
    """As pipx and `uv tool` make them. It finds our code and libraries, but for pip, through links."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "tool"], check=True)
    [site] = Path("tool").glob("lib/*/site-packages")
    for library in Path(pytest.__file__).parents[1].iterdir():
        if not library.name.startswith("pip"):
            (site / library.name).symlink_to(library)
    Path("bin").mkdir()
    if on_path:
        Path("bin", on_path).symlink_to(Path(sys.executable).with_name(on_path))
    machine.set(**dict.fromkeys(INDEX_VARIABLES.values(), machine.serve("a", V)), PATH=machine.root / "bin")
    write_files(machine.root, {"set/set.yaml": f"patches: [{{target: 'vllm:{mark('a', WHEEL)}', value: 2}}]"})
    command = ["tool/bin/python", "-m", "mlu_patcher", "check", "set", "--vllm", V]
    done = subprocess.run(command, capture_output=True, text=True)
    assert f"(as {on_path} chooses)" in done.stdout if on_path else "needs pip or uv" in done.stderr, done.stderr


def test_the_variable_must_name_an_installer(machine):
    machine.set(MLU_PATCHER_INSTALLER="conda")
    with pytest.raises(PatchError, match="must be pip or uv"):
        machine.open()


def test_a_pip_py_in_the_working_folder_is_not_run(machine):
    write_files(machine.root, {"pip.py": "raise SystemExit(1)"})
    machine.use(machine.serve("a", V))
    assert machine.place() == "a"


def test_a_file_name_that_no_wheel_can_have_never_reaches_the_report(machine):
    machine.use(machine.serve("a", f"{V}-py3-none-any.`x`"))
    with pytest.raises(PatchError) as error:
        machine.open()
    assert "`x`" not in str(error.value)


def test_every_format_names_the_file_and_only_the_host(world):
    world.patch(entry("a:f", "f"), code="def f(): ...", vllm=f"=={V}+m")
    with IndexServer() as mirror:
        name, host = File(f"{V}+m").filename, f"127.0.0.1:{mirror.server_port}"
        mirror.files[name] = write_wheel(world.root / name, f"{V}+m", {"a": "def f(): ..."}).read_bytes()
        world.env.update(PIP_NO_INDEX=None, PIP_INDEX_URL=f"http://me:{SECRET}@{host}/t/{SECRET}/simple")
        assert "applies" not in world.cli("list", "--vllm", V).stdout and mirror.requests == []
        for output in ("text", "markdown"):
            report = world.cli("check", "--vllm", V, "--format", output).stdout
            assert f"Read `{name}` from `{host}`" in report and "1 ok" in report and SECRET not in report
        mirror.shutdown()
    result = json.loads(world.cli("check", "--vllm", V, "--offline", "--format", "json").stdout)["results"][0]
    assert result["source"] == {"file": name, "index": host, "hash": None, "installer": None}


def test_a_repeat_starts_no_process_and_loads_no_http_library(world):
    world.publish(V, {})
    script = f"""
        import sys
        from mlu_patcher.releases.specs import Releases
        started = []
        sys.addaudithook(lambda event, _: event == "subprocess.Popen" and started.append(event))
        for spec in ({V!r}, "latest", "0.11"):
            Releases().select(spec)[0].open()
        print(len(started), sorted({{"http.client", "ssl"}} & sys.modules.keys()))
    """
    assert world.run(script).stdout != "0 []\n"
    assert world.run(script).stdout == "0 []\n"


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
        from mlu_patcher.releases.specs import Releases
        tree = Releases(repo=Path(".")).one("git:" + input().split()[1]).open()
        Path("../seen").write_text(tree.text("__init__.py"))
    """
    write_files(machine.root, {"server/hooks/pre-receive": hook})
    (machine.root / "server/hooks/pre-receive").chmod(0o755)
    git(machine.root / "fork", "push", "../server", "HEAD:refs/heads/main")
    assert (machine.root / "seen").read_text() == "pushed"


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
