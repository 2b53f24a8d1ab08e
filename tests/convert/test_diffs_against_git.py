"""Reading diffs, with real git as the model: each line is converted, listed or refused."""

import base64
import quopri
import random
import shutil
from contextlib import suppress
from subprocess import CalledProcessError

import pytest

from mlu_patcher.convert.diffs import read_diffs
from mlu_patcher.errors import PatchError
from mlu_patcher.releases.trees import Folder
from tests.support.git import git
from tests.support.world import write_files

NAMES = [f"vllm/{name}.py" for name in ("a", "b", "c", "d", "é", "sub/a", "sub/__init__", "sub/deep/e")]
OTHERS = ["tests/a.py", "tests/vllm/a.py", "vllm/data.json", "csrc/k.cu"]
MESSAGES = ["Fix", "Fix\n\n- a list\n+ and more\nrename from x", "Café\n\n    @@ -1 +1 @@\n    -a\n    +b"]


def python_in(root):
    """Each module's lines, whatever their endings."""
    package = root / "vllm"
    return {
        path.relative_to(package).as_posix(): path.read_text("utf-8").splitlines() for path in package.rglob("*.py")
    }


def imported(old, *diffs):
    """The package as the diffs leave it, and what is listed."""
    changes = read_diffs(diffs, Folder(old / "vllm"), "old")
    deleted = {one.file.removeprefix("vllm/") for one in changes.left if "it is deleted" in one.reason}
    kept = {name: lines for name, lines in python_in(old).items() if name not in deleted}
    return kept | {name: text.splitlines() for name, text in changes.texts.items()}, changes.left


class History:
    """A repository with random commits after the tag `old`, which is also in the folder `old`."""

    def __init__(self, root, seed):
        self.random, self.repo, self.old = random.Random(seed), root / "repo", root / "old"
        for name in ["vllm/__init__.py", *self.random.sample(NAMES, 4), *OTHERS[:2]]:
            self.write(name, self.lines(self.random.randint(8, 30)))
        shutil.copytree(self.repo, self.old)
        git(self.repo, "init", "-qb", "main")
        self.commit()
        git(self.repo, "tag", "old")

    def lines(self, count):
        """Some repeat, and some look like a diff's own."""
        usual = ["", "pass", "x = 'é='", "-- a/b", "++ b/c", "- ", "--", "@@ -1 +1 @@", "\tdiff --git a b"]
        return [
            self.random.choice(usual) if self.random.random() < 0.3 else f"v = {self.random.getrandbits(60)}"
            for _ in range(count)
        ]

    def write(self, name, lines):
        ending = self.random.choice(["\n"] * 9 + ["\r\n"])
        last = ending if lines and (not lines[-1] or self.random.random() < 0.8) else ""
        (self.repo / name).parent.mkdir(parents=True, exist_ok=True)
        (self.repo / name).write_bytes((ending.join(lines) + last).encode())

    def change(self):
        present = [name for name in NAMES if (self.repo / name).exists()] or ["vllm/__init__.py"]
        name, other = self.random.choice(present), self.random.choice(NAMES)
        path, kind = (
            self.repo / name,
            self.random.choice(["edit", "edit", "edit", "copy", "move", "swap", "add", "delete", "mode", "other"]),
        )
        lines = path.read_text("utf-8").splitlines()
        if kind in ("copy", "move", "swap") and other != name:
            if kind == "swap" and other in present:
                path.write_bytes((self.repo / other).read_bytes())
            self.write(other, lines + self.lines(self.random.randint(0, 1)))
        if kind in ("move", "delete") and other != name and len(present) > 1:
            path.unlink()
        elif kind in ("edit", "copy"):
            for _ in range(self.random.randint(1, 3)):
                start = self.random.randint(0, len(lines))
                lines[start : start + self.random.randint(0, 2)] = self.lines(self.random.randint(0, 3))
            self.write(name, lines)
        elif kind == "add":
            self.write(other, self.lines(self.random.choice([0, 12])))
        elif kind == "mode":
            path.chmod(0o755)
        elif kind == "other":
            self.write(self.random.choice(OTHERS), self.lines(5))

    def commit(self, changes=0):
        for _ in range(changes):
            self.change()
        self.write("vllm/__init__.py", self.lines(9)) if changes else None  # So that no commit is empty.
        git(self.repo, "add", "-A")
        git(self.repo, "commit", "-qm", self.random.choice(MESSAGES))


def encoded(mail, name, encode):
    head, _, body = mail.partition(b"\n\n")
    kept = [line for line in head.split(b"\n") if not line.startswith(b"Content-Transfer-Encoding")]
    return b"\n".join([*kept, b"Content-Transfer-Encoding: " + name, b"", encode(body)])


