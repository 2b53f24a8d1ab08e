"""Arguments and output; no logic."""
