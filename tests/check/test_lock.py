# ruff: noqa: E501 - a record of the lock file is one line
"""The lock file: `check --accept`, and what later checks make of it."""

import ast
import json
import shutil

import pytest

from mlu_patcher.analysis.code import digest_of_code
from mlu_patcher.releases.toml import parse_toml
from tests.support.world import toy_files, write_files

LOCK = "plug/mlu-patcher.lock"
FUNCTION = """
def scale(weights, factor):
    scaled_weights = [weight * factor for weight in weights if weight is not None]
    largest_weight = max(scaled_weights, default=0) + len(scaled_weights)
    shares = [weight / largest_weight for weight in scaled_weights]
    return shares, largest_weight
"""
OTHERS = "def takes(x, y=0): ...\ndef gone(): ...\n"
FIRST = FUNCTION + OTHERS
SECOND = FUNCTION.replace("default=0", "default=1") + "def takes(x): ...\n"
OWN = f"NAMES = {[f'own_{number}' for number in range(120)]}\n"  # So that the whole file is no copy.
PLUGIN = OWN + "from vllm.m import takes\ndef use():\n    return takes(1, y=2)\n" + FUNCTION.replace("=0", "=7")


@pytest.fixture
def plug(world):
    for version, text in {"0.1.0": FIRST, "0.2.0": SECOND}.items():
        world.publish(version, {"m": text})
    world.write({"plug/__init__.py": "", "plug/a.py": PLUGIN})
    return world


def accept(world, old="0.1.0", new="0.2.0", path="plug"):
    return world.cli("check", path, *(["--based-on", old] if old else []), "--vllm", new, "--accept").stdout


def failing(world, new="0.2.0", path="plug"):
    done = world.python("-m", "mlu_patcher", "check", path, "--vllm", new, "--strict", "--format", "json")
    assert done.stdout, done.stderr
    result = json.loads(done.stdout)["results"][0]
    every = [*result["findings"], *(one for patch in result["patches"] for one in patch["findings"])]
    codes = sorted(one["code"] for one in every if one["severity"] != "note")
    assert done.returncode == bool(codes)
    return codes


def lock(world):
    return parse_toml((world.root / LOCK).read_bytes())


def test_a_plain_check_writes_nothing_and_accept_makes_it_clean(plug):
    plug.cli("check", "plug", "--based-on", "0.1.0", "--vllm", "0.2.0", exits=1)
    assert not (plug.root / LOCK).exists()
    assert "0 errors, 0 warnings, 0 notes; 2 accepted" in accept(plug)
    assert failing(plug) == []
    assert lock(plug)["based_on"] == "0.1.0"
    assert lock(plug)["copies"] == [
        {"file": "a.py", "within": "scale", "original": "vllm.m:scale", "level_with": "0.1.0"}
    ]
    before = plug.read(LOCK)
    assert "as it was" in accept(plug, old=None) and plug.read(LOCK) == before


def test_it_holds_when_the_plugin_is_reformatted_or_moved(plug):
    accept(plug)
    plug.write({"plug/a.py": "# A heading.\n\n\n" + ast.unparse(ast.parse(PLUGIN)).replace("(1, ", "(\n1,\n")})
    shutil.move(plug.root / "plug", plug.root / "elsewhere")
    assert failing(plug, path="elsewhere") == []
    assert failing(plug, path="elsewhere/a.py") == []


@pytest.mark.parametrize(
    ("third", "codes"),
    [
        ("# Only a comment.\n\n" + SECOND.replace("(scaled_weights)", "(\n scaled_weights\n)") + "X = 1\n", []),
        (SECOND.replace("+ len", "- len"), ["copy-stale"]),
        (SECOND.replace("takes(x)", "takes(x, z)"), ["call-mismatch"]),
    ],
)
def test_it_lapses_when_that_code_of_vllms_changes_again(plug, third, codes):
    accept(plug)
    plug.publish("0.3.0", {"m": third})
    assert failing(plug, "0.3.0") == codes
    assert (
        "was accepted" in plug.cli("check", "plug", "--vllm", "0.3.0", "--strict", exits=bool(codes)).stdout
    ) == bool(codes)


def test_a_new_place_is_not_accepted(plug):
    accept(plug)
    plug.write({"plug/a.py": PLUGIN + "def other():\n    return takes(1, y=2)\n"})
    assert failing(plug) == ["call-mismatch"]


