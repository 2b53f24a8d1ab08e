"""The commits that made each finding, in a toy history."""

import json
import shutil

import pytest

from tests.support.git import git
from tests.support.world import toy_files, write_files

COPIED = """
def scale(weights, factor):
    scaled_weights = [weight * factor for weight in weights if weight is not None]
    largest_weight = max(scaled_weights, default=0) + len(scaled_weights)
    return [weight / largest_weight for weight in scaled_weights], largest_weight
"""
START = {
    "a": "def gone(): ...\ndef stays(x): ...\ndef takes(x, y=0): ...\ndef typed(x: int): ...\n",
    "b": "class Base:\n    def __init__(self):\n        self.size = 1\n    def run(self, x): ...\n",
    "c": COPIED,
}
PLUGIN = f"""
from vllm.a import gone, takes, typed
from vllm.b import Base

class Mine(Base):
    def run(self, x):
        return takes(x, y=self.size)

typed(1)
{COPIED.replace("* factor", "* factor * 2")}
"""


class Repository:
    def __init__(self, world, modules):
        self.world, self.folder, self.modules = world, world.root / "repo", {}
        self.folder.mkdir()
        git(self.folder, "init", "-q", "-b", "main")
        self.start = self.commit("Start", **modules)

    def commit(self, subject, **changed):
        """A module is given its new text, a pair to replace, or None to delete it."""
        for name, change in changed.items():
            self.modules[name] = self.modules[name].replace(*change) if isinstance(change, tuple) else change
        shutil.rmtree(self.folder / "vllm", ignore_errors=True)
        files = toy_files("0.1.0", {name: text for name, text in self.modules.items() if text is not None})
        write_files(self.folder, {name: text for name, text in files.items() if "_version" not in name})
        git(self.folder, "add", "-A")
        git(self.folder, "commit", "-q", "--allow-empty", "-m", subject)
        return git(self.folder, "rev-parse", "HEAD").decode().strip()

    def check(self, *more, old=None, new="git:main", path="plug", repo="repo"):
        arguments = ("check", path, "--based-on", old or f"git:{self.start}", "--vllm", new, "--repo", repo, *more)
        return self.world.python("-m", "mlu_patcher", *arguments)

    def report(self, **how):
        done = self.check("--format", "json", **how)
        assert done.returncode in (0, 1), done.stderr
        return json.loads(done.stdout)

    def subjects(self, **how):
        findings = self.report(**how)["results"][0]["findings"]
        return {one["code"]: [cause["subject"] for cause in one["causes"]] for one in findings}


@pytest.fixture
def repo(world):
    world.write({"plug/__init__.py": PLUGIN})
    return Repository(world, START)


def test_each_finding_has_the_commits_that_make_it_against_their_parents(repo):
    commits = [
        repo.commit("Harmless parameter (#1)", a=("y=0", "y=0, z=0")),
        repo.commit("Remove (#2)", a=("def gone(): ...\n", "")),
        repo.commit("Comment (#3)", c=("    return", "    # Why.\n    return")),
        repo.commit("Drop y (#4)", a=("y=0, ", "")),
        repo.commit("Body (#5)", b=("def run(self, x): ...", "def run(self, x): pass")),
        repo.commit("Override (#6)", b=("self, x", "self, x, more")),
        repo.commit("Attribute (#7)", b=("self.size", "self.length")),
        repo.commit("Copy (#8)", c=("default=0", "default=1")),
        repo.commit("Copy again (#9)", c=("+ len", "- len")),
        repo.commit("Type (#10)", a=("x: int", "x: str")),
        repo.commit("Another harmless parameter (#11)", a=("x: str", "x: str, w=0")),
    ]
    findings = repo.report()["results"][0]["findings"]
    assert {one["code"]: [cause["pull_request"] for cause in one["causes"]] for one in findings} == {
        "import-missing": [2],
        "call-mismatch": [4],
        "override-mismatch": [6],
        "attribute-missing": [7],
        "copy-stale": [8, 9],
        "type-mismatch": [10],
    }
    for parent, commit in zip([repo.start, *commits], commits, strict=False):
        alone = repo.subjects(old=f"git:{parent}", new=f"git:{commit}")
        assert set(alone) == {one["code"] for one in findings if commit in [c["commit"] for c in one["causes"]]}


def test_a_change_is_followed_through_a_move(repo):
    repo.commit("Move", b=None, moved=START["b"])
    repo.commit("Override", moved=("self, x", "self, x, more"))
    assert repo.subjects() == {"import-missing": ["Move"], "override-mismatch": ["Override"]}


def test_a_call_is_followed_to_another_base(repo, world):
    repo.commit(
        "Add",
        d="class A:\n    def __init__(self, x): ...\nclass B:\n    def __init__(self, x, y): ...\nclass C(A): ...",
    )
    repo.start = repo.commit("Nothing")
    world.write({"plug/d.py": "from vllm.d import C\nC(1)"})
    repo.commit("Another base", d=("C(A)", "C(B)"))
    assert repo.subjects() == {"call-mismatch": ["Another base"]}


