"""The words in changed lines."""

from mlu_patcher.analysis.changed_words import WordIndex
from mlu_patcher.releases.trees import Empty, Overlay


def test_whole_words_of_own_lines_are_found_however_many_are_asked_for(tmp_path, monkeypatch):
    monkeypatch.setenv("MLU_PATCHER_CACHE_DIR", str(tmp_path))
    lines = "".join(f"new_{number}('--flag-{number}')\n" for number in range(150))
    old = Overlay(Empty(), {"a.py": "kept\n", "same.py": "new_1"})
    index = WordIndex(Overlay(old, {"a.py": f"kept\n{lines}", "b.py": lines, "empty.py": ""}), old)
    for number in range(150):
        assert index.files_with(f"new_{number}") == index.files_with(f"--flag-{number}") == ["a.py", "b.py"]
        assert index.files_with(f"ew_{number}") == index.files_with("kept") == index.files_with("") == []
