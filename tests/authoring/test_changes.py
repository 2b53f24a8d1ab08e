"""Drafts reach the disk together or not at all, and never over someone else's edit."""

import pytest

from mlu_patcher.authoring.changes import Changes
from mlu_patcher.errors import PatchError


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
