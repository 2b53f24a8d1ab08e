"""`import` of the real differences between vLLM's releases."""

import ast
import difflib
import json
import random
import shutil

import pytest

from mlu_patcher.analysis.loading import load_project
from mlu_patcher.analysis.names.resolver import module_name
from mlu_patcher.analysis.release import Baselines, Release
from mlu_patcher.check.show import show
from mlu_patcher.manifest.names import Target
from mlu_patcher.releases.specs import Releases
from tests.support.git import git

pytestmark = [pytest.mark.index, pytest.mark.filterwarnings("ignore:invalid escape sequence")]


def write_diff(path, old, new, files):
    with path.open("w", encoding="utf-8") as diff:
        for file in files:
            before, after = (
                [f"{line}\n" for line in tree.text(file).removesuffix("\n").split("\n")] for tree in (old, new)
            )
            diff.writelines(difflib.unified_diff(before, after, f"a/vllm/{file}", f"b/vllm/{file}"))


def changed_files(old, new):
    return [
        file
        for file in sorted(old.paths)
        if file.endswith(".py") and new.has_file(file) and old.read(file) != new.read(file)
    ]


def tree_of(text):
    return ast.dump(ast.parse(text))


@pytest.mark.parametrize(("version", "following", "count"), [("0.11.1", "0.11.2", 7), ("0.14.0", "0.14.1", 6)])
def test_a_patch_release_imports_whole_and_is_obsolete_once_it_is_out(online, version, following, count):
    old, new = (Releases().one(one).open() for one in (version, following))
    files = changed_files(old, new)
    write_diff(online.root / "release.diff", old, new, files)
    output = online.cli("import", "release.diff", "--out", "patches", "--vllm", version).stdout
    assert len(files) == count and "; 0 left." in output
    for file in files:
        assert tree_of(online.cli("show", module_name(file), "--vllm", version).stdout) == tree_of(new.text(file))
    online.cli("check", "--vllm", version)
    summary = online.cli("rebase", "--to", following).stdout.splitlines()[-1]
    assert f": {len(online.check('--vllm', version))} obsolete." in summary


def test_a_release_that_is_imported_and_exported_gives_the_next_one(online):
    old, new = (Releases().one(version).open() for version in ("0.14.0", "0.14.1"))
    repo = online.root / "checkout"
    git(online.root, "init", "-q", repo)
    differing = {file for file in {*old.paths, *new.paths} if file.endswith(".py")}
    differing -= {file for file in differing if old.has_file(file) and new.has_file(file)} - {*changed_files(old, new)}
    for tree in (old, new):
        shutil.rmtree(repo / "vllm", ignore_errors=True)
        for file in filter(tree.has_file, differing):
            (repo / "vllm" / file).parent.mkdir(parents=True, exist_ok=True)
            (repo / "vllm" / file).write_bytes(tree.read(file))
        git(repo, "add", "-A")
        git(repo, "commit", "-qm", "Release")
    (online.root / "in.diff").write_bytes(git(repo, "diff", "-C", "HEAD~"))
    git(repo, "checkout", "-q", "HEAD~")
    assert "; 0 left." in online.cli("import", "in.diff", "--out", "patches", "--vllm", "0.14.0").stdout
    (online.root / "out.diff").write_text(online.cli("export", "patches", "--vllm", "0.14.0").stdout, "utf-8")
    git(repo, "apply", "../out.diff")
    for file in filter(new.has_file, differing):
        assert tree_of((repo / "vllm" / file).read_bytes()) == tree_of(new.text(file)), file


def test_a_sample_of_300_modules_of_a_whole_release(online):
    releases = Releases()
    old, new = (releases.one(version).open() for version in ("0.34.0", "0.35.0"))
    files = random.Random(0).sample(changed_files(old, new), 300)
    left = set()
    for start in range(0, len(files), 30):  # In parts, each of which has its own time limit.
        write_diff(online.root / "part.diff", old, new, files[start : start + 30])
        output = online.cli(
            "import", "part.diff", "--out", f"set{start}", "--vllm", "0.34.0", "--format", "json"
        ).stdout
        left.update(one["file"].removeprefix("vllm/") for one in json.loads(output)["left"])
        project, release = load_project([online.root / f"set{start}"]), Release(releases.one("0.34.0"))
        for file in set(files[start : start + 30]) - left:
            shown = show(Target(module_name(file), ()), project, release, Baselines(releases))
            assert tree_of(shown.patched) == tree_of(new.text(file)), file
    print(f"{300 - len(left)} of 300 give the newer tree; left: {sorted(left)}")
    assert len(left) <= 6
