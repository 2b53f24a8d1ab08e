"""`import` of diffs and forks."""

import ast
import json
import shutil
import subprocess

import pytest

from tests.support.git import git
from tests.support.world import toy_files, write_files

OLD = {
    "sizes": '''
        import math


        class Config:
            """Sizes."""

            def head_size(self, hidden):
                heads = 4
                padding = 0
                return hidden // heads + padding
    ''',
    "models.utils": "SCALE = 2\n",
    "unused": "GONE = 1\n",
}
NEW = {
    "sizes": OLD["sizes"]
    .replace("heads = 4", "heads = max(wide.HEADS, 1)  # Café 😀")
    .replace("import math", "from vllm.models import wide"),
    "models.utils": "# Only a comment.\nSCALE = 2\n",
    "models.wide": "from .utils import SCALE\n\nHEADS = 4 * SCALE\n",
}
WORKS = "from vllm.sizes import Config; assert Config().head_size(64) == 8 and set(states()) == {'applied'}"


@pytest.fixture
def trees(world):
    world.install(OLD)
    extras = {"csrc/kernel.cu": "int a;\n", "tests/sizes.py": "a = 1\n"}
    write_files(world.root / "old", toy_files("0.11.2", OLD) | extras)
    write_files(world.root / "new", toy_files("0.11.2", NEW) | {name: f"{text}b\n" for name, text in extras.items()})
    return world


def from_git(root, *command):
    repo = shutil.copytree(root / "old", root / "repo")
    git(repo, "init", "-q")
    for tree, message in (("old", "Old"), ("new", "Fix\n\n--- a/quoted\n+++ b/quoted\n@@ -1,9 +1,9 @@")):
        git(repo, "rm", "-rqf", "--ignore-unmatch", ".")
        shutil.copytree(root / tree, repo, dirs_exist_ok=True)
        git(repo, "add", "-A")
        git(repo, "commit", "-qm", message)
    return git(repo, *command)


def from_diff(root, *names):
    return subprocess.run(["diff", "-ruN", *names], cwd=root, capture_output=True).stdout


WRITERS = {
    "git diff": lambda root: from_git(root, "diff", "HEAD~"),
    "no prefix": lambda root: from_git(root, "diff", "--no-prefix", "-U0", "HEAD~"),
    "a long prefix": lambda root: from_git(root, "diff", "--src-prefix=x/vllm/", "--dst-prefix=y/vllm/", "HEAD~"),
    "format-patch": lambda root: from_git(root, "format-patch", "-1", "--stdout"),
    "saved on Windows": lambda root: from_git(root, "diff", "HEAD~").decode().replace("\n", "\r\n").encode("utf-16"),
    "diff -ruN": lambda root: from_diff(root, "old", str(root / "new")),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_diff_becomes_edits_and_modules(trees, writer):
    (trees.root / "fix.patch").write_bytes(WRITERS[writer](trees.root))
    result = json.loads(trees.cli("import", "fix.patch", "--out", "patches", "--format", "json").stdout)
    assert [one["target"] for one in result["converted"]] == [
        "vllm.models.wide",
        "vllm.sizes:Config.head_size",
        "vllm.sizes",
    ]
    assert sorted(one["file"].rpartition("/")[2] for one in result["left"]) == ["kernel.cu", "sizes.py", "unused.py"]
    (manifest,) = (trees.root / "patches").glob("*.yaml")
    assert "- find: heads = 4\n" in manifest.read_text() and "all_or_none: true\n" in manifest.read_text()
    trees.run(WORKS, MLU_PATCHER_PATH="patches")
    assert ast.dump(ast.parse(trees.cli("show", "vllm.sizes").stdout)) == ast.dump(
        ast.parse(trees.read("new/vllm/sizes.py"))
    )
    before = trees.snapshot("patches")
    trees.cli("import", "fix.patch", "--out", "patches")
    assert trees.snapshot("patches") == before


def test_a_fork(trees):
    trees.publish("0.11.2", OLD)
    for spec, words in (("0.11.2", "name upstream's folder"), ("old", "csrc/kernel.cu: it is no Python module\n")):
        output = trees.cli("import", "--fork", "new", "--out", "patches", "--vllm", spec).stdout
        assert words in output and "vllm/unused.py: it is deleted" in output and "2 edits and 1 module" in output
    trees.run(WORKS, MLU_PATCHER_PATH="patches")
    assert {patch["status"] for patch in trees.check("--vllm", "0.11.2")} == {"ok"}


def hunk(*lines, start=7):
    old, new = (sum(line[0] != other for line in lines) for other in "+-")
    return f"--- sizes.py.orig\n+++ sizes.py\n@@ -{start},{old} +{start},{new} @@\n" + "".join(
        f"{line}\n" for line in lines
    )


HEADS, PADDING = "        heads = 4", "        padding = 0"


def test_a_series_of_lone_files_from_another_release(trees):
    first = hunk(" # Not here.", f" {HEADS}", f"-{PADDING}", "+        padding = 1", start=90)
    trees.write({"1.diff": first, "2.diff": hunk("-        padding = 1", "+        padding = 2")})
    assert "only with less context" in trees.cli("import", "1.diff", "2.diff", "--out", "patches").stdout
    trees.run("from vllm.sizes import Config; assert Config().head_size(64) == 18", MLU_PATCHER_PATH="patches")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            hunk(f" {HEADS}", "-        padding = 9", "+        pass"),
            "hunk 1 (@@ -7,2 +7,2 @@) does not fit: there is no line `padding = 9`",
        ),
        (hunk("-        heads = 3", f"+{HEADS}"), "hunk 1 (@@ -7,1 +7,1 @@) is there already"),
        (hunk(" ", "+x = 1", start=90), "fits on lines 2 and 3"),
        (hunk(f"-{HEADS}", "+x")[:-3], "not a whole unified diff"),
        (hunk("-a", "+b").replace("sizes.py", "a/vllm/absent.py"), "has no such file"),
        ("Dear maintainer,\n", "holds no unified diff"),
    ],
)
def test_a_diff_that_does_not_fit_writes_nothing(trees, text, words):
    (trees.root / "fix.diff").write_text(text)
    assert words in trees.cli("import", "fix.diff", "--out", "patches", exits=2).stderr
    assert not (trees.root / "patches").exists()


