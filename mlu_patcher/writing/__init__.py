"""Writing users' files: drafts, the undo file, and edits of YAML that keep its layout."""