def test_a_commit_that_mends_is_no_cause(repo):
    repo.commit("Remove", a=("def gone", "def went"))
    repo.commit("Revert", a=("def went", "def gone"))
    repo.commit("Reapply", a=("def gone", "def went"))
    assert repo.subjects() == {"import-missing": ["Remove", "Reapply"]}


@pytest.mark.parametrize(
    ("subject", "number"),
    [("Plain", None), ('Revert "X (#3)" (#45)', 45), ("Fix #7 at last", None), ("Merge pull request #8 from a/b", 8)],
)
def test_the_pull_request_is_read_from_the_subject(repo, subject, number):
    commit = repo.commit(subject, a=("def gone", "def went"))
    (finding,) = repo.report()["results"][0]["findings"]
    assert finding["causes"] == [{"commit": commit, "subject": subject, "pull_request": number}]


def test_a_merge_counts_as_one_commit(repo):
    git(repo.folder, "checkout", "-qb", "side")
    repo.commit("On the side", a=("def gone", "def went"))
    git(repo.folder, "checkout", "-q", "main")
    git(repo.folder, "merge", "-q", "--no-ff", "-m", "Merge pull request #8 from a/side", "side")
    assert repo.subjects() == {"import-missing": ["Merge pull request #8 from a/side"]}


def test_releases_are_found_by_their_tags_also_on_branches(repo, world):
    git(repo.folder, "checkout", "-qb", "release")
    repo.commit("Only in the release")
    git(repo.folder, "tag", "v0.1.0")
    world.publish("0.1.0", repo.modules)
    git(repo.folder, "checkout", "-q", "main")
    repo.commit("Remove", a=("def gone", "def went"))
    world.publish("0.2.0", repo.modules)
    report = repo.report(old="0.1.0", new="0.2.0")
    assert report["results"][0]["findings"][0]["causes"] == []
    assert any("0.2.0 is no revision or tag" in remark for remark in report["remarks"])
    git(repo.folder, "tag", "-a", "-m", "Release", "v0.2.0")
    assert repo.subjects(old="0.1.0", new="0.2.0") == {"import-missing": ["Remove"]}


def test_a_shallow_clone_blames_no_commit_and_says_why(repo, world):
    git(repo.folder, "tag", "start")
    repo.commit("Remove", a=("def gone", "def went"))
    repo.commit("Innocent")
    git(world.root, "clone", "-q", "--depth=1", repo.folder.as_uri(), "shallow")
    git(world.root / "shallow", "fetch", "-q", "--depth=1", "origin", "tag", "start")
    report = repo.report(repo="shallow")
    assert report["results"][0]["findings"][0]["causes"] == []
    assert any("--unshallow" in remark for remark in report["remarks"])


def test_git_settings_do_not_matter(repo):
    repo.commit("Remove", a=None, renamed=START["a"])
    for setting in ("log.showSignature", "diff.relative", "diff.renames", "log.decorate", "log.follow", "color.ui"):
        git(repo.folder, "config", setting, "always" if setting == "color.ui" else "true")
    assert repo.subjects(repo="repo/vllm") == {"import-missing": ["Remove"]}


def test_the_findings_of_patches_have_causes(repo, world):
    world.patch(
        {"target": "vllm.a:gone", "replacement": ".mine:nothing"},
        {"target": "vllm.b:Base.run", "replacement": ".mine:run"},
        {"target": "vllm.c:scale", "edits": [{"find": "default=0", "replace": "default=5"}]},
        code="def nothing(): ...\ndef run(self, x): ...",
        discovered=False,
    )
    repo.commit("Remove", a=("def gone(): ...\n", ""))
    repo.commit("Elsewhere in it", c=("+ len", "- len"))
    repo.commit("Signature", b=("self, x", "self, x, more"))
    repo.commit("Default", c=("default=0", "default=1"))
    patches = repo.report(path="patches")["results"][0]["patches"]
    assert [{one["code"]: [c["subject"] for c in one["causes"]] for one in patch["findings"]} for patch in patches] == [
        {"target-missing": ["Remove"]},
        {"signature-mismatch": ["Signature"], "upstream-changed": ["Signature"]},
        {"edit-missing": ["Default"], "upstream-changed": ["Elsewhere in it", "Default"]},
    ]


def test_reports_are_grouped_by_commit(repo):
    repo.commit("Copy (#8)", c=("default=0", "default=1"))
    commit = repo.commit("Two <b>things</b> @all (#2)", a=("def gone", "def went"), b=("self, x", "self, x, more"))
    text = repo.check().stdout
    first, second = text.split("== ")[1:]
    assert first.startswith(f"Two <b>things</b> @all (#2) [{commit[:10]}]: 2 places")
    assert "import-missing" in first and "override-mismatch" in first and "copy-stale" in second
    headings = [line for line in repo.check("--format", "markdown").stdout.split("\n") if line.startswith("### ")]
    assert len(headings) == 2 and "<b>" not in headings[0] and "@all" not in headings[0]
    assert f"caused by {commit[:10]}" in repo.check("--format", "github").stdout
