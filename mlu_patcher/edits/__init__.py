"""Source text and edits in, edited text out. The runtime, `check` and the commands that write all edit through this."""
