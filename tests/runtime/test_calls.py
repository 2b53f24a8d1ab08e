"""Call tracking, and turning patches off for a test."""

import json

import pytest

from tests.support.world import entry

TOY = {
    "a": """
        LIMIT, ROUTES = 1, []
        def used(): return "old"
        def unused(): return "old"
        async def waits(): return "old"
        TABLE = {"used": used}
        class Spec:
            @property
            def size(self): return "old"
    """,
    "never": "def f(): ...",
}
CODE = """
    WRAPS = []
    def new(): return "new"
    def size(self): return "new"
    async def waits(): return "new"
    def plus(original):
        WRAPS.append(1)
        return lambda: original() + "+"
    def route(routes): routes.append(1)
    class Spec: size = "new"
"""
TRACKING = {"MLU_PATCHER_TRACK_CALLS": "1", "MLU_PATCHER_REPORT_DIR": "reports"}
CALLED = "[record.called for record in mlu_patcher.status() if record.set == 'patches']"


@pytest.fixture
def toy(world):
    world.install(TOY)
    return world


def problems(world, *options, exits):
    return json.loads(world.cli("status", "--from", "reports", "--format", "json", *options, exits=exits).stdout)[
        "problems"
    ]


def test_each_function_patch_knows_whether_it_was_called(toy):
    functions = [entry("a:used", "new"), entry("a:used", "plus", "wrap"), entry("a:waits", "waits")]
    functions += [entry("a:Spec.size", "size"), entry("a:unused", "new"), entry("never:f", "new")]
    others = [entry("a:LIMIT", value=2), entry("a:ROUTES", "route", "call"), entry("a:gone", "new", vllm="9.1")]
    toy.patch(*functions, *others, code=CODE)
    script = f"""
        import asyncio, inspect, pickle
        from vllm import a
        before = {CALLED}
        assert (a.TABLE["used"](), asyncio.run(a.waits()), a.Spec().size) == ("new+", "new", "new")
        assert inspect.iscoroutinefunction(a.waits) and pickle.loads(pickle.dumps(a.unused)) is a.unused
        print(before, {CALLED}, a.unused.__globals__["__name__"].endswith("mine"))
    """
    tracked = f"{[False] * 6 + [None] * 3} {[True] * 4 + [False] * 2 + [None] * 3} False\n"
    assert toy.run(script, **TRACKING).stdout == tracked
    assert toy.run(script).stdout == f"{[None] * 9} {[None] * 9} True\n"  # When off, the bare replacement is there.
    assert problems(toy, exits=0) == []
    assert "warning: `patches/vllm.a:unused` was never called" in toy.cli("status", "--from", "reports").stdout
    assert problems(toy, "--strict", exits=1) == [
        "`patches/vllm.a:unused` was never called",
        "`patches/vllm.never:f` was never called: no process imported its target",
    ]


def test_one_call_in_any_process_will_do_even_if_it_is_killed(toy):
    toy.patch(entry("a:used", "new"), entry("a:Spec", "Spec"), entry("a:unused", "new", ignore=["uncalled"]), code=CODE)
    toy.run("import vllm", **TRACKING)
    assert len(problems(toy, "--strict", exits=1)) == 2
    toy.run("import os, vllm.a\nvllm.a.used()\nos._exit(0)", **TRACKING)
    assert problems(toy, "--strict", exits=0) == []


def test_a_forked_worker_has_its_own_name_and_its_own_calls(toy):
    toy.patch(entry("a:used", "new"), entry("a:unused", "new"), code=CODE)
    toy.run(
        """
        import multiprocessing, vllm.a as a
        a.used()
        for name, work in (("Busy", a.unused), ("Idle", int)):
            worker = multiprocessing.get_context("fork").Process(target=work, name=name)
            worker.start()
            worker.join()
        """,
        **TRACKING,
    )
    reports = json.loads(toy.cli("status", "--from", "reports", "--format", "json").stdout)["processes"]
    assert {report["process"]: [patch["called"] for patch in report["patches"][-2:]] for report in reports} == {
        "MainProcess": [True, False],
        "Busy": [False, True],
        "Idle": [False, False],
    }


