"""Checking the patches that decide what source a module runs: edits, and whole modules."""
