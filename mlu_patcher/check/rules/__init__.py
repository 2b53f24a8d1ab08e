"""One module for each way in which a release breaks code. Its docstring is its entry in docs/findings.md."""