def mails(repo, options):
    return [git(repo, "format-patch", "-1", "--stdout", *options, f"HEAD~{back}") for back in (2, 1, 0)]


FORMS = {
    "one diff": lambda repo, options: [git(repo, "diff", *options, "old")],
    "a file each": lambda repo, options: [git(repo, "show", *options, f"HEAD~{back}") for back in (2, 1, 0)],
    "log": lambda repo, options: [git(repo, "log", "-p", "--stat", "--reverse", *options, "old..")],
    "mailbox": lambda repo, options: [git(repo, "format-patch", "--stdout", "--cover-letter", *options, "old")],
    "attachments": lambda repo, options: [git(repo, "format-patch", "--stdout", "--attach", *options, "old")],
    "no diffstat": lambda repo, options: mails(repo, ["--no-stat", *options]),
    "base64": lambda repo, options: [encoded(mail, b"base64", base64.encodebytes) for mail in mails(repo, options)],
    "quoted-printable": lambda repo, options: [
        b"".join(encoded(mail, b"quoted-printable", quopri.encodestring) for mail in mails(repo, options))
    ],
}
OPTIONS = [
    ["--no-renames"],
    ["-M"],
    ["-C"],
    ["-C", "--find-copies-harder"],
    ["-B", "--no-renames"],
    ["-U0"],
    ["-U1", "--no-prefix"],
]


