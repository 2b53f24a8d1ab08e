"""Code that was copied from vLLM, found by its likeness, and whether its original has changed."""
