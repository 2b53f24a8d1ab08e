"""Running ty: apart from the user's settings, inside the cache, and never clean when it fails."""

import json
import shutil
import sys
import zipfile

import pytest

from mlu_patcher.cache_folder import SCRATCH_PREFIX
from mlu_patcher.check.ty.messages import RULES, TyRule, misread_rules
from mlu_patcher.check.ty.program import find_ty
from mlu_patcher.check.ty.server import TySandbox
from tests.support.upgrade import NEW, RELEASES, check_as_marked, marked, places, result_of, set_up
from tests.support.world import toy_files, write_files

BEFORE, AFTER = "class Box:\n    width = 1\n", "class Box: ...\nclass Other:\n    width = 1\n"
PLUGIN = "from vllm.m import Box\ndef use(thing: Box):\n    return thing.width  # -> error attribute-missing\n"


def stand_in_for_ty(world, script):
    program = world.root / "fake-ty"
    program.write_text(f"#!{sys.executable}\n{script}")
    program.chmod(0o755)
    world.write({"site/ty.py": f"def find_ty_bin(): return {str(program)!r}"})


def only_finding(world):
    (finding,) = result_of(world)["findings"]
    return finding["severity"], finding["code"], finding["message"]


def test_the_users_settings_change_nothing_and_none_of_their_code_runs(world):
    silence = '[rules]\nall = "ignore"\n[src]\nexclude = ["**"]\n'
    world.write({"ty.toml": silence, "plug/ty.toml": silence, "config/ty/ty.toml": silence, ".gitignore": "*"})
    world.write(
        {"cache/ty.toml": silence, "cache/.gitignore": "*", "site/vllm/__init__.py": "", "site/vllm/m.py": BEFORE}
    )
    set_up(world, BEFORE, AFTER, {"a.py": PLUGIN, "dist/__init__.py": PLUGIN, "__init__.py": "open('ran', 'w')"})
    variables = {"TY_CONFIG_FILE": str(world.root / "ty.toml"), "XDG_CONFIG_HOME": str(world.root / "config")}
    assert places(result_of(world, VIRTUAL_ENV="nowhere", **variables)["findings"]) == marked(world)
    assert not (world.root / "ran").exists()


