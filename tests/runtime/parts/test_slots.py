"""The installer and the scheduler on made-up modules, with no import hook."""

import threading

import pytest

from mlu_patcher.runtime.hook import imports
from mlu_patcher.runtime.hook.loading import PatchLoader
from mlu_patcher.runtime.process import Process
from mlu_patcher.runtime.references.search import HolderSearch
from mlu_patcher.runtime.slots.slot import Arrival, Route
from mlu_patcher.runtime.targets.kinds import kind_of

TOY = """
    import dataclasses, functools, typing
    def f(): return "old"
    @functools.cache
    def cached(): ...
    @dataclasses.dataclass
    class C:
        n: int = 0
        LIMIT = 1
        def m(self): ...
        @classmethod
        def make(cls): ...
    TABLE = {"k": f}
    Alias, kernel = typing.Literal["a"], functools.partial(int)
"""
PLUGIN = "def new(*args): return 'new'\ndef plus(original): return lambda: original() + '+'"


@pytest.fixture
def start(module, plan_of):
    """A process of its own that has just seen the toy module end."""

    def make(*entries, source=TOY):
        toy, process, plan = module(source), Process(), plan_of(*entries)
        module(PLUGIN, "plugin")
        process.scheduler.adopt(plan.active, process.states.adopt(plan, warn_only=True))
        process.scheduler.module_ready("toy.a", Arrival(toy, imports.now()))
        return toy, process

    return make


def states(process):
    return [record.state for record in process.records()]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("f", "Function"),
        ("C.make", "Function"),
        ("cached", "CachedFunction"),
        ("C", "Class"),
        ("C.n", "Field"),
        ("C.LIMIT", "Value"),
        ("Alias", "Value"),
        ("kernel", "Callable"),
        ('TABLE["k"]', "Entry"),
        ("C.more", "Addition"),
    ],
)
def test_each_place_has_one_kind(module, plan_of, name, kind):
    (patch,) = plan_of({"target": f"toy.a:{name}"}).patches
    place = Route(module(TOY), patch.target, patch.target.key).place()
    assert kind_of(place, patch).__name__ == f"{kind}Target"


def test_a_function_waits_for_the_outermost_import_unless_it_is_called(start):
    toy, process = start({"target": "toy.a:f"}, {"target": "toy.a:C.m"}, {"target": "toy.a:C.LIMIT"})
    with imports.UnderWay("toy.outer"):
        process.scheduler.advance()
        assert states(process) == ["pending", "pending", "applied"]
        assert toy.f() == "new" and states(process) == ["applied", "pending", "applied"]
    process.scheduler.advance()
    assert states(process) == ["applied"] * 3


def test_a_wrap_may_not_spread_a_patch_with_module_scope(start):
    wrap = {"target": "toy.a:f", "action": "wrap", "replacement": "plugin:plus"}
    toy, process = start({"target": "toy.a:f", "scope": "module"}, wrap)
    process.scheduler.advance()
    assert states(process) == ["applied", "failed"] and "would spread" in process.records()[1].detail
    assert (toy.f(), toy.TABLE["k"]()) == ("new", "old")


@pytest.mark.parametrize(("source", "searches"), [("", False), ("HELD = [f]", True)])
def test_a_function_that_nothing_else_holds_needs_no_search(start, monkeypatch, source, searches):
    runs = []
    monkeypatch.setattr(
        HolderSearch, "run", lambda *args, run=HolderSearch.run, **kwargs: runs.append(run(*args, **kwargs))
    )
    definitions = f"def f(): ...\nclass C:\n    @classmethod\n    def make(cls): ...\n{source}"
    _, process = start({"target": "toy.a:f"}, {"target": "toy.a:C.make"}, source=definitions)
    process.scheduler.advance()
    assert states(process) == ["applied"] * 2 and bool(runs) is searches


def test_after_a_fork_nothing_waits_for_the_threads_that_are_gone(start, monkeypatch):
    toy, process = start({"target": "toy.a:f"})
    is_loading, may_end = threading.Event(), threading.Event()
    load = PatchLoader.replacement

    def hang_with_every_lock(loader, patch):
        slot = process.status.slot_of(patch)
        with imports.UnderWay("toy.half_done"), process._planning, slot.lock, slot.sweeper.lock:
            is_loading.set()
            may_end.wait(60)
        return load(loader, patch)

    def work():
        process.scheduler.after_fork()  # So that this thread may take the job.
        process.scheduler.advance()

    monkeypatch.setattr(PatchLoader, "replacement", hang_with_every_lock)
    other = threading.Thread(target=work)
    other.start()
    try:
        assert is_loading.wait(60) and imports.is_watched("toy.half_done")
        monkeypatch.setattr(PatchLoader, "replacement", load)
        monkeypatch.setattr(imports, "_stacks", dict(imports._stacks))  # The thread is not really gone.
        process.after_fork()
        slot = process.status.slot_of(process.states.plan.patches[0])
        for lock in (process._planning, slot.lock, slot.sweeper.lock):
            assert lock.acquire(blocking=False)
            lock.release()
        assert not imports.is_watched("toy.half_done") and not slot.loading_threads
        process.scheduler.advance()
        assert states(process) == ["applied"] and toy.f() == "new"
    finally:
        monkeypatch.undo()
        may_end.set()
        other.join()
