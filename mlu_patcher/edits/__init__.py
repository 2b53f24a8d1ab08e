"""Source text and edits in, edited text out. The runtime, `check` and the authoring commands all edit through this."""
