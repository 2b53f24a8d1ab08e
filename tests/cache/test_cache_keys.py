"""A cached analysis must not outlive the code that made it, or the files that it is about."""

import os

import pytest

from mlu_patcher import cache_entries
from mlu_patcher.analysis import cache
from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.releases.trees import Folder
from tests.support.world import write_files

ANALYSER_FILES = ["syntax.py", "manifest/a.py", "analysis/names/a.py", "check/a.py", "check/deep/er/a.py"]


@pytest.fixture
def next_run(tmp_path, monkeypatch):
    """A function that ends one run and starts another, which shares only the cache's folder with it."""
    monkeypatch.setenv("MLU_PATCHER_CACHE_DIR", str(tmp_path / "cache"))
    start = cache_entries.code_stamp.cache_clear
    start()
    yield start
    start()


@pytest.fixture
def analyser(tmp_path, monkeypatch, next_run):
    """A stand-in for the mlu_patcher package."""
    package = write_files(tmp_path / "mlu_patcher", dict.fromkeys(ANALYSER_FILES, "x = 1"))
    monkeypatch.setattr(cache_entries, "_PACKAGE", str(package))
    return package


@pytest.fixture
def package(tmp_path):
    return write_files(tmp_path / "vllm", {"__init__.py": "", "sub/a.py": "x = 1"})


@pytest.mark.parametrize("file", ANALYSER_FILES)
def test_a_result_is_remembered_until_the_analyser_changes(analyser, next_run, file):
    assert cache.remember(("key",), lambda: "first") == "first"
    next_run()
    assert cache.remember(("key",), lambda: "second") == "first"
    (analyser / file).write_text("x = 2")
    next_run()
    assert cache.remember(("key",), lambda: "third") == "third"


def test_an_edit_of_the_same_size_changes_a_folders_keys(package):
    def keys():
        folder = Folder(package)
        return folder.identity, folder.content_key("sub/a.py"), folder.content_key("__init__.py")

    file = package / "sub/a.py"
    os.utime(file, (0, 0))  # So that the edit shows, however coarse the clock is.
    identity, edited, untouched = keys()
    assert keys() == (identity, edited, untouched)
    file.write_text("y = 1")
    new_identity, new_edited, new_untouched = keys()
    assert new_identity != identity
    assert new_edited != edited
    assert new_untouched == untouched


def test_adding_or_renaming_a_file_changes_a_folders_identity(package):
    identities = {Folder(package).identity}
    (package / "b.py").write_text("")
    identities.add(Folder(package).identity)
    (package / "b.py").rename(package / "c.py")
    identities.add(Folder(package).identity)
    assert len(identities) == 3


def test_linked_and_empty_folders_are_part_of_a_folder_and_a_loop_ends(package, tmp_path):
    (package / "linked").symlink_to(write_files(tmp_path / "outside", {"b.py": "x = 1"}))
    (package / "sub/loop").symlink_to(package)
    (package / "itself").symlink_to("itself")
    assert Folder(package).paths == ["__init__.py", "linked/b.py", "sub/a.py"]
    identities = {Folder(package).identity}
    (tmp_path / "outside/b.py").write_text("y = 22")
    identities.add(Folder(package).identity)
    (package / "empty").mkdir()
    assert len({*identities, Folder(package).identity}) == 3


def test_a_draft_has_its_own_content_key(package):
    drafted = Folder(package, {package / "sub/a.py": "y = 1"})
    assert drafted.content_key("sub/a.py") != Folder(package).content_key("sub/a.py")


def test_an_edited_module_is_outlined_again(package, next_run):
    def names():
        return list(Resolver({"vllm": Folder(package)}).scope("vllm.sub.a").names)

    assert names() == ["x"]
    next_run()
    (package / "sub/a.py").write_text("y = 1")
    assert names() == ["y"]