def test_a_stale_copy_is_remembered_when_the_baseline_moves_on(plug):
    accept(plug)
    accept(plug, old="0.2.0")
    assert (lock(plug)["based_on"], lock(plug)["copies"][0]["level_with"]) == ("0.2.0", "0.1.0")
    assert [one["code"] for one in lock(plug)["accepted"]] == ["copy-stale"]
    plug.write({"plug/a.py": PLUGIN.replace("=7", "=1").replace("return shares", "print(shares)\n    return shares")})
    accept(plug, old=None)
    assert (lock(plug)["copies"][0]["level_with"], lock(plug)["accepted"]) == ("0.2.0", [])


def test_what_rebase_leaves_is_reported_until_it_is_fixed(plug):
    plug.cli("rebase", "plug", "--in-place", "--based-on", "0.1.0", "--to", "0.2.0", "--dry-run", exits=1)
    assert not (plug.root / LOCK).exists()
    plug.cli("rebase", "plug", "--in-place", "--based-on", "0.1.0", "--to", "0.2.0", exits=1)
    assert lock(plug)["based_on"] == "0.2.0"
    assert failing(plug) == ["call-mismatch", "copy-stale"]
    plug.publish("0.3.0", {"m": SECOND + "X = 1\n"})
    plug.cli("rebase", "plug", "--in-place", "--to", "0.3.0", exits=1)
    assert lock(plug)["based_on"] == "0.3.0"
    assert failing(plug, "0.3.0") == ["call-mismatch", "copy-stale"]
    plug.write({"plug/a.py": PLUGIN.replace(", y=2", "")})
    assert failing(plug, "0.3.0") == ["copy-stale"]


@pytest.fixture
def rebased(plug):
    """With an error and a stale copy left."""
    plug.cli("rebase", "plug", "--in-place", "--based-on", "0.1.0", "--to", "0.2.0", exits=1)
    return plug


LEFT = ["call-mismatch", "copy-stale"]


def test_what_is_left_is_found_again_after_a_rename(rebased):
    (rebased.root / "plug/a.py").unlink()
    rebased.write({"plug/b.py": PLUGIN.replace("def use", "def call").replace("def scale", "def rescale")})
    assert failing(rebased) == LEFT
    accept(rebased, old=None)
    assert [(one["file"], one["level_with"]) for one in lock(rebased)["copies"]] == [("b.py", "0.1.0")]


def test_what_is_left_outlives_a_move_or_removal_in_vllm(rebased):
    rebased.publish("0.3.0", {"m": "from vllm.moved import takes", "moved": "def takes(x): ..."})
    assert failing(rebased, "0.3.0") == LEFT


def test_accepting_forgets_nothing_that_it_could_not_see(rebased):
    accept(rebased, old=None, new="0.1.0")
    rebased.write({"plug/a.py": PLUGIN + "def ("})
    rebased.cli("check", "plug", "--vllm", "0.2.0", "--accept", exits=1)
    rebased.write({"plug/a.py": PLUGIN})
    assert failing(rebased) == LEFT


def test_a_file_that_rebase_could_not_read_is_checked_from_the_old_baseline_later(plug):
    plug.write({"plug/a.py": PLUGIN + "def ("})
    plug.cli("rebase", "plug", "--in-place", "--based-on", "0.1.0", "--to", "0.2.0", exits=1)
    plug.write({"plug/a.py": PLUGIN})
    assert failing(plug) == LEFT


def test_accepting_what_is_left_is_final_and_rebase_respects_it(rebased):
    assert "2 accepted" in accept(rebased, old=None)
    assert lock(rebased)["left"] == [] and "as it was" in accept(rebased, old=None)
    rebased.publish("0.3.0", {"m": SECOND + "X = 1\n"})
    rebased.cli("rebase", "plug", "--in-place", "--to", "0.3.0")
    assert lock(rebased)["copies"][0]["level_with"] == "0.1.0" and failing(rebased, "0.3.0") == []


def test_rebasing_a_part_does_not_move_the_baseline_of_the_whole(plug):
    plug.write({"plug/b.py": "import vllm.m\n"})
    plug.cli("rebase", "plug/b.py", "--in-place", "--based-on", "0.1.0", "--to", "0.2.0")
    assert not (plug.root / LOCK).exists()
    accept(plug, new="0.1.0")
    plug.cli("rebase", "plug/b.py", "--in-place", "--to", "0.2.0")
    accept(plug, old="0.2.0", path="plug/b.py")
    assert failing(plug) == LEFT


