"""Patches a toy package while torch.compile and torch's operator table hold it. Takes the patch set."""

import os
import sys

import torch
import toy

import mlu_patcher


def main():
    x, layer = torch.zeros(1), toy.Mixed()
    held = {"act": toy.act, "method": toy.Layer.scale}  # Local, so that they stay the old objects.
    ways = {
        "function": lambda x: held["act"](x),
        "keyword": lambda x: held["act"](x, by=1),
        "method": lambda x: held["method"](layer, x),
        "inherited": lambda x: layer.forward(x),
        "property": lambda x: x + layer.size,
        "operator": lambda x: torch.ops.toy.op(x),
        "operator by name": toy.op,
    }
    compiled = {name: torch.compile(way, backend="aot_eager", fullgraph=True) for name, way in ways.items()}
    compiled["compiled earlier"] = toy.compiled

    def results():
        return {name: int(function(x)) for name, function in compiled.items()}

    stock = dict.fromkeys(compiled, 1) | {"inherited": 2}
    assert results() == stock
    for tracking in ("0", "1"):
        os.environ["MLU_PATCHER_TRACK_CALLS"] = tracking
        with mlu_patcher.applied(sys.argv[1]):
            assert (seen := results()) == {name: value + 100 for name, value in stock.items()}, seen
            print("RESULT", {(r.state, r.called) for r in mlu_patcher.status() if r.set == "set"})
        if tracking == "1":  # torch does not guard on which function a method is, only on what that calls.
            torch.compiler.reset()
        assert (seen := results()) == stock, seen


main()
