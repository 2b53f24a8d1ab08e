"""Prints a greedy completion from `LLM.generate`. Takes the model, the number of workers, and perhaps `compiled`."""

import sys

from vllm import LLM, SamplingParams

if __name__ == "__main__":
    limits = {"max_model_len": 128, "max_num_seqs": 4, "max_num_batched_tokens": 128, "num_gpu_blocks_override": 16}
    eager = {} if "compiled" in sys.argv[3:] else {"enforce_eager": True}
    llm = LLM(sys.argv[1], dtype="float32", **eager, tensor_parallel_size=int(sys.argv[2]), **limits)
    (output,) = llm.generate(["The capital of France is"], SamplingParams(temperature=0, max_tokens=12))
    print("RESULT", ascii(output.outputs[0].text))