def saved(root, texts):
    paths = [root / f"{number}.patch" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_bytes(text)
    return paths


@pytest.mark.parametrize("seed", range(25))
def test_a_history_in_any_form_gives_its_last_commit(tmp_path, seed):
    history = History(tmp_path, seed)
    for _ in range(3):
        history.commit(changes=3)
    others = set(git(history.repo, "diff", "--name-only", "--no-renames", "old", "--", *OTHERS).decode().split())
    for form, write in FORMS.items():
        options = history.random.choice(OPTIONS)
        result, left = imported(history.old, *saved(tmp_path, write(history.repo, options)))
        assert result == python_in(history.repo), (form, options)
        assert all(any(one.file.endswith(name) for one in left) for name in others), (form, options)
        assert not [one for one in left if one.file.endswith(".patch")], (form, options)


@pytest.mark.parametrize("seed", range(25))
def test_on_files_that_have_moved_on_no_hunk_goes_elsewhere_than_with_git_apply(tmp_path, seed):
    history = History(tmp_path, seed)
    history.commit(changes=4)
    (diff,) = saved(tmp_path, [git(history.repo, "diff", "-C", "-U2", "old")])
    for _ in range(8):
        path = history.random.choice(sorted((history.old / "vllm").rglob("*.py")))
        lines = path.read_bytes().split(b"\n")
        start, place = (history.random.randrange(len(lines)) for _ in range(2))
        path.write_bytes(b"\n".join([*lines[:place], *lines[start:-1][:8], *lines[place:]]))
        model = shutil.copytree(history.old, tmp_path / "model", dirs_exist_ok=True)
        with suppress(PatchError, CalledProcessError):  # git takes the nearer of two places, and we take less context.
            git(model, "apply", diff)
            assert imported(history.old, diff)[0] == python_in(model)
        shutil.rmtree(model)


@pytest.mark.parametrize("seed", range(15))
def test_a_damaged_diff_never_loses_a_change_unseen(tmp_path, seed):
    history = History(tmp_path, seed)
    history.commit(changes=4)
    lines = git(history.repo, "diff", "--no-renames", "old").split(b"\n")
    whole, listed = imported(history.old, *saved(tmp_path, [b"\n".join(lines)]))
    for lost in range(len(lines)):
        try:
            result, left = imported(history.old, *saved(tmp_path, [b"\n".join(lines[:lost] + lines[lost + 1 :])]))
        except PatchError:
            continue
        assert result == whole or left != listed, lines[lost]


@pytest.mark.parametrize("seed", range(5))
def test_a_merge_is_read_against_its_first_parent_and_its_combined_diff_is_refused(tmp_path, seed):
    history = History(tmp_path, seed)
    repo = history.repo
    git(repo, "checkout", "-qb", "side")
    history.commit(changes=2)
    git(repo, "checkout", "-q", "main")
    history.commit(changes=2)
    git(repo, "merge", "-q", "--no-commit", "-s", "ours", "side")
    history.commit(changes=2)
    log = ["log", "-p", "--reverse", "--first-parent", "old.."]
    assert imported(history.old, *saved(tmp_path, [git(repo, *log, "-m")]))[0] == python_in(repo)
    _, left = imported(history.old, *saved(tmp_path, [git(repo, *log, "--diff-merges=off")]))
    assert "this commit has no diff" in str(left)
    for combined in ("--cc", "-c"):
        with pytest.raises(PatchError, match="a merge's combined diff"):
            imported(history.old, *saved(tmp_path, [git(repo, *log, combined)]))


def change(name, before=1, after=7):
    return f"--- a/vllm/{name}\n+++ b/vllm/{name}\n@@ -1 +1 @@\n-x = {before}\n+x = {after}\n"


def moved(verb, old, new):
    return f"diff --git a/{old} b/{new}\nsimilarity index 100%\n{verb} from {old}\n{verb} to {new}\n"


def in_git(name, *values):
    return f"diff --git a/vllm/{name} b/vllm/{name}\n{change(name, *values)}"


MAIL = f"From {'0' * 40} Mon Sep 17 00:00:00 2001\nSubject: [PATCH] Seven\n\n"
ADDS = "+++ b/vllm/a.py\n@@ -0,0 +1 @@\n+x = 7\n"
DELETES = "--- a/vllm/a.py\n+++ /dev/null\n@@ -1 +0,0 @@\n-x = 1\n"


@pytest.fixture
def read(tmp_path):
    old = write_files(tmp_path / "old", {"vllm/a.py": "x = 1\n", "vllm/b.py": "x = 2\n"})
    return lambda text: imported(old, *saved(tmp_path, [text.encode()]))


@pytest.mark.parametrize(
    ("text", "values"),
    [
        (f"{MAIL}---\n{change('a.py')}{in_git('b.py', 2)}", {"a": 7, "b": 7}),
        (f"{MAIL}{change('a.py')}-- \n2.39.5\n", {"a": 7, "b": 2}),
        (f"{MAIL}{change('a.py')}--\n2.39.5\n", {"a": 7, "b": 2}),
        (f"{change('a.py')}Next:\n- b\n{change('b.py', 2)}", {"a": 7, "b": 7}),
        (f"{DELETES}--- /dev/null\n{ADDS}", {"a": 7, "b": 2}),
        (in_git("a.py") + moved("copy", "vllm/a.py", "vllm/c.py"), {"a": 7, "b": 2, "c": 1}),
        (in_git("a.py") + moved("rename", "vllm/a.py", "vllm/c.py"), {"b": 2, "c": 7}),
        (moved("rename", "vllm/a.py", "vllm/b.py") + moved("rename", "vllm/b.py", "vllm/a.py"), {"a": 2, "b": 1}),
    ],
)
def test_what_is_read(read, text, values):
    assert read(text)[0] == {f"{name}.py": [f"x = {value}"] for name, value in values.items()}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"--- /dev/null\n{ADDS}", "there already"),
        (f"--- a/vllm/a.py\n{ADDS}", "there already"),
        (f"--- a/vllm/a.py\t1970-01-01 00:00:00 +0000\n{ADDS}", "there already"),
        ("diff --git a/vllm/a.py b/vllm/a.py\nnew file mode 100644\nindex 0000000..e69de29\n", "there already"),
        (moved("copy", "vllm/b.py", "vllm/a.py"), "there already"),
        (moved("rename", "vllm/b.py", "vllm/a.py"), "there already"),
        (DELETES + change("a.py"), "no such file"),
        (change("a.py") + "+y = 8\n", "is in no hunk"),
        (change("a.py") + "--- a/vllm/b.py\n+++ b/vllm/b.py\n", "hunks of vllm/b.py are missing"),
        (change("a.py") + change("b.py", 2).replace("-1 +1", "..."), "another format"),
        ("diff a/vllm/b.py b/vllm/b.py\n1c1\n< x = 2\n---\n> x = 7\n" + change("a.py"), "another format"),
        ("*** a/vllm/b.py\n--- b/vllm/b.py\n***************\n*** 1 ****\n! x = 2\n" + change("a.py"), "another format"),
    ],
)
def test_what_is_refused(read, text, words):
    with pytest.raises(PatchError, match=words):
        read(text)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (moved("rename", "tools/c.py", "vllm/c.py"), "no module of vLLM's"),
        ("Files a/vllm/b.py and b/vllm/b.py differ\n", "lacks its text"),
        ("Only in b/vllm: c.py\n", "lacks its text"),
        ("Then set x in b.py to 7.\n", "no part of a unified diff"),
        (f"{MAIL}{change('b.py', 2)}---\n{in_git('a.py', 7, 7)}", "quotes a diff"),
        (f"{MAIL}See the attachment.\n", "has no diff"),
    ],
)
def test_what_is_listed(read, text, words):
    result, (left,) = read(change("a.py") + text)
    assert result == {"a.py": ["x = 7"], "b.py": ["x = 2"]} and words in left.reason
