"""Drafts reach the disk together or not at all, and never over someone else's edit."""

import os

import pytest

from mlu_patcher.errors import PatchError
from mlu_patcher.writing.changes import Changes


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def edit(path):
    path.write_bytes(b"# changed!\n")  # As long as the original, so that only the content tells.


def convert_newlines(path):
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))


def create_empty(path):
    path.touch()


def delete(path):
    path.unlink()


NAMES = ["new.py", "new.yaml", "old.py", "old.yaml", "empty.py"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "old.py").write_bytes(b"# original\n")
    (tmp_path / "old.yaml").write_bytes(b"# original\n")
    (tmp_path / "empty.py").touch()
    return tmp_path


def test_drafts_are_written_if_nothing_interfered(folder):
    changes = Changes()
    for name in NAMES:
        changes.put(folder / name, "# drafted\n")
    changes.write()
    assert contents(folder) == dict.fromkeys(NAMES, b"# drafted\n")


@pytest.mark.parametrize("names", [NAMES, NAMES[::-1]], ids=["forwards", "backwards"])
@pytest.mark.parametrize(
    ("name", "interfere"),
    [
        pytest.param("old.py", edit, id="module changed"),
        pytest.param("old.yaml", edit, id="manifest changed"),
        pytest.param("old.py", convert_newlines, id="only newlines changed"),
        pytest.param("new.py", edit, id="appeared"),
        pytest.param("new.yaml", create_empty, id="appeared empty"),
        pytest.param("old.py", delete, id="vanished"),
        pytest.param("empty.py", delete, id="empty file vanished"),
    ],
)
def test_nothing_is_written_if_one_file_is_not_as_it_was_read(folder, names, name, interfere):
    changes = Changes()
    changes.read(folder / name)
    interfere(folder / name)
    for drafted in names:
        changes.put(folder / drafted, "# drafted\n")
    before = contents(folder)

    with pytest.raises(PatchError, match=f"{name} changed in the meantime, so nothing was written"):
        changes.write()

    assert contents(folder) == before


def test_a_file_that_was_drafted_without_being_read_is_protected_too(folder):
    changes = Changes()
    changes.put(folder / "old.py", "# drafted\n")
    edit(folder / "old.py")
    before = contents(folder)

    with pytest.raises(PatchError, match="changed in the meantime"):
        changes.write()

    assert contents(folder) == before


def write_drafts(folder, *names, text="# drafted\n"):
    changes = Changes()
    for name in names:
        changes.put(folder / name, text)
    changes.write()


@pytest.mark.parametrize(
    ("prepare", "words"),
    [
        (lambda path: path.chmod(0o444), "old.py is read-only"),
        (lambda path: os.link(path, path.with_name("twin")), "old.py has other hard links"),
    ],
)
def test_a_file_that_cannot_be_replaced_faithfully_stops_the_whole_write(folder, prepare, words):
    prepare(folder / "old.py")
    before = contents(folder)
    with pytest.raises(PatchError, match=words):
        write_drafts(folder, *NAMES)
    assert contents(folder) == before


def test_a_link_is_written_through_and_the_mode_stays(folder):
    (folder / "link.py").symlink_to("old.py")
    (folder / "old.py").chmod(0o750)
    write_drafts(folder, "link.py", "old.py")
    assert (folder / "link.py").is_symlink() and (folder / "old.py").read_text() == "# drafted\n"
    assert (folder / "old.py").stat().st_mode & 0o777 == 0o750


def test_two_names_of_one_file_cannot_get_different_changes(folder):
    (folder / "link.py").symlink_to("old.py")
    changes = Changes()
    changes.put(folder / "old.py", "a = 1\n")
    changes.put(folder / "link.py", "a = 2\n")
    with pytest.raises(PatchError, match="are one file, with two different changes"):
        changes.write()
    assert (folder / "old.py").read_text() == "# original\n"


def test_a_link_to_nothing_is_neither_taken_nor_written_through(folder):
    (folder / "link.py").symlink_to("nothing.py")
    assert Changes().create(folder, "link", "").name == "link_2.py"
    with pytest.raises(PatchError, match=r"link\.py is a link to a file that does not exist"):
        write_drafts(folder, "link.py")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_the_owner_stays_or_the_file_is_refused(folder, monkeypatch):
    def refuse(*arguments):
        raise PermissionError

    os.chown(folder / "old.py", 1234, 5678)
    write_drafts(folder, "old.py")
    assert ((folder / "old.py").stat().st_uid, (folder / "old.py").stat().st_gid) == (1234, 5678)
    before = contents(folder)
    monkeypatch.setattr(os, "chown", refuse)
    with pytest.raises(PatchError, match=r"old\.py would lose its owner"):
        write_drafts(folder, *NAMES, text="# again\n")
    assert contents(folder) == before


@pytest.mark.parametrize(("name", "text"), [("old.py", "return 1\n"), ("new.py", "(\n"), ("old.yaml", "a: 1\na: 2\n")])
def test_a_file_never_stops_parsing(folder, name, text):
    before = contents(folder)
    with pytest.raises(PatchError, match=f"{name} would not parse"):
        write_drafts(folder, name, text=text)
    assert contents(folder) == before


def test_conflict_markers_may_be_written(folder):
    text = "<<<<<<< yours\na = 1\n=======\na = 2\n>>>>>>> upstream\n"
    write_drafts(folder, "old.py", text=text)
    assert (folder / "old.py").read_text() == text


def test_a_failed_attempt_leaves_no_trace(folder):
    changes = Changes()
    changes.put(folder / "old.py", "# first\n")
    with pytest.raises(KeyError), changes.attempt():
        changes.put(folder / "old.py", "# second\n")
        changes.remove(folder / "old.yaml")
        raise KeyError
    changes.remove(folder / "empty.py")
    changes.write()
    assert contents(folder) == {"old.py": b"# first\n", "old.yaml": b"# original\n"}
