"""Runs one of vLLM's kernels, which unedited would give [3, 3]."""

import pkgutil
import sys

import torch
from triton.runtime.interpreter import InterpretedFunction

kernel = pkgutil.resolve_name(sys.argv[1])
assert type(kernel) is InterpretedFunction
if "expand" in sys.argv[1]:
    result = torch.zeros(2, dtype=torch.int32)
    kernel[(1,)](result, torch.tensor([3], dtype=torch.int32), torch.tensor([2]), -1, -1, MAX_NUM_TOKENS=2)
else:
    result = torch.full((2,), 6.0)
    kernel[(1, 1)](result, 2, torch.tensor([0]), torch.tensor([2.0]), 2, BLOCK_SIZE=2)
print("RESULT", result.int().tolist())
