"""The compiled kernels of vLLM's CPU worker in plain torch: enough for greedy, causal decoding."""

import torch
from torch.nn import functional


def kernel(function):
    setattr(torch.ops._C, function.__name__, function)


def spans(values, query_starts):
    """Each request's position in the batch, its value, and where its tokens start and end."""
    starts = query_starts.tolist()
    return [(row, value, starts[row], starts[row + 1]) for row, value in enumerate(values.tolist())]


@kernel
def get_scheduler_metadata(*args, **kwargs):
    return torch.empty(0)


@kernel
def init_cpu_memory_env(*args):
    pass


@kernel
def gelu_new(out, x):
    out.copy_(functional.gelu(x, approximate="tanh"))


@kernel
def cpu_attn_reshape_and_cache(key, value, key_cache, value_cache, slots, *args):
    tokens, block_size = (slots >= 0).nonzero()[:, 0], key_cache.shape[2]
    blocks, offsets = slots[tokens] // block_size, slots[tokens] % block_size
    key_cache[blocks, :, offsets] = key[tokens]
    value_cache[blocks, :, offsets] = value[tokens]


@kernel
def cpu_attention_with_kv_cache(query, key_cache, value_cache, out, query_starts, lengths, scale, causal, alibi, *rest):
    assert causal and alibi is None
    table, block_size = next(x for x in rest if isinstance(x, torch.Tensor)), key_cache.shape[2]
    for row, length, start, end in spans(lengths, query_starts):
        blocks = table[row, : -(-length // block_size)].long()
        key, value = (cache[blocks].transpose(0, 1).flatten(1, 2)[:, :length] for cache in (key_cache, value_cache))
        mask = torch.ones(end - start, length, dtype=torch.bool).tril(length - (end - start))
        heads = query[start:end].transpose(0, 1)
        attended = functional.scaled_dot_product_attention(heads, key, value, mask, scale=scale, enable_gqa=True)
        out[start:end] = attended.transpose(0, 1)


# Only vLLM 0.36.0's runner needs the rest.


@kernel
def gather_block_table_cpu(table, out, requests, block_counts, padded):
    for row, request in enumerate(requests.tolist()):
        count = int(block_counts[request])
        out[row, :count] = table[request, :count]


@kernel
def compute_slot_mapping_cpu(table, slots, requests, query_starts, positions, block_size, enabled, padding):
    slots.fill_(padding)
    for _, request, start, end in spans(requests, query_starts):
        if enabled and request >= 0:
            own = positions[start:end]
            slots[start:end] = table[request, own // block_size].long() * block_size + own % block_size


@kernel
def prepare_prefill_inputs_cpu(ids, upcoming, requests, query_starts, tokens, prompt_lengths, computed):
    for _, request, start, end in spans(requests, query_starts):
        done = int(computed[request])
        if done < prompt_lengths[request]:
            ids[start:end] = tokens[request, done : done + end - start]


@kernel
def prepare_pos_seq_lens_cpu(requests, query_starts, computed, positions, lengths):
    lengths.zero_()
    for row, request, start, end in spans(requests, query_starts):
        done = int(computed[request])
        lengths[row] = done + end - start
        positions[start:end] = torch.arange(done, done + end - start)


@kernel
def combine_sampled_and_draft_tokens_cpu(
    ids, requests, last, query_starts, lengths, prompt_lengths, draft, cu, count, new
):
    assert count == len(requests)
    for row, request, _, end in spans(requests, query_starts):
        if lengths[row] > prompt_lengths[request]:
            ids[end - 1] = int(last[request])
    return query_starts[1 : count + 1].long() - 1


@kernel
def post_update_cpu(requests, computed, last, bins, sampled, sampled_counts, rejected, query_starts, tokens, totals):
    for row, request in enumerate(requests.tolist()):
        if request < 0:
            continue
        for token in sampled[row, : int(sampled_counts[row])].tolist():
            tokens[request, int(totals[request])] = last[request] = token
            totals[request] += 1
            if bins is not None:
                bins[request, token] += 1
        scheduled = 0 if query_starts is None else query_starts[row + 1] - query_starts[row]
        computed[request] += scheduled - rejected[row]


@kernel
def gumbel_sample_cpu(logits, *args):
    return logits.argmax(-1)