def test_without_ty_the_rest_is_checked_and_the_gap_is_named(world):
    set_up(world, BEFORE + "gone = 1", AFTER, PLUGIN + "from vllm.m import gone\n")
    world.write({"site/ty.py": "raise ImportError"})
    findings = result_of(world)["findings"]
    assert [(one["severity"], one["code"]) for one in findings] == [
        ("warning", "unresolved"),
        ("error", "import-missing"),
    ]
    assert "ty is not installed" in findings[0]["message"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a script that can be started")
def test_a_crash_is_an_error_that_is_not_remembered(world):
    set_up(world, BEFORE, AFTER, PLUGIN)
    stand_in_for_ty(world, "import sys; open(sys.argv[0] + '.runs', 'a').write('x'); sys.exit('out of luck')")
    for _ in range(2):
        severity, code, message = only_finding(world)
        assert (severity, code) == ("error", "unresolved")
        assert "ty crashed: out of luck" in message
    assert world.read("fake-ty.runs") == "xx"


@pytest.mark.skipif(sys.platform == "win32", reason="needs a script that can be started")
def test_a_time_out_is_an_error(world):
    set_up(world, BEFORE, AFTER, PLUGIN)
    stand_in_for_ty(world, "import time; time.sleep(600)")
    impatient = "import mlu_patcher.check.ty.server as server; server.SECONDS_FOR_A_FILE = 0.2\n"
    done = world.python("-c", impatient + "from mlu_patcher.cli.main import main; main()", "check", "plug", *RELEASES)
    assert done.returncode == 1
    assert "error[unresolved]: ty gave no answer within 0.2 seconds" in done.stdout


def ty_that_says(world, old, new):
    """The real ty with one piece of its answers reworded. Each start is noted."""
    script = f"""
import subprocess, sys
open(sys.argv[0] + ".runs", "a").write("x")
ty = subprocess.Popen([{str(find_ty().program)!r}, *sys.argv[1:]], stdout=subprocess.PIPE)
while header := ty.stdout.readline():
    ty.stdout.readline()
    body = ty.stdout.read(int(header.split()[1])).replace({old.encode()!r}, {new.encode()!r})
    sys.stdout.buffer.write(b"Content-Length: %d\\r\\n\\r\\n%s" % (len(body), body))
    sys.stdout.buffer.flush()
"""
    stand_in_for_ty(world, script)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a script that can be started")
@pytest.mark.parametrize(
    ("old", "new", "misread"),
    [
        ('"missing-argument"', '"argument-missing"', "missing-argument"),
        ("Argument `c`", "Keyword 'c'", "unknown-argument"),
        ("Unresolved attribute", "Cannot set attribute", "missing-attribute"),
        ("<super:", "<parent:", "missing-attribute"),
        ("not defined on `None` in", "absent from `None` in", "missing-union-attribute"),
        ('"uri":"file://', '"uri":"file:///elsewhere', "go-to-definition"),
    ],
)
def test_a_ty_that_answers_otherwise_fails_a_strict_check(world, old, new, misread):
    set_up(world, BEFORE, BEFORE, PLUGIN)
    ty_that_says(world, old, new)
    severity, code, message = only_finding(world)
    assert (severity, code) == ("warning", "unresolved")
    assert f"does not report `{misread}` as expected" in message
    assert world.python("-m", "mlu_patcher", "check", "plug", *RELEASES, "--strict").returncode == 1


@pytest.mark.skipif(sys.platform == "win32", reason="needs a script that can be started")
def test_each_build_of_ty_is_proved_once(world):
    set_up(world, BEFORE, BEFORE, PLUGIN)
    ty_that_says(world, "not-callable", "not-callable")
    assert result_of(world)["findings"] == []
    world.write({"plug/a.py": PLUGIN + "changed = 1\n"})
    assert result_of(world)["findings"] == []
    assert world.read("fake-ty.runs") == "xxx", "one proof and two checks"
    ty_that_says(world, "not-callable", "non-callable")
    assert "`not-callable`" in only_finding(world)[2]


def test_a_rule_without_an_example_is_not_proved(tmp_path, monkeypatch):
    monkeypatch.setenv("MLU_PATCHER_CACHE_DIR", str(tmp_path))
    monkeypatch.setitem(RULES, "invalid-await", TyRule("type", []))
    assert misread_rules(find_ty()) == ["invalid-await"]


def test_files_that_cannot_be_read_are_errors_and_the_others_are_checked(world):
    files = {
        "a.py": PLUGIN,
        "broken.py": "import vllm\ndef (:  # -> error unresolved\n",
        "deep.py": "import vllm  # -> error unresolved\nif a: pass\n" + "elif a: pass\n" * 3000,
        "long.py": "import vllm  # -> error unresolved\nx = 1" + " + 1" * 50_000,
    }
    world.write({"plug/__init__.py": ""})
    (world.root / "plug/latin.py").write_bytes(b"x = '\xe9'  # -> error unresolved\n")
    check_as_marked(world, BEFORE, AFTER, files)


def test_a_module_of_vllms_that_does_not_parse_is_not_clean(world):
    set_up(world, BEFORE, "class Box(:\n", PLUGIN)
    findings = result_of(world)["findings"]
    assert ("plug/a.py", 1, "error", "unresolved") in places(findings)


def test_a_long_line_of_bases_gives_no_traceback(world):
    classes = "class C0:\n    def f(self): ...\n" + "".join(f"class C{n + 1}(C{n}): ...\n" for n in range(600))
    set_up(world, classes, classes + "x = 1", "from vllm.m import C600\nclass Mine(C600):\n    def f(self): ...\n")
    done = world.python("-m", "mlu_patcher", "check", "plug", *RELEASES)
    assert "Traceback" not in done.stderr
    assert done.returncode == 0 or "nested too deeply" in done.stdout + done.stderr


def test_no_name_in_an_archive_leads_out_of_the_cache(world):
    set_up(world, BEFORE, AFTER, PLUGIN)
    with zipfile.ZipFile(world.root / f"wheels/vllm-{NEW}-py3-none-any.whl", "a") as wheel:
        for name in ("vllm/../../../../../escaped.py", f"vllm/{world.root}/escaped.py", "vllm/..\\..\\escaped.py"):
            wheel.writestr(name, "x = 1")
    assert places(result_of(world)["findings"]) == marked(world)
    assert not list(world.root.rglob("*escaped*"))
    assert not list((world.root / "cache").rglob("*.py"))


def test_a_change_in_one_file_is_seen_from_the_files_that_import_it(world):
    user = "from .maker import make\nmake().width\n"
    maker = "from vllm.m import Box\nclass Own:\n    width = 1\ndef make() -> {}: ...\n"
    set_up(world, BEFORE, AFTER, {"user.py": user, "maker.py": maker.format("Own")})
    assert result_of(world)["findings"] == []
    world.write({"plug/maker.py": maker.format("Box")})
    assert places(result_of(world)["findings"]) == {("plug/user.py", 2, "error", "attribute-missing")}
    world.write({"plug/maker.py": maker.format("Own")})
    assert result_of(world)["findings"] == []


@pytest.mark.parametrize(
    ("user", "in_vllm"),
    [
        ("import importlib, vllm\nimportlib.import_module('plug.maker').make().width\n", ""),
        ("from vllm.bridge import make\nmake().width\n", "from plug.maker import make\n"),
    ],
    ids=["by name", "through vLLM"],
)
def test_so_it_is_from_those_that_reach_it_without_an_import_statement(world, user, in_vllm):
    maker = "from vllm.m import Box\nclass Own:\n    width = 1\ndef make() -> {}: ...\n"
    old, new = ({"m": text, "bridge": in_vllm} for text in (BEFORE, AFTER))
    set_up(world, old, new, {"user.py": user, "maker.py": maker.format("Own")})
    assert ("plug/user.py", 2, "error", "attribute-missing") not in places(result_of(world)["findings"])
    world.write({"plug/maker.py": maker.format("Box")})
    assert ("plug/user.py", 2, "error", "attribute-missing") in places(result_of(world)["findings"])


def test_releases_that_follow_each_other_against_one_baseline_each_give_their_own_findings(world):
    """The baseline's complaints are remembered, and the folder that ty sees is filled again."""
    plugin = "from vllm.m import make\ndef use():\n    make().never\n    return make().width\n"
    module = "from vllm.sub.box import Box\ndef make() -> Box: ...\n"
    boxes = {"0.1.0": BEFORE, "0.2.0": BEFORE + "X = 1", "0.3.0": AFTER, "0.4.0": BEFORE + "X = 2", "0.5.0": AFTER}
    for version, box in boxes.items():
        write_files(world.root / version, toy_files(version, {"m": module, "sub.box": box}))
    world.write({"plug/__init__.py": plugin})
    specs = [f"--vllm=./{version}" for version in list(boxes)[1:]]
    report = json.loads(world.cli("check", "plug", "--based-on", "./0.1.0", *specs, "--format", "json", exits=1).stdout)
    found = [[one["name"] for one in result["findings"]] for result in report["results"]]
    assert found == [[], ["vllm.sub.box:Box.width"]] * 2
    assert not list(world.root.rglob(f"{SCRATCH_PREFIX}*"))


def test_a_folder_that_was_cleared_away_is_filled_anew(tmp_path, monkeypatch):
    monkeypatch.setenv("MLU_PATCHER_CACHE_DIR", str(tmp_path))
    sandbox = TySandbox([])
    shutil.rmtree(sandbox.fill({"a.py": b"a"}).parent)
    assert (sandbox.fill({"a.py": b"a"}) / "a.py").read_bytes() == b"a"
    sandbox.close()
