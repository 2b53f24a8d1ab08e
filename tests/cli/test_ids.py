"""Completing ids, and suggestions for mistyped ones."""

import shlex
import shutil
import subprocess
import sys
import sysconfig

import pytest

from mlu_patcher.manifest.errors import did_you_mean_id
from tests.support.world import entry

HEAD_SIZE = "vllm.config.model:ModelConfig.get_head_size"


@pytest.fixture
def patched(world):
    world.patch(
        entry("config.model:ModelConfig.get_head_size", "f"),
        entry('envs:TABLE["KEY"]', "f"),
        entry("a:size", "f", id="padded size"),
    )
    return world


def completions(world, *words):
    """Through the script that a user's bash loads. The words are as bash splits them."""
    script = f"""
        PATH={shlex.quote(sysconfig.get_path("scripts"))}:$PATH
        eval "$(_MLU_PATCHER_COMPLETE=bash_source mlu-patcher)"
        COMP_WORDS=(mlu-patcher "$@") COMP_CWORD=$#
        _mlu_patcher_completion mlu-patcher
        printf '%s\\n' "${{COMPREPLY[@]}}"
    """
    command = ["bash", "-c", script, "bash", *words]
    ended = subprocess.run(command, env=world.env, cwd=world.root, capture_output=True, text=True, check=True)
    assert not ended.stderr
    return list(filter(None, ended.stdout.splitlines()))


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("bash"), reason="needs bash 4.4")
class TestBash:
    @pytest.mark.parametrize(
        ("words", "offered"),
        [
            (["sh"], ["show", "shrink"]),
            (["diff", "vllm.c"], [HEAD_SIZE]),
            (["diff", "vllm.config.model", ":", "Mo"], ["ModelConfig.get_head_size"]),
            (["diff", "patches/p"], [r"patches/padded\ size"]),
            (["show", "vllm.envs", ":"], [r"TABLE\[\"KEY\"\]"]),
            (["list", "--set", "="], ["core", "mlu", "patches"]),
        ],
    )
    def test_completes(self, patched, words, offered):
        assert completions(patched, *words) == offered

    def test_is_silent_about_an_invalid_manifest(self, world):
        world.write({"patches/set.yaml": "patches: 3"})
        assert completions(world, "diff", "v") == []


@pytest.mark.parametrize(
    "typed", ["get_head_size", "modelconfig.get_headsize", HEAD_SIZE.replace(":", "."), "head_size"]
)
def test_the_end_of_an_id_is_enough_for_a_suggestion(typed):
    names = [HEAD_SIZE, f"mine/{HEAD_SIZE}", "vllm.config.model:ModelConfig.get_vocab_size"]
    assert did_you_mean_id(typed, names) == f"did you mean `{HEAD_SIZE}`?"


def test_nothing_is_suggested_for_a_name_like_none():
    assert did_you_mean_id("zzz", [HEAD_SIZE]) == ""


def test_a_mistyped_id_gets_a_suggestion_wherever_it_is_written(patched):
    advice = "did you mean `padded size`?"
    assert advice in patched.cli("diff", "paded size", "--vllm", "installed", exits=2).stderr
    assert advice in patched.cli("list", MLU_PATCHER_DISABLE="paded-size").stderr
    assert "did you mean `check`?" in patched.cli("chekc", exits=2).stderr
    patched.patch(entry("a:size", "f", id="padded size"), entry("a:other", "f", needs="paded size"))
    assert advice in patched.cli("list", exits=2).stderr
