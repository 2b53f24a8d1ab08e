"""The plan, applied to a live process. docs/development.md follows one patch through these folders."""
