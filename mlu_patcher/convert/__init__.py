"""`new`, `import` and `shrink`: from other forms of a change to a manifest."""
