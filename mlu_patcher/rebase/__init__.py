"""`rebase --in-place`: carrying a whole plugin to another vLLM, and leaving the old one behind."""
