"""Getting a vLLM's source files: from an index, an archive or git."""
