"""The plan applied to a live process."""
