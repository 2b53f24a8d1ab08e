"""`import --probe`: the changes that a run has seen as sites, and the run that verifies their conversion."""