def test_tracking_that_arrives_late(toy):
    toy.patch(entry("a:used", "new"), code=CODE)
    toy.run(f"""
        import os, vllm.a
        from mlu_patcher._startup import load_as_plugin
        os.environ["MLU_PATCHER_TRACK_CALLS"] = "on"
        load_as_plugin()
        assert {CALLED} == [False] and vllm.a.TABLE["used"]() == "new" and {CALLED} == [True]
    """)


def test_a_report_from_before_calls_were_tracked(toy):
    record = {"id": "x", "target": "vllm.a:f", "state": "applied", "detail": "", "set": "s", "ignored": False}
    report = {"format": 1, "host": "h", "pid": 1, "process": "P", "time": "", "vllm": None, "digest": "d"}
    toy.write({"reports/h-1.json": json.dumps({**report, "patches": [record]})})
    assert "MLU_PATCHER_TRACK_CALLS" in toy.cli("status", "--from", "reports", "--strict").stderr
    assert "--from" in toy.cli("status", "--strict", exits=2).stderr


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("", ("old", "old", 1)),
        ("'patches'", ("old", "old", 1)),
        ("'base'", ("old+", "old+", 2)),
        ("'patches/plus', 'vllm.a:LIMIT'", ("new", "new", 1)),
    ],
)
def test_disabled(toy, names, expected):
    patches = entry("a:used", "new", id="base"), entry("a:used", "plus", "wrap", id="plus"), entry("a:LIMIT", value=2)
    toy.patch(*patches, code=CODE)
    toy.run(f"""
        import os, subprocess, sys
        from vllm import a
        from vllm.a import LIMIT, used
        before = id(used), mlu_patcher.status(), dict(os.environ)
        with mlu_patcher.disabled({names}):
            assert (used(), a.TABLE["used"](), LIMIT) == {expected} and "skipped" in states()
            child = subprocess.check_output([sys.executable, "-c", "import vllm.a; print(vllm.a.used())"], text=True)
            assert child.strip() == {expected[0]!r}
        assert (used(), a.TABLE["used"](), LIMIT) == ("new+", "new+", 2)
        assert (mlu_patcher.status(), dict(os.environ)) == before[1:]
    """)


def test_disabled_brings_back_the_same_objects_and_repeats_nothing(toy):
    toy.patch(entry("a:used", "plus", "wrap"), entry("a:ROUTES", "route", "call"), code=CODE)
    result = toy.run("""
        from vllm import a
        before = id(a.used)
        try:
            with mlu_patcher.disabled(), mlu_patcher.disabled("patches"):
                raise KeyError
        except KeyError:
            pass
        assert (id(a.used), a.used.__globals__["WRAPS"], a.ROUTES, states()) == (before, [1], [1], ["applied"] * 2)
        assert "did you mean `vllm.a:used`" in error_of(mlu_patcher.disabled("vllm.a:usde").__enter__)
    """)
    assert "what its `call` did stays" in result.stderr


def test_vllm_can_be_first_imported_while_disabled(toy):
    toy.patch(entry("a:used", "new"), code=CODE)
    toy.run("""
        with mlu_patcher.disabled():
            from vllm.a import used
            assert used() == "old"
        assert used() == "new"
    """)


def test_what_a_test_does_without_a_class_patch_does_not_bar_its_return(world):
    world.install({"a": "class Spec: ...", "child": "from vllm.a import Spec\nclass Child(Spec): ..."})
    world.patch(entry("a:Spec", "Spec"), code=CODE)
    world.run("""
        from vllm import a
        with mlu_patcher.disabled():
            stock = a.Spec()
            import vllm.child
        record = mlu_patcher.status()[-1]
        assert (a.Spec.size, record.state) == ("new", "applied")
        assert "__main__:stock" in record.detail and "vllm.child:Child" in record.detail, record
    """)
