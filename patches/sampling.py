"""Random draws for speculative decoding."""

import torch


def generate_uniform_probs(
    num_tokens: int,
    num_draft_tokens: list[int],
    generators: dict[int, torch.Generator],
    device: torch.device,
) -> torch.Tensor:
    draws = torch.rand(num_tokens, dtype=torch.float32, device=device)
    by_request = draws[: sum(num_draft_tokens)].split(num_draft_tokens) if num_draft_tokens else ()
    for request, share in enumerate(by_request):
        # A request with nothing drafted must not advance its generator.
        if len(share) and generators.get(request) is not None:
            share.uniform_(generator=generators[request])
    return draws
