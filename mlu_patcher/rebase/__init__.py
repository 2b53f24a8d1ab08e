"""`rebase`: carrying a plugin to another vLLM, in place or as variants."""