@pytest.mark.parametrize(("written", "checked"), [("plug", "."), (".", "plug")])
def test_the_lock_is_found_from_above_and_from_below(plug, written, checked):
    plug.write({"pyproject.toml": ""})
    plug.cli("rebase", written, "--in-place", "--based-on", "0.1.0", "--to", "0.2.0", exits=1)
    assert failing(plug, path=checked) == LEFT
    accept(plug, old=None, path=checked)
    assert list(plug.root.rglob("*.lock")) == [plug.root / written / "mlu-patcher.lock"]


def test_another_fault_of_the_same_call_or_helper_is_not_accepted(plug):
    helper = "import vllm.m\ndef patch(owner, name):\n    setattr(owner, name, None)\npatch(vllm.m, 'takes')\n"
    plug.write({"plug/b.py": helper})
    accept(plug)
    plug.write(
        {"plug/a.py": PLUGIN.replace("y=2)", "y=2), takes(1, 3)"), "plug/b.py": helper + "patch(vllm.m, 'scale')"}
    )
    assert failing(plug) == ["call-mismatch", "not-followed"]


def test_a_merged_copy_is_level_with_the_new_release(plug):
    plug.write({"plug/a.py": FUNCTION.replace("* factor", "* factor * 2")})
    plug.cli("rebase", "plug", "--in-place", "--based-on", "0.1.0", "--to", "0.2.0")
    assert lock(plug)["copies"][0]["level_with"] == "0.2.0" and failing(plug) == []


@pytest.mark.parametrize(
    ("ours", "level"),
    [
        (FUNCTION, "0.1.0"),
        (FUNCTION.replace("default=0", "default=1"), "0.3.0"),
        (FUNCTION.replace("max(scaled_weights, default=0)", "own_maximum(scaled_weights)"), "0.3.0"),
    ],
)
def test_the_release_that_a_copy_was_taken_from_is_found(plug, ours, level):
    plug.publish("0.0.9", {"m": FIRST.replace("+ len", "* len")})
    plug.publish("0.3.0", {"m": SECOND + "X = 1\n"})
    plug.write({"plug/a.py": ours.replace("return shares", "return tuple(shares)")})
    accept(plug, old="0.3.0", new="0.3.0")
    assert lock(plug)["copies"][0]["level_with"] == level
    assert len(lock(plug)["accepted"]) == (level != "0.3.0")


def test_a_person_can_correct_an_original_or_say_that_there_is_none(plug):
    plug.publish("0.1.1", {"m": FIRST, "twin": FUNCTION.replace("shares", "parts")})
    plug.publish("0.2.1", {"m": FIRST, "twin": FUNCTION.replace("shares", "parts").replace("+ len", "- len")})
    accept(plug, old="0.1.1", new="0.2.1")
    text = plug.read(LOCK)
    plug.write({LOCK: text.replace("vllm.m:scale", "vllm.twin:scale")})
    assert failing(plug, "0.2.1") == ["copy-stale"]
    plug.write({LOCK: text.replace("vllm.m:scale", "vllm.m:misspelt")})
    assert failing(plug, "0.2.1") == ["unresolved"]
    plug.write({LOCK: text.replace('"vllm.m:scale"', "false")})
    assert failing(plug) == ["call-mismatch"]
    accept(plug, old=None)
    assert lock(plug)["copies"] == [{"file": "a.py", "within": "scale", "original": False}]


def test_accepting_a_part_keeps_the_records_of_the_rest(plug):
    plug.write({"plug/sub/__init__.py": "from vllm.m import gone\n"})
    accept(plug)
    before = plug.read(LOCK)
    accept(plug, old=None, path="plug/sub")
    assert plug.read(LOCK) == before and not (plug.root / "plug/sub/mlu-patcher.lock").exists()


def test_the_findings_of_patches_are_accepted_but_not_called_ok(plug):
    plug.patch({"target": "vllm.m:scale", "replacement": ".mine:scale"}, code=FUNCTION, based_on="0.1.0")
    accept(plug, old=None, path="patches")
    assert [patch["status"] for patch in plug.check("patches", "--vllm", "0.2.0")] == ["accepted"]
    assert "based_on" not in plug.read("patches/mlu-patcher.lock")
    plug.publish("0.3.0", {"m": SECOND.replace("+ len", "- len")})
    assert failing(plug, "0.3.0", path="patches") == ["upstream-changed"]


