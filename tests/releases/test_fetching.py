import io
import json
import subprocess
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.index_server import IndexServer
from tests.support.world import entry, toy_files, write_files, write_wheel

TOY = {"a": "def f(): ..."}
WHEEL = "vllm-0.11.2-py3-none-any.whl"


@pytest.fixture
def index(world):
    with IndexServer() as server:
        server.files[WHEEL] = write_wheel(world.root / WHEEL, "0.11.2", TOY, padding=2 << 20).read_bytes()
        world.env.update(PIP_INDEX_URL=server.url, PIP_NO_INDEX=None, PIP_FIND_LINKS=None, PIP_RETRIES="2")
        world.patch(entry("a:f", "f"), code="def f(): ...")
        yield server
        server.shutdown()


def check(world, *more, exits=0, **variables):
    result = world.cli("check", "--vllm", "0.11.2", *more, exits=exits, **variables)
    assert exits or "1 ok" in result.stdout
    return result


def labels(world, *specs):
    arguments = [argument for spec in specs for argument in ("--vllm", spec)]
    return [
        result["vllm"] for result in json.loads(world.cli("check", *arguments, "--format", "json").stdout)["results"]
    ]


def sdist(files):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"vllm-0.11.2/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return stream.getvalue()


@pytest.mark.parametrize("html", [False, True])
def test_ranges_fetch_little_and_a_repeat_nothing(world, index, html):
    index.html = html
    check(world)
    assert index.bytes_sent < len(index.files[WHEEL]) / 10
    index.requests.clear()
    check(world)
    check(world, "--offline", PIP_INDEX_URL=None)
    assert index.requests == []


def test_the_report_names_the_baselines_file_too(world, index):
    old = WHEEL.replace("0.11.2", "0.11.1")
    index.files[old] = write_wheel(world.root / old, "0.11.1", TOY).read_bytes()
    shown = check(world, "patches", "--based-on", "0.11.1").stdout
    assert [line.split("`")[1] for line in shown.splitlines() if line.startswith("Read `")] == [old, WHEEL]


def test_no_progress_bar_in_a_pipe(world, index):
    assert check(world).stderr == ""


def test_a_mirror_that_ignores_ranges(world, index):
    index.ignores_ranges = True
    assert "ignores range requests" in check(world).stderr


@pytest.mark.parametrize("fault", [429, 503, "cut"])
def test_a_range_that_fails_is_asked_for_again(world, index, fault):
    index.files[WHEEL] = write_wheel(world.root / WHEEL, "0.11.2", TOY, padding=17 << 20).read_bytes()
    index.states_hashes = True  # So that uv itself asks for no file.
    index.faults["file"] = [None, fault, fault]
    assert check(world, UV_DEFAULT_INDEX=index.url, MLU_PATCHER_INSTALLER="uv").stderr == ""
    assert index.faults["file"] == []


@pytest.mark.parametrize("where", ["page", "file"])
@pytest.mark.parametrize(("fault", "words"), [(401, "wants a login"), (403, "403"), (502, "502")])
def test_lasting_faults_are_named_and_leave_nothing_behind(world, index, where, fault, words):
    index.faults[where] = [fault] * 9
    assert words in check(world, exits=2, PIP_RETRIES="0").stderr
    index.faults[where] = []
    check(world)


@pytest.mark.parametrize("ignores_ranges", [False, True])
def test_a_truncated_archive(world, index, ignores_ranges):
    index.files[WHEEL], index.ignores_ranges = index.files[WHEEL][:-200], ignores_ranges
    uv = {"UV_DEFAULT_INDEX": index.url, "MLU_PATCHER_INSTALLER": "uv"}  # pip itself refuses the file.
    assert "damaged or truncated" in check(world, exits=2, **uv).stderr


def test_no_server(world, index):
    index.shutdown()
    index.server_close()
    assert "Connection refused" in check(world, exits=2, PIP_RETRIES="0").stderr


