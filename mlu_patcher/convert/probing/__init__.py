"""`probe`: a run of a plugin in a child process. All modules here but `probe` and `copies` run in that child."""