def test_a_series_that_changes_a_file_and_makes_it_a_package(trees):
    repo = shutil.copytree(trees.root / "old", trees.root / "repo")
    git(repo, "init", "-q")
    steps = [
        {},
        {"vllm/unused.py": "GONE = 1\nfrom vllm.unused import é\n"},
        {"vllm/unused/é.py": "SIZE = 1\n"},
    ]
    for number, files in enumerate(steps):
        write_files(repo, files)
        if number == 2:
            git(repo, "mv", "vllm/unused.py", "vllm/unused/__init__.py")
        git(repo, "add", "-A")
        git(repo, "commit", "-qm", "Step")
    (trees.root / "series.patch").write_bytes(git(repo, "format-patch", "-2", "--stdout"))
    trees.cli("import", "series.patch", "--out", "patches")
    trees.run("import vllm.unused; assert vllm.unused.é.SIZE == vllm.unused.GONE", MLU_PATCHER_PATH="patches")


def test_a_file_that_no_longer_compiles_is_listed(trees):
    (trees.root / "fix.diff").write_text(hunk(f"-{HEADS}", "+        heads = = 4"))
    assert (
        "left: vllm/sizes.py: this Python cannot compile it"
        in trees.cli("import", "fix.diff", "--out", "patches").stdout
    )


def test_sizes_past_the_limits(world):
    world.install(OLD)
    (world.root / "long.diff").write_bytes(b"\n" * 3_000_001)
    assert "3 million lines" in world.cli("import", "long.diff", "--out", "out", exits=2).stderr
    world.write({"wide.diff": f"--- /dev/null\n+++ b/vllm/table.py\n@@ -0,0 +1 @@\n+T = [{'0,' * (1 << 19)}]\n"})
    assert "vllm/table.py: it is larger than 1 MiB" in world.cli("import", "wide.diff", "--out", "out").stdout


def test_a_diff_that_is_cut_off_inside_a_character(world):
    world.install(OLD)
    (world.root / "cut.diff").write_bytes("--- a/vllm/unused.py\n".encode("utf-16")[:-1])
    assert "is not a whole unified diff" in world.cli("import", "cut.diff", "--out", "out", exits=2).stderr
