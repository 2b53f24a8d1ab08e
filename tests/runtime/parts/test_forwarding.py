import asyncio
import inspect
import traceback

import pytest

from mlu_patcher.runtime.objects.descriptors import decorator_chain
from mlu_patcher.runtime.objects.forwarding import Forwarder, is_forwarding, redirect_for


def test_every_kind_of_parameter_is_passed_on_with_the_destinations_defaults(module):
    toy = module("def outer(x):\n    def f(a, b=1): return x\n    return f\nf = outer('old')")

    def destination(a, /, b=2, *rest, c, d=4, **more):
        return a, b, rest, c, d, more

    before = dict(vars(toy))
    forwarder = Forwarder(toy.f)
    forwarder.aim(destination)
    assert toy.f(0, c=3) == (0, 2, (), 3, 4, {})
    assert toy.f(0, 1, 2, c=3, d=5, a=6) == (0, 1, (2,), 3, 5, {"a": 6})
    assert is_forwarding(toy.f) and forwarder.pristine(0) == "old"
    forwarder.restore()
    assert (toy.f(0), str(inspect.signature(toy.f)), vars(toy)) == ("old", "(a, b=1)", before)


def test_a_forwarder_stays_the_same_sort_of_function(module):
    toy = module("def generator(): yield\nasync def coroutine(): ...\nasync def stream(): yield")

    def generator():
        return (yield "first")

    async def stream():
        try:
            yield (yield "first")
        except KeyError:
            yield "caught"

    async def drive():
        items = toy.stream()
        return [
            await items.asend(None),
            await items.asend("sent"),
            await items.athrow(KeyError()),
            await toy.coroutine(),
        ]

    Forwarder(toy.generator).aim(generator)
    Forwarder(toy.stream).aim(stream)
    Forwarder(toy.coroutine).aim(lambda: asyncio.sleep(0, "awaited"))
    assert inspect.isgeneratorfunction(toy.generator) and next(toy.generator()) == "first"
    assert inspect.isasyncgenfunction(toy.stream) and inspect.iscoroutinefunction(toy.coroutine)
    assert asyncio.run(drive()) == ["first", "sent", "caught", "awaited"]


def test_a_traceback_shows_only_the_destinations_file(module):
    def fails():
        raise KeyError

    toy = module("def f(): ...")
    Forwarder(toy.f).aim(fails)
    with pytest.raises(KeyError) as caught:
        toy.f()
    assert [frame.line for frame in traceback.extract_tb(caught.tb)][1:] == ["def fails():", "raise KeyError"]


DECORATED = """
    import contextlib, functools
    def silent(function): return lambda: function() + "!"
    @silent
    @functools.cache
    def f(): return "old"
    def named(): ...
    derived = functools.cache(named)
    @contextlib.contextmanager
    def manager(): yield
"""


def test_a_redirect_takes_every_level_and_its_twin_takes_none(module):
    toy = module(DECORATED)
    redirect = redirect_for(decorator_chain(toy.f))
    assert [link() for link in redirect.links] == ["old!", "old", "old"]
    redirect.aim(lambda: "new")
    assert [link() for link in redirect.links] == ["new"] * 3
    assert [twin() for twin in redirect.twins] == ["old!", "old", "old"]
    redirect.restore()
    assert [link() for link in redirect.links] == ["old!", "old", "old"]


def test_what_is_no_level_of_the_function(module):
    toy = module(DECORATED)
    assert redirect_for(decorator_chain(toy.derived)) is None
    assert redirect_for(decorator_chain(toy.manager)).links == [toy.manager]
