"""Annotations name their file from the repository's root, wherever the step runs."""

import re

import pytest

from tests.support.upgrade import RELEASES, set_up

MISSING = "patches:\n  - {target: 'vllm:GONE', value: 2}\n"


def annotations(world, folder, *arguments, exits=1, **variables):
    """From a step whose working directory is `folder`."""
    world.install({})
    world.root = world.root / folder
    return world.cli("check", *arguments, "--format", "github", exits=exits, **variables).stdout.splitlines()


@pytest.mark.parametrize(
    ("repositories", "workspace", "folder", "path", "named"),
    [
        (["work"], "work", "work/plugin", "patches", "plugin/patches/m.yaml"),
        (["work"], "work", "work/docs", "../plugin/patches", "plugin/patches/m.yaml"),
        (["work"], None, "work/plugin/patches", "m.yaml", "plugin/patches/m.yaml"),
        ([], "work", "work/plugin", "patches", "plugin/patches/m.yaml"),
        (["work/plugin"], "work", "work", "plugin/patches", "patches/m.yaml"),
        (["work", "work/plugin"], "work", "work/plugin", "patches", "plugin/patches/m.yaml"),
    ],
    ids=["below", "beside", "no workspace", "no git", "checked out into a folder", "submodule"],
)
def test_the_file_is_named_from_the_root(world, repositories, workspace, folder, path, named):
    world.write({"work/plugin/patches/m.yaml": MISSING, "work/docs/page.md": ""})
    world.write({f"{repository}/.git/HEAD": "" for repository in repositories})
    first, *_ = annotations(world, folder, path, GITHUB_WORKSPACE=workspace and str(world.root / workspace))
    assert first.startswith(f"::error file={named},line=2,")


def test_a_worktree_inside_the_checkout_is_a_root(world):
    world.write({"work/tree/patches/m.yaml": MISSING, "work/.git/worktrees/tree/commondir": "../.."})
    world.write({"work/tree/.git": "gitdir: ../.git/worktrees/tree\n"})
    first, *_ = annotations(world, "work/tree", GITHUB_WORKSPACE=str(world.root / "work"))
    assert first.startswith("::error file=patches/m.yaml,line=2,")


def test_a_file_outside_the_workspace_cannot_pass_for_one_inside(world):
    world.write({"work/.git/HEAD": "", "elsewhere/patches/m.yaml": MISSING})
    file = (world.root / "elsewhere/patches/m.yaml").resolve()
    first, *_ = annotations(world, "elsewhere", GITHUB_WORKSPACE=str(world.root / "work"))
    assert first.startswith(f"::error file={file},")


def test_each_mistake_in_a_manifest_is_an_annotation(world):
    manifests = {"a, b.yaml": "patches:\n  - {target: 'vllm:X', valu: 2}\n", "c.yaml": "patches:\n\t- x\n"}
    world.write({".git/HEAD": "", **{f"plugin/patches/{name}": text for name, text in manifests.items()}})
    *_, unknown, tab = annotations(world, "plugin", exits=2)
    assert unknown == (
        "::error file=plugin/patches/a%2C b.yaml,line=2,col=24,title=invalid manifest"
        "::unknown key `valu`%0Ahelp: did you mean `value`?"
    )
    assert tab.startswith("::error file=plugin/patches/c.yaml,line=2,")


def test_a_check_that_cannot_be_done_says_why(world):
    (only,) = annotations(world, ".", "nowhere", exits=2)
    assert only.startswith("::error::") and "does not exist" in only


def test_every_place_can_be_seen_though_github_keeps_ten_annotations(world):
    old = {"m": "\n".join(f"N{number} = 1" for number in range(12)), "gone": "X = 1"}
    plugin = {f"f{number}.py": f"from vllm.m import N{number}\nfrom vllm.gone import X" for number in range(12)}
    set_up(world, old, {"m": ""}, plugin)
    lines = world.cli("check", "plug", *RELEASES, "--format", "github", exits=1).stdout.splitlines()
    errors = [line for line in lines if line.startswith("::error")]
    assert len(errors) == 24 and sum("vllm.gone" in line for line in errors[:10]) == 1
    for line in errors[10:]:
        file, number, message = re.fullmatch(r"::error file=(.*?),line=(\d+),.*?::(.*)", line).groups()
        assert message.startswith(f"{file}:{number}: ")


def test_patches_whose_module_is_gone_are_one_entry_with_every_place(world):
    world.install({})
    world.patch(*({"target": f"vllm.gone:N{number}", "value": 1} for number in range(3)))
    text = world.cli("check", exits=1).stdout
    assert "1 error," in text and text.count("--> patches/set.yaml") == 3
    assert world.cli("check", "--format", "github", exits=1).stdout.count("::error") == 3
