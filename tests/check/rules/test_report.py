"""The report on a whole plugin, in each format and for each way to name a release."""

import json

from tests.support.git import git
from tests.support.upgrade import NEW, OLD, RELEASES, places, result_of, set_up
from tests.support.world import entry, toy_files, write_files

HELPERS = "def pad(text):\n    return text + ' '\ndef cut(text):\n    return text[:1]\n"
BEFORE = {"utils": HELPERS, "m": "def run(batch, eager=False): ...\nclass Base:\n    def warm(self): ...\n"}
AFTER = {"text": HELPERS, "m": "def run(batch): ...\nclass Base: ...\n"}
PLUGIN = {
    "a.py": "from vllm.m import Base, run\nclass Mine(Base):\n    def warm(self): ...\nrun(1, eager=True)\n",
    **{f"user_{number}.py": "from vllm.utils import cut, pad\n" for number in range(20)},
}


def test_one_entry_for_each_cause_with_errors_first(world):
    set_up(world, BEFORE, AFTER, PLUGIN)
    text = world.cli("check", "plug", *RELEASES, exits=1).stdout
    headings = [line.partition(":")[0] for line in text.split("\n") if line.startswith(("error", "warning"))]
    assert headings == ["error[import-missing]", "error[call-mismatch]", "warning[override-orphaned]"]
    assert all(f"--> plug/user_{number}.py:1\n" in text for number in range(20))
    assert "`vllm.text` now has `cut`, `pad`" in text
    assert "= was: (batch, eager=...)\n  = now: (batch)\n" in text
    assert text.endswith(f"Checked 22 files against vLLM {NEW}: 2 errors, 1 warning, 0 notes.\n")

    markdown = world.cli("check", "plug", *RELEASES, "--format", "markdown", exits=1).stdout
    assert markdown.count("**error**") == 2
    assert "- `plug/user_7.py:1`" in markdown
    annotations = world.cli("check", "plug", *RELEASES, "--format", "github", exits=1).stdout
    assert "::error file=plug/a.py,line=4,col=1,title=call-mismatch" in annotations
    assert annotations.count("::error file=plug/user_") == 40


def test_a_range_says_which_releases_have_each_cause(world):
    set_up(world, BEFORE, AFTER, PLUGIN)
    world.publish("0.1.5", {**BEFORE, "m": AFTER["m"]})
    arguments = ("check", "plug", "--based-on", OLD, "--vllm", f">={OLD}")
    results = json.loads(world.cli(*arguments, "--format", "json", exits=1).stdout)["results"]
    assert [(result["vllm"], len(result["findings"])) for result in results] == [(OLD, 0), ("0.1.5", 2), (NEW, 42)]
    assert f"in vLLM: 0.1.5, {NEW}\n" in world.cli(*arguments, exits=1).stdout


def test_revisions_of_a_checkout_serve_as_both_releases(world):
    set_up(world, BEFORE, AFTER, PLUGIN)
    checkout = world.root / "checkout"
    git(write_files(checkout, toy_files(OLD, BEFORE)), "init")
    for version, modules in ((OLD, BEFORE), (NEW, AFTER)):
        (checkout / "vllm/utils.py").unlink()
        write_files(checkout, toy_files(version, modules))
        git(checkout, "add", "--all")
        git(checkout, "commit", "-m", version)
        git(checkout, "tag", f"v{version}")
    from_git = result_of(world, "plug", "--based-on", f"git:v{OLD}", "--vllm", "git:HEAD", "--repo", checkout)
    assert len(from_git["findings"]) == 42
    assert places(from_git["findings"]) == places(result_of(world)["findings"])


def test_one_file_can_be_checked_alone(world):
    set_up(world, BEFORE, AFTER, PLUGIN)
    assert {finding["file"] for finding in result_of(world, "plug/a.py", *RELEASES)["findings"]} == {"plug/a.py"}


def test_the_widest_guard_claims_no_release_that_was_not_checked(world):
    for version in ("0.1.0", "0.2.0", "0.3.0", "0.3.1", "0.3.2"):
        world.publish(version, {"m": "def a(): ..."})
    world.patch(entry("m:a", "a"), code="def a(): ...")
    releases = [word for version in ("0.1.0", "0.3.0", "0.3.2") for word in ("--vllm", version)]
    report = json.loads(world.cli("check", *releases, "--format", "json").stdout)
    assert report["widest_guards"][0]["guard"] == ">=0.1.0,<=0.3.2,!=0.2.*,!=0.3.1"


def test_what_cannot_be_checked_is_refused_by_name(world):
    set_up(world, BEFORE, AFTER, PLUGIN)
    (world.root / "empty").mkdir()
    assert "holds no Python" in world.cli("check", "empty", *RELEASES, exits=2).stderr
    assert "nowhere" in world.cli("check", "nowhere", *RELEASES, exits=2).stderr
    assert "0.0.7" in world.cli("check", "plug", "--based-on", "0.0.7", "--vllm", NEW, exits=2).stderr
