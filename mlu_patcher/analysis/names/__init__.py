"""What a name in a release is, from source alone."""
