import collections
import functools
import types

import pytest

from mlu_patcher.runtime.references.search import has_unknown_holders
from mlu_patcher.runtime.references.sweep import Followers, ReferenceUpdate, Sweeper


class New: ...


def sweep(old, new, followers=None, sweeper=None):
    followers, sweeper = followers or Followers(), sweeper or Sweeper()
    update = ReferenceUpdate(old, new, "toy.a", followers, {id(old), id(new)})
    sweeper.queue(followers, update)
    sweeper.run()
    return update


@pytest.mark.parametrize(("levels", "follows"), [(1, True), (4, True), (6, True), (7, False)])
def test_the_depth_is_the_documented_one(module, levels, follows):
    toy = module(f"class Old: ...\nHELD = {'[' * levels}Old{']' * levels}")
    sweep(toy.Old, New)
    assert (functools.reduce(lambda held, _: held[0], range(levels), toy.HELD) is New) is follows


Pair = collections.namedtuple("Pair", "first second")
CONTAINERS = {
    "value": (lambda it: {"k": it}, lambda held: held["k"]),
    "key and value": (lambda it: {it: it}, lambda held: held[next(iter(held))]),
    "ordered key": (lambda it: collections.OrderedDict({it: 0, 1: 1}), lambda held: next(iter(held))),
    "set": (lambda it: {it}, lambda held: next(iter(held))),
    "frozenset": (lambda it: frozenset([it]), lambda held: next(iter(held))),
    "named tuple": (lambda it: Pair(it, (it,)), lambda held: held.second[0]),
    "proxy": (lambda it: types.MappingProxyType({"k": it}), lambda held: held["k"]),
    "partial": (lambda it: functools.partial(dict, k=it), lambda held: held()["k"]),
    "default": (lambda it: lambda it=it: it, lambda held: held()),
    "closure": (lambda it: lambda: it, lambda held: held()),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_each_container_follows_and_ends_as_the_object_that_it_was(module, container):
    keep, get = CONTAINERS[container]
    toy, other = module("class Old: ..."), module("", "toy.b")
    old, followers = toy.Old, Followers()
    toy.HELD = other.HELD = before = keep(old)
    sweep(old, New, followers)
    assert get(toy.HELD) is get(other.HELD) is New
    sweep(New, old, followers)
    assert get(toy.HELD) is old and toy.HELD is other.HELD is before


def test_what_is_reserved_or_exempt_or_a_strangers_stays(module):
    toy, stranger = module("class Old: ...\nRESERVED = SAVED = COPY = Old"), module("", "stranger")
    old, followers, sweeper = toy.Old, Followers(), Sweeper()
    stranger.TABLE = [old]
    sweeper.reserved.add((id(vars(toy)), "RESERVED"))
    followers.exempt.add((id(vars(toy)), "SAVED"))
    sweep(old, New, followers, sweeper)
    assert (toy.RESERVED, toy.SAVED, stranger.TABLE[0], toy.COPY) == (old, old, old, New)


def test_an_instance_and_an_unchangeable_holder_are_named(module):
    toy = module("class Old: ...\nclass Fixed(tuple): ...\nONE = {'k': Old()}\nTWO = Fixed([Old])")
    messages = sorted(objection.message for _, objection in sweep(toy.Old, New).stale)
    assert [message.split(" holds")[0] for message in messages] == ["`toy.a:ONE` already", "`toy.a:TWO`"]


def test_counting_references_misses_no_holder():
    values = [lambda: None]
    known, unknown = {"ours": values[0]}, []
    assert not has_unknown_holders(values, [known])
    unknown.append(values[0])
    assert has_unknown_holders(values, [known]) and not has_unknown_holders(values, [known, unknown])
