"""`export`: patches as a diff on vLLM."""