def test_code_that_went_unchecked_cannot_be_accepted(plug):
    plug.write({"plug/broken.py": "def ("})
    plug.cli("check", "plug", "--based-on", "0.1.0", "--vllm", "0.2.0", "--accept", exits=1)
    assert failing(plug) == ["unresolved"]


def test_a_folder_as_the_baseline_must_stay_as_it_was(plug):
    write_files(plug.root / "old", toy_files("0.1.0", {"m": FIRST}))
    accept(plug, old="old")
    assert lock(plug)["based_on"].startswith("../old#") and failing(plug) == []
    plug.write({"old/vllm/m.py": SECOND})
    assert "has changed since the lock file" in plug.cli("check", "plug", "--vllm", "0.2.0", exits=2).stderr


def test_a_release_that_cannot_be_had_loses_no_record(plug):
    accept(plug)
    plug.write({LOCK: plug.read(LOCK).replace('level_with = "0.1.0"', 'level_with = "0.0.1"')})
    before = plug.read(LOCK)
    assert failing(plug) == ["unresolved"]
    plug.cli("check", "plug", "--vllm", "0.2.0", exits=1)
    assert "cannot be had" in plug.cli("check", "plug", "--vllm", "0.2.0", "--accept", exits=2).stderr
    assert plug.read(LOCK) == before


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "needs the line `format = 1`"),
        ("format = 2", "a later mlu-patcher"),
        ("format = 1\n<<<<<<< ours\n", "conflict markers on line 2"),
        ("format = 1\nbased_on = 0.1", "must be a text"),
        ("format = 1\ncopy = []", "did you mean `copies`"),
        ('format = 1\naccepted = [{ file = "a.py" }]', "record 1 of `accepted` lacks `code`"),
        ('format = 1\ncopies = [{ file = "a.py", original = "vllm.m:f" }]', "`level_with`"),
        ("format = 1\ncopies = [", "cannot read plug/mlu-patcher.lock"),
    ],
)
def test_a_bad_lock_file_is_refused_and_kept(plug, text, said):
    plug.write({LOCK: text})
    done = plug.cli("check", "plug", "--based-on", "0.1.0", "--vllm", "0.2.0", "--accept", exits=2)
    assert said in " ".join(done.stderr.split()) and plug.read(LOCK) == text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_lock_file_that_windows_has_saved_is_the_same(plug, encoding):
    accept(plug)
    (plug.root / LOCK).write_bytes(plug.read(LOCK).replace("\n", "\r\n").encode(encoding))
    assert failing(plug) == [] and "as it was" in accept(plug, old=None)


def test_a_lock_file_of_format_1_stays_valid(plug):
    """Users have committed such digests, so no change of our code may alter them."""
    plug.write({LOCK: FORMAT_1})
    assert failing(plug) == []


@pytest.mark.parametrize(
    ("one", "other", "are_the_same"),
    [
        ("int | str", "Union[str, int]", True),
        ("Optional[List[int]]", "'list[int] | None'", True),
        ("list[int | None]", "list[int] | None", False),
        ("tuple[A, B]", "tuple[A | B]", False),
        ("Literal['a']", "Literal['b']", False),
    ],
)
def test_the_spelling_of_a_type_does_not_count(one, other, are_the_same):
    assert (digest_of_code(f"def f(x: {one}): ...") == digest_of_code(f"def f(x: {other}): ...")) == are_the_same


def test_comments_do_not_count_where_there_is_nothing_else():
    """As in a copied file, without its imports and definitions."""
    assert digest_of_code("# One.") == digest_of_code("# Another.\n")


def test_a_digest_is_the_same_on_every_python():
    code = "def f(a: 'int | None', *, b=f'{x!r:>{y}}') -> list[int]:\n    'Text.'\n    return [-1, b'', 1.0, ...]"
    assert digest_of_code(code) == "fbc60fb192f4"


FORMAT_1 = """
format = 1
based_on = "0.1.0"

copies = [
  { file = "a.py", within = "scale", original = "vllm.m:scale", level_with = "0.1.0" },
]

left = [
]

accepted = [
  { file = "a.py", within = "scale", code = "copy-stale", name = "vllm.m:scale", digest = "2b828599ba00" },
  { file = "a.py", within = "use", code = "call-mismatch", name = "vllm.m:takes", severity = "error", digest = "a73fae317772" },
]
"""
