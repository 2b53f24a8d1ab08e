"""Defaults that never arrive, because an entry point of vLLM passes one of its own."""
