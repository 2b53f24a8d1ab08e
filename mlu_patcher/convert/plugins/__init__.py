"""Monkey-patching code in, manifests out."""
