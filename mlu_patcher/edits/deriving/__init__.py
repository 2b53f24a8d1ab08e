"""Working out the edits that turn one text into another, for `import`, `shrink` and `rebase`."""
