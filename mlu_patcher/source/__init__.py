"""A vLLM's source without running it: fetch, cache, resolve a name."""
