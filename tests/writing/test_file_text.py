"""A file keeps its encoding, its line endings and its comments."""

import ast
import codecs
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlu_patcher.errors import PatchError
from mlu_patcher.pycode.editor import Editor
from mlu_patcher.releases.trees import Folder
from mlu_patcher.writing.changes import Changes
from mlu_patcher.writing.file_text import decode, encode


def edited(path, data, old, new):
    path.write_bytes(data)
    changes = Changes()
    text = changes.read(path)
    assert old in text and "\r" not in text and "\ufeff" not in text
    changes.put(path, text.replace(old, new))
    changes.write()
    return path.read_bytes()


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("name", "head", "encoding"),
    [
        ("a.py", "# 🚀", "utf-8"),
        ("a.py", "\ufeff# 🚀", "utf-8"),
        ("a.py", "# é coding: latin-1", "latin-1"),
        ("a.py", "#!/usr/bin/python\n# coding: gbk\n# 汉字", "gbk"),
        ("a.pyi", "# coding: shift_jis\n# 表", "shift_jis"),
        ("a.yaml", "\ufeff# 🚀", "utf-8"),
        ("a.yaml", "\ufeff# 🚀", "utf-16-le"),
        ("a.yaml", "\ufeff# 🚀", "utf-16-be"),
        ("a.yaml", "\ufeff# 🚀", "utf-32-be"),
    ],
)
def test_only_the_edit_changes(tmp_path, name, head, encoding, ending):
    def saved(body):
        return f"{head}\n{body}".replace("\n", ending).encode(encoding)

    assert edited(tmp_path / name, saved("a: 1\nb: 2"), "a: 1\n", "a: 3\nc: 4\n") == saved("a: 3\nc: 4\nb: 2")


def test_each_line_keeps_its_own_ending(tmp_path):
    assert edited(tmp_path / "a.py", b"a\r\nb\nc\rd\r\n", "b\n", "new\nb\n") == b"a\r\nnew\r\nb\nc\rd\r\n"


LINES = st.sampled_from(["", "a", "b"])


@given(st.lists(st.tuples(LINES, st.sampled_from(["\n", "\r", "\r\n"]))), st.lists(LINES))
def test_any_mix_of_endings_reads_back(old_lines, new_lines):
    path, data, text = Path("a.py"), "".join(map("".join, old_lines)).encode(), "\n".join(new_lines)
    original = decode(path, data)
    assert encode(path, original.text, original) == data
    assert encode(path, text, original).replace(b"\r\n", b"\n").replace(b"\r", b"\n") == text.encode()


def test_the_encoding_is_the_one_that_the_new_text_declares(tmp_path):
    text, changes = "# coding: latin-1\nX = 'é'\n", Changes()
    copy = changes.create(tmp_path, "copy", text)
    assert Folder(tmp_path, changes.drafts).text("copy.py") == text
    changes.write()
    assert copy.read_bytes() == text.encode("latin-1")
    assert edited(copy, copy.read_bytes(), "# coding: latin-1\n", "") == "X = 'é'\n".encode()


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"# coding: latin-1\nX = 'a'\n", r"a\.py cannot hold '\\U0001f680' in iso-8859-1"),
        (b"# coding: none-such\nX = 'a'\n", r"a\.py cannot be decoded"),
        (b"X = 'a'  # \xe9\n", r"a\.py cannot be decoded"),
        (codecs.BOM_UTF16_LE + "X = 'a'".encode("utf-16-le"), r"a\.py cannot be decoded"),
    ],
)
def test_what_an_encoding_cannot_do_is_refused(tmp_path, data, words):
    with pytest.raises(PatchError, match=words):
        edited(tmp_path / "a.py", data, "'a'", "'🚀'")
    assert (tmp_path / "a.py").read_bytes() == data


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a.f = (  # one\n    '🚀 # no'  # two\n)  # three\nb\n", "# one\n# two\n# three\nb\n"),
        ("if x:\n    a.f = [\n        # one\n    ]\n", "if x:\n    # one\n    pass\n"),
        ("s = '''\n'''; a.f = (1,  # one\n 2)\n", "# one\ns = '''\n'''; pass\n"),
    ],
)
def test_comments_inside_a_removed_statement_stay(text, expected):
    editor = Editor(text)
    assignments = [node for node in ast.walk(editor.tree) if isinstance(node, ast.Assign)]
    editor.remove(node for node in assignments if isinstance(node.targets[0], ast.Attribute))
    assert editor.result() == expected


def test_comments_inside_a_rewritten_import_stay():
    editor = Editor("from a import (\n    b,  # why\n    c,\n)\n")
    editor.replace(editor.tree.body[0], "from a import b")
    assert editor.result() == "# why\nfrom a import b\n"