def test_yanked_and_pre_releases_only_when_named(world, index):
    for version in ("0.11.0", "0.12.0", "0.13.0rc1"):
        name = WHEEL.replace("0.11.2", version)
        index.files[name] = write_wheel(world.root / name, version, TOY).read_bytes()
    index.yanked.add(WHEEL.replace("0.11.2", "0.12.0"))
    assert labels(world, "latest") == ["0.11.2"]
    assert labels(world, ">=0.11") == labels(world, "0.11") == ["0.11.0", "0.11.2"]
    assert labels(world, "0.12.0", "v0.13.0rc1") == ["0.12.0", "0.13.0rc1"]
    world.patch(entry("a:f", "f"), code="def f(): ...", vllm="<0.11.2")
    assert labels(world) == ["0.11.0"]
    assert "from versions: 0.11.0, 0.11.2" in world.cli("check", "--vllm", "0.11.1", exits=2).stderr


def test_the_cache_survives_corruption_and_company_and_can_be_cleared(world, index):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: check(world), range(3)))
    for path in (path for path in (world.root / "cache").rglob("*") if path.is_file()):
        path.write_bytes(path.read_bytes()[:-3])
    assert "damaged in the cache" in check(world, "--offline", exits=2).stderr
    check(world)
    assert "vLLM 0.11.2" in world.cli("cache").stdout
    world.write({"cache/not-ours.txt": "kept"})
    world.cli("cache", "clear")
    assert [path.name for path in (world.root / "cache").iterdir()] == ["not-ours.txt"]
    assert "not in the cache" in check(world, "--offline", exits=2).stderr


def test_an_sdist_named_by_its_path_is_read_but_never_run_or_extracted(world, index):
    files = {**toy_files("0.11.2", TOY), "setup.py": "open('ran', 'w')", "vllm/../../../escaped.py": ""}
    (world.root / "vllm-0.11.2.tar.gz").write_bytes(sdist(files))
    assert "1 ok" in world.cli("check", "--vllm", "vllm-0.11.2.tar.gz").stdout
    assert not [*world.root.parent.rglob("escaped.py"), *world.root.rglob("ran")]


def test_an_oversized_file_is_refused(world, index):
    with zipfile.ZipFile(world.root / WHEEL, "a", zipfile.ZIP_DEFLATED) as wheel:
        wheel.writestr("vllm/huge.py", bytes(5 << 20))
    world.write({"folder/vllm/__init__.py": "", "folder/vllm/huge.py": "#" * (5 << 20)})
    for spec in (WHEEL, "folder"):
        assert "4 MiB" in world.cli("check", "--vllm", spec, exits=2).stderr


def test_local_specs(world, index):
    (world.root / "vllm-0.11.2.tar.gz").write_bytes(sdist(toy_files("0.11.2", TOY)))
    world.install(TOY, "0.11.2+cpu")
    assert (
        labels(world, WHEEL, "vllm-0.11.2.tar.gz", "installed", "site", "site/vllm")
        == ["0.11.2"] * 2 + ["0.11.2+cpu"] * 3
    )
    assert "is no file, folder or version" in world.cli("check", "--vllm", "lastest", exits=2).stderr


def test_git_revisions(world):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *identity, *arguments], cwd=world.root / "repo", check=True, capture_output=True)

    write_files(world.root / "repo", {"vllm/__init__.py": "", "vllm/a.py": "def f(): return 1"})
    for step in (["init"], ["add", "."], ["commit", "-m", "one"], ["tag", "v0.11.2"]):
        git(*step)
    write_files(world.root / "repo", {"vllm/a.py": "def f(): return 2"})
    git("commit", "-am", "two")
    world.patch(entry("a:f", "f"), code="def f(): ...", based_on="git:v0.11.2", vllm=">=0.11")
    assert world.check("--vllm", "git:HEAD~1", "--repo", "repo")[0]["status"] == "ok"
    result = world.cli("check", "--vllm", "git:HEAD", "--repo", "repo", exits=1)
    assert "0.11.3.dev1" in result.stdout and "+def f(): return 2" in result.stdout
    assert "no revision" in world.cli("check", "--vllm", "git:--all", "--repo", "repo", exits=2).stderr
    assert "--repo" in world.cli("check", "--vllm", "git:HEAD", exits=2).stderr
