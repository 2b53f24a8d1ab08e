"""A write that is killed or fails, and is run again, ends as one that was not."""

import errno
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mlu_patcher.errors import PatchError
from mlu_patcher.writing.journal import undo_interrupted
from tests.support.killing import job, set_up
from tests.support.world import ROOT


def state(folder):
    """Hidden files and empty folders count too."""
    return {
        path.relative_to(folder): (path.lstat().st_mode, path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


@pytest.fixture(scope="module")
def wrecks(tmp_path_factory):
    root = tmp_path_factory.mktemp("wrecks")
    subprocess.run([sys.executable, "-m", "tests.support.killing", root], cwd=ROOT, check=True)
    return root


@pytest.fixture
def all_written(wrecks, tmp_path):
    """Killed just before it deleted its journal, and moved to another place since."""
    last = max((wrecks / "once").iterdir(), key=lambda folder: int(folder.name))
    return shutil.copytree(last, tmp_path / "moved", symlinks=True)


@pytest.mark.parametrize("kills", ["once", "twice"])
def test_killed_at_any_point_and_run_again(wrecks, tmp_path, kills):
    folders = list(shutil.copytree(wrecks / kills, tmp_path / "copy", symlinks=True).iterdir())
    assert len(folders) > 15
    for folder in folders:
        job(folder)
        assert state(folder) == state(wrecks / "whole"), folder


def test_undoing_gives_back_every_byte_and_mode(all_written, tmp_path):
    assert len(undo_interrupted([all_written / "plug/a.py"])) == 5
    assert state(all_written) == state(set_up(tmp_path / "fresh"))


def test_a_journal_is_found_through_a_linked_folder(all_written, tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "set/shared").symlink_to(all_written / "plug")
    assert all_written / "plug/a.yaml" in undo_interrupted([tmp_path / "set"])


def test_an_edit_made_since_the_kill_is_never_undone(all_written):
    (all_written / "plug/a.py").write_text("mine = 1\n")
    before = state(all_written)
    with pytest.raises(PatchError, match=r"plug/a\.py has changed since"):
        job(all_written)
    assert state(all_written) == before


def test_a_command_on_other_files_leaves_the_journal_alone(all_written):
    before = state(all_written)
    assert undo_interrupted([all_written / "other"]) == []
    assert state(all_written) == before


def test_a_journal_has_no_say_over_other_places(all_written):
    (journal,) = all_written.glob(".mlu-patcher-undo-*")
    journal.write_text(journal.read_text().replace("plug/gone.py", "../outside.py"))
    with pytest.raises(PatchError, match=r"also wrote .*outside\.py"):
        job(all_written)
    assert not (all_written.parent / "outside.py").exists()


def test_a_write_that_is_still_going_on_is_not_undone(tmp_path, monkeypatch):
    real = Path.replace

    def replace(*arguments):
        with pytest.raises(PatchError, match="another command is writing"):
            undo_interrupted([tmp_path])
        real(*arguments)

    monkeypatch.setattr(Path, "replace", replace)
    job(set_up(tmp_path))
    assert (tmp_path / "plug/a.py").read_bytes() == b"a = 1\r\n# more\r\n"


def test_a_failure_halfway_is_undone_at_once(tmp_path, monkeypatch):
    real, before = Path.replace, state(set_up(tmp_path))

    def replace(source, target):
        if target.name == "real.py":
            raise OSError(errno.EBUSY, "Device or resource busy")
        real(source, target)

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(PatchError, match=r"link\.py cannot be written: Device or resource busy"):
        job(tmp_path)
    assert state(tmp_path) == before


KILLED_AT_THE_SECOND_FILE = """
import os, pathlib, runpy
real, written = pathlib.Path.replace, []
def replace(source, target):
    if "plug" in target.parts:
        if written:
            os._exit(137)
        written.append(target)
    real(source, target)
pathlib.Path.replace = replace
runpy.run_module("mlu_patcher", run_name="__main__")
"""


def test_a_killed_command_that_is_run_again_writes_and_says_the_same(world):
    plugin = {
        "plug/__init__.py": "from . import p, q\n",
        "plug/p.py": "import vllm.a\ndef f(x): return 100\nvllm.a.f = f\n",
        "plug/q.py": "import vllm.a\nold = vllm.a.f\ndef f(x): return old(x) + 1\nvllm.a.f = f\n",
    }
    command = ("import", "plug", "--out", "plug/set", "--vllm", "0.11.2", "--write")
    world.publish("0.11.2", {"a": "def f(x): return x\n"})
    world.write(plugin)
    output, expected = world.cli(*command).stdout, state(world.root / "plug")
    shutil.rmtree(world.root / "plug")
    world.write(plugin)

    assert world.python("-c", KILLED_AT_THE_SECOND_FILE, *command).returncode == 137
    again = world.cli(*command)

    assert "interrupted" in again.stderr
    assert (again.stdout, state(world.root / "plug")) == (output, expected)
