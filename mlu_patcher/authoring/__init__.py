"""new, import and rebase: the only code that writes users' files."""
