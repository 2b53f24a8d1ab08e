"""`import` of a diff or a fork: changes to vLLM's files become edits and modules."""
