"""Getting a vLLM's source, and keeping it in the cache. None of it is run."""
