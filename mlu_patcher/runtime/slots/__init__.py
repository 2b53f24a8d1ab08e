"""Which patches lie on each target, and putting them in and taking them out."""
