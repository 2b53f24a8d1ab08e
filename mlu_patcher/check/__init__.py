"""A plan and a source in, findings out."""
