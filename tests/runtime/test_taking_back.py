"""`applied()` as a test suite uses it: again and again, with other sets."""

from tests.support.world import entry


def test_two_sets_of_the_same_name_in_turn(world):
    world.install({"one": "def f(): return 'one'", "two": "def f(): return 'two'"})
    for name in ("one", "two"):
        manifest = f"patches: [{{target: 'vllm.{name}:f', replacement: '.mine:f'}}]"
        code = f"from vllm import {name}\nsaved = {name}.f\ndef f(): return saved() + '+'"
        world.write({f"{name}/set/a.yaml": manifest, f"{name}/set/mine.py": code})
    world.run("""
        import importlib
        for name in ("one", "two"):
            with mlu_patcher.applied(f"{name}/set"):
                assert importlib.import_module(f"vllm.{name}").f() == name + "+"
    """)


def test_tables_that_held_the_replacement_already(world):
    world.install({"a": "class A: ...\nclass B: ...\nLIST, TUPLE, SET, TABLE = [A, B], (A, B), {A, B}, {A: 1, B: 2}"})
    world.patch({"target": "vllm.a:A", "replacement": "vllm.a:B"}, discovered=False)
    world.run("""
        from vllm import a
        def names(): return [[cls.__name__ for cls in held] for held in (a.LIST, a.TUPLE, a.TABLE)], len(a.SET)
        with mlu_patcher.applied("patches"):
            assert a.LIST == list(a.TUPLE) == [a.B, a.B] and a.TABLE[a.A] == 2
        assert names() == ([["A", "B"]] * 3, 2) and a.TABLE[a.A] == 1
    """)


def test_a_coroutine_that_starts_after_the_patch_has_gone(world):
    world.install({"a": "async def f(): return 'old'"})
    world.patch(entry("a:f", "f"), code="async def f(): return 'new'", discovered=False)
    world.run("""
        import asyncio, vllm.a
        def main(held):
            with mlu_patcher.applied("patches"):
                made = held()
            assert (asyncio.run(made), asyncio.run(held())) == ("new", "old")
        main(vllm.a.f)
    """)


def test_old_rounds_leave_nothing_behind_but_what_is_still_held(world):
    world.install({"a": "def f(): return 'old'"})
    code = "def plus(original): return lambda: original() + '+'"
    world.patch(entry("a:f", "plus", "wrap"), code=code, discovered=False)
    world.run("""
        import gc, sys, weakref, vllm.a
        def main():
            decorators = []
            for _ in range(10):
                with mlu_patcher.applied("patches"):
                    first = vllm.a.f if not decorators else first
                    assert first() == "old+"
                    decorators.append(weakref.ref(vllm.a.f.__globals__["plus"]))
            gc.collect(), gc.collect()  # The first frees the forwarders, which held the modules.
            assert [reference() for reference in decorators[1:-1]] == [None] * 8
        main()
    """)


def test_a_patch_that_was_rolled_back_returns_once_the_culprit_is_off(world):
    world.install({"a": "def f(): return 'old'"})
    world.patch(entry("a:f", "f"), entry("a:gone", "f", id="bad"), code="def f(): return 'new'", discovered=False)
    world.run("""
        import vllm.a
        error_of(lambda: mlu_patcher.apply("patches"))
        with_culprit_off = mlu_patcher.disabled("bad")
        with_culprit_off.__enter__()
        assert (vllm.a.f(), states()) == ("new", ["applied", "skipped"])
    """)


def test_a_class_with_no_module_does_not_stop_the_sweep(world):
    world.install({"a": "class C: ...", "b": "from vllm.a import C"})
    world.patch(entry("a:C", "New"), code="class New: ...", discovered=False)
    world.run("""
        import vllm.b
        Odd = eval("type('Odd', (), {})", {})
        odd = Odd()
        mlu_patcher.apply("patches")
        assert vllm.b.C.__name__ == "New"
    """)


def test_a_replacement_that_is_itself_a_patched_target(world):
    world.install({"a": "def f(): return 'f'\ndef g(): return 'g'"})
    code = "def plus(original): return lambda: original() + '+'"
    borrowing = {"target": "vllm.a:f", "replacement": "vllm.a:g"}
    world.patch(borrowing, entry("a:g", "plus", "wrap"), code=code, discovered=False)
    world.run("""
        from vllm import a
        with mlu_patcher.applied("patches"):
            assert (a.f(), a.g()) == ("g+", "g+")
        assert (a.f(), a.g()) == ("f", "g")
    """)
