"""What ty finds in an edited module goes to the edits that bring it about, and to no other."""

import pytest

from tests.support.edits import edit
from tests.support.upgrade import NEW, OLD, RELEASES, check_as_marked
from tests.support.world import codes

CLASSES = "class Sized:\n    def size(self): ...\nclass Shrunk:\n    def size(self): ...\n"
LOSES_IT = "class Shrunk:\n    def size(self): ...", "class Shrunk: ..."
MISSING, MISMATCH = ["attribute-missing"], ["call-mismatch"]


def checked(world, code, *patches, change=LOSES_IT):
    """The codes of each patch, once upstream has made this change."""
    old = CLASSES + code
    assert change[0] in old
    world.publish(OLD, {"m": old})
    world.publish(NEW, {"m": old.replace(*change)})
    world.patch(*patches, discovered=False)
    return list(map(codes, world.check("patches", *RELEASES)))


def function(*lines, name="f"):
    return f"def {name}(a: Sized, b: Shrunk):\n" + "".join(f"    {line}\n" for line in lines)


@pytest.mark.parametrize("is_one_anchor", [False, True])
def test_the_same_code_in_two_functions(world, is_one_anchor):
    first, second = (edit(f"m:{name}", ("return 1", "return x.size()")) for name in "fg")
    second["edits"] = first["edits"] if is_one_anchor else second["edits"]
    code = "def f(x: Sized):\n    return 1\ndef g(x: Shrunk):\n    return 1\n"
    assert checked(world, code, first, second) == [[], MISSING]
    assert ("*id" in world.read("patches/set.yaml")) == is_one_anchor


def test_two_edits_of_one_line(world):
    patches = edit("m:f", ("1", "b.size()"), id="broken"), edit("m:f", ("2", "a.size()"), id="sound")
    assert checked(world, function("return max(1, 2)"), *patches) == [MISSING, []]


def test_an_argument_that_is_added_to_another_edits_call(world):
    call = edit("m:f", ("return 1", "return pad(\n    1,\n    left=2,\n)"), id="sound")
    added = edit("m:f", {"find": "left=2", "after": "right=3"}, id="broken")
    code = "def pad(x, left, right=0): ...\n" + function("return 1")
    assert checked(world, code, call, added, change=(", right=0", "")) == [[], MISMATCH]


@pytest.mark.parametrize("replacement", ["", "right=3"])
def test_an_argument_that_is_taken_out_of_vllms_call(world, replacement):
    code = "def pad(x, left=0, right=0): ...\n" + function("return pad(", "    1,", "    left=2,", ")")
    assert checked(world, code, edit("m:f", ("left=2", replacement)), change=("left=0", "left")) == [MISMATCH]


def test_each_call_of_an_edit_has_its_own_finding(world):
    code = "def g(a): ...\ndef h(a): ...\n" + function("return 1")
    assert checked(world, code, edit("m:f", ("1", "g(1) + h(1)")), change=("(a): ...", "(a, b): ...")) == [MISMATCH * 2]


@pytest.mark.parametrize("kept", ["", "\nreturn x.size()"])
def test_a_line_of_vllms_that_the_edit_breaks(world, kept):
    patch = edit("m:f", (f"x = a{kept}", f"x = b{kept}"))
    assert checked(world, function("x = a", "return x.size()"), patch) == [MISSING]


def test_a_line_that_vllm_has_broken_by_itself(world):
    assert checked(world, function("x = 1", "return x, b.size()"), edit("m:f", ("x = 1", "x = 2"))) == [[]]


def test_an_object_that_has_another_type(world):
    code = "class Bare: ...\ndef make() -> Sized: ...\n" + function("return 1")
    patch = edit("m:f", ("1", "make().size()"))
    assert checked(world, code, patch, change=("-> Sized", "-> Bare")) == [MISSING]


def test_both_of_two_edits_that_exclude_each_other(world):
    patches = [
        edit("m:f", ("1", f"{name}.size()"), id=name, env={"FAST": is_fast})
        for name, is_fast in zip("ab", (True, False), strict=True)
    ]
    assert checked(world, function("return 1"), *patches) == [[], MISSING]


@pytest.mark.parametrize(("reference", "callee"), [("vllm.m:pad", "it"), ("vllm.m", "it.pad")])
def test_a_call_through_using(world, reference, callee):
    patch = edit("m:f", ("1", f"{callee}(1)"), using={"it": reference})
    assert checked(world, "def pad(x): ...\n" + function("return 1"), patch, change=("(x)", "(x, y)")) == [MISMATCH]


def test_an_old_complaint_about_the_same_name_hides_no_new_one_in_an_edit(world):
    patch = edit("m:f", ("return 1", "a.width = 2\nreturn b.width"))
    code = "    width = 1\n" + function("return 1")
    assert checked(world, code, patch, change=("width", "breadth")) == [MISSING]


def test_nor_on_a_line_of_a_file(world):
    old = "class Layer: ...\nclass Config:\n    width = 1\n"
    plugin = """
        from vllm.m import Config, Layer
        def set_up(layer: Layer, config: Config):
            layer.width = config.width  # -> error attribute-missing
    """
    check_as_marked(world, old, old.replace("width", "breadth"), plugin)
