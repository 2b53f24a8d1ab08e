import pytest

from tests.support.world import entry

TOY = {
    "a": """
        def f(x): return "old"
        def g(): return "old"
        async def h(): ...
        class C:
            def m(self): ...
    """,
    "b": "try:\n    from vllm.a import f\nexcept Exception:\n    f = None",
    "c": "from vllm.a import f",
}
CODE = """
    def f(x): return "new"
    def g(): return "new"
    def no(): return False
    def broken(*args): raise ValueError("boom")
    def forgetful(original): pass
    class Bare: ...
"""
REFUSED = {
    "no module": (entry("gone:f", "f"), "target-missing"),
    "no name": (entry("a:gone", "f"), "target-missing"),
    "no class": (entry("a:Gone.m", "f", "add"), "target-missing"),
    "exists": (entry("a:f", "f", "add"), "target-exists"),
    "no replacement": (entry("a:f", "gone"), "replacement-missing"),
    "no replacement module": ({"target": "vllm.a:f", "replacement": ".gone:f"}, "replacement-missing"),
    "signature": (entry("a:f", "g"), "signature-mismatch"),
    "sync for async": (entry("a:h", "g"), "kind-mismatch"),
    "class lacks members": (entry("a:C", "Bare"), "kind-mismatch"),
    "value for function": (entry("a:f", value=1), "kind-mismatch"),
    "wrap returns nothing": (entry("a:f", "forgetful", "wrap"), "kind-mismatch"),
    "conflict": (entry("a:g", "g"), "conflict"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_check_and_the_runtime_refuse_the_same_and_the_error_stays(world, case):
    patch, code = REFUSED[case]
    world.install(TOY)
    world.patch(entry("a:g", "g"), patch, code=CODE)
    result = world.run(f"""
        import sys
        for name in ("vllm.b", "vllm.b", "vllm.a"):
            message = error_of(lambda: __import__(name))
            assert "set.yaml:5" in message and {code!r} in message, message
        assert "vllm.a" not in sys.modules and states()[1] == "failed"
        from mlu_patcher._startup import load_as_plugin
        assert {code!r} in error_of(load_as_plugin)
    """)
    assert code in result.stderr
    assert world.check()[1]["findings"][0]["code"] == code


@pytest.mark.parametrize("patch", [entry("a:f", "broken", "wrap"), entry("a:f", "f", when=".mine:broken")])
def test_an_error_in_the_patchs_own_code(world, patch):
    world.install(TOY)
    world.patch(patch, code=CODE)
    world.run("assert 'ValueError: boom' in error_of(lambda: __import__('vllm.b'))")


def test_a_conflict_through_a_re_export_names_both(world):
    world.install(TOY)
    world.patch(entry("a:f", "f"), entry("c:f", "f"), code=CODE)
    world.run("message = error_of(lambda: __import__('vllm.c'))\nassert 'yaml:2' in message and 'yaml:5' in message")


@pytest.mark.parametrize("target", ["a:f", "c:f"])
def test_overrides(world, target):
    world.install(TOY)
    code = "def one(x): return 1\ndef two(x): return 2"
    world.patch(entry("a:f", "one"), entry(target, "two", overrides="vllm.a:f"), code=code)
    world.run("import vllm.c\nassert (vllm.a.f(0), states()) == (2, ['skipped', 'applied'])")


def test_a_false_predicate_leaves_what_it_would_override_and_takes_its_dependents(world):
    world.install(TOY)
    world.patch(
        entry("a:f", "f", id="base"),
        entry("a:f", "gone", id="special", overrides="base", when=".mine:no"),
        entry("a:g", "g", needs=["special"]),
        entry("gone:f", "f", when=".mine:no"),
        code=CODE,
    )
    world.run("import vllm.a\nassert (vllm.a.f(0), vllm.a.g()) == ('new', 'old') and states()[1:] == ['skipped'] * 3")


def test_two_variants_that_both_apply(world):
    world.install(TOY)
    world.patch(entry("a:f", "f", id="v"), entry("a:g", "g", id="v", when="builtins:object"), code=CODE)
    world.run("assert 'two variants' in error_of(lambda: __import__('vllm.a'))")


def test_warn_goes_on_without_the_patch_and_those_that_need_it(world):
    world.install(TOY)
    world.patch(entry("a:f", "f"), entry("a:g", "g", needs=["bad"]), entry("c:gone", "f", id="bad"), code=CODE)
    result = world.run(
        """
        import vllm.a, vllm.c
        assert (vllm.c.f(0), vllm.a.g(), states()) == ("new", "old", ["applied", "skipped", "failed"])
        """,
        MLU_PATCHER_ON_ERROR="warn",
    )
    assert "going on without a patch" in result.stderr


def test_ignore(world):
    world.install(TOY)
    world.patch(
        entry("a:f", "g", ignore=["signature-mismatch"]),
        entry("a:g", "g", "add", ignore=["target-exists"]),
        entry("gone:f", "f", ignore=["target-missing"]),
        code=CODE,
    )
    world.run(
        "import vllm.a\nassert (vllm.a.f(), vllm.a.g(), states()) == ('new', 'old', ['applied', *['skipped'] * 2])"
    )
    assert [patch["status"] for patch in world.check()] == ["ok", "skipped", "skipped"]


def test_an_invalid_manifest_patches_nothing_and_can_be_turned_off(world):
    world.install(TOY)
    world.patch(entry("a:f", "f"), {"target": "vllm.a:g", "replacment": ".mine:g"}, code=CODE)
    world.run("for _ in range(2): assert 'did you mean `replacement`' in error_of(lambda: __import__('vllm.a'))")
    for disabled in ("all", "core,mlu,patches"):
        world.run("import vllm.a\nassert vllm.a.f(0) == 'old'", MLU_PATCHER_DISABLE=disabled)


def test_a_failed_late_apply_leaves_no_half(world):
    world.install(TOY)
    world.patch(entry("a:f", "f"), entry("a:gone", "g"), code=CODE, discovered=False)
    world.run("""
        import vllm.a
        assert "target-missing" in error_of(mlu_patcher.applied("patches").__enter__)
        import vllm.c
        assert "target-missing" in error_of(lambda: mlu_patcher.apply("patches"))
        assert vllm.a.f(0) == vllm.c.f(0) == "old"
    """)


def test_a_version_mismatch_warns_once_or_fails_if_asked(world):
    world.install(TOY)
    world.patch(entry("a:f", "f"), entry("a:g", "g"), code=CODE, vllm=">=0.12")
    assert world.run("import vllm.a\nassert states() == ['skipped'] * 2").stderr.count("WARNING") == 1
    world.run("import vllm.a\nassert vllm.a.g() == 'new'", MLU_PATCHER_VLLM_VERSION="0.12.0")
    world.patch(entry("a:f", "f"), code=CODE, vllm=">=0.12", on_mismatch="error")
    world.run("assert 'on_mismatch' in error_of(lambda: __import__('vllm'))")


def test_displacement_is_seen_but_a_polite_wrapper_is_none(world):
    world.install(TOY)
    world.patch(entry("a:f", "f"), entry("a:g", "g"), code=CODE)
    result = world.run("""
        import functools, vllm.a
        vllm.a.f = lambda x: "theirs"
        vllm.a.g = functools.wraps(vllm.a.g)(lambda ours=vllm.a.g: ours())
        assert states() == ["displaced", "applied"]
    """)
    assert result.stderr.count("overwritten by") == 1


@pytest.mark.parametrize("theirs_first", [False, True])
def test_a_patch_that_ignores_displacement_yields_to_another_plugin(world, theirs_first):
    world.install(TOY)
    world.write({"site/vendor.py": "import vllm.a\nvllm.a.f = lambda x: 'theirs'"})
    world.patch(entry("a:f", "f", ignore=["displaced"]), code=CODE, discovered=False)
    steps = ["mlu_patcher.apply('patches')", "import vendor"][:: -1 if theirs_first else 1]
    result = world.run("\n".join([*steps, "import vllm.a", "assert vllm.a.f(0) == 'theirs', states()"]))
    assert "WARNING" not in result.stderr


@pytest.mark.parametrize("target", ["a:f", "c:f"])
def test_an_overridden_patch_comes_back(world, target):
    world.install(TOY)
    world.patch(entry("a:f", "f", id="first"), code=CODE)
    for folder, name in (("good", "f"), ("bad", "gone")):
        manifest = f"patches: [{{target: 'vllm.{target}', replacement: '.m:{name}', overrides: first}}]"
        world.write({f"{folder}/m.yaml": manifest, f"{folder}/m.py": "def f(x): return 'override'"})
    script = """
        import vllm.c
        for folder, expected in (("good", "override"), ("bad", "new")):
            with mlu_patcher.applied(folder):
                assert vllm.c.f(0) == expected
            assert (vllm.c.f(0), states()) == ("new", ["applied"])
    """
    world.run(script, MLU_PATCHER_ON_ERROR="warn")


@pytest.mark.parametrize(
    ("module", "words"),
    [
        ("class C:\n    def __init__(self): super(C, self).__init__()", "would then call itself"),
        ("class C: ...\nDEFAULT = C()", "already holds an instance"),
        (
            "from pydantic import BaseModel as B\nclass C(B): x: int\nclass Outer(B): c: C",
            "pydantic has already compiled",
        ),
    ],
)
def test_a_class_that_cannot_be_replaced_everywhere(world, module, words):
    world.install({"a": module})
    world.patch(entry("a:C", "New"), code="from vllm.a import C\nclass New(C): ...")
    world.run(f"assert {words!r} in error_of(lambda: __import__('vllm.a'))")


def test_exchanging_the_table_or_class_displaces_what_was_in_it(world):
    world.install({"a": "TABLE = {'k': 1}\nclass C:\n    def m(self): ..."})
    world.patch(entry('a:TABLE["k"]', value=2), entry("a:C.m", "f"), code=CODE)
    world.run("""
        import vllm.a as a
        a.TABLE, a.C = {"k": 3}, type("C", (a.C,), {"m": lambda self: 0})
        assert states() == ["displaced"] * 2
    """)
