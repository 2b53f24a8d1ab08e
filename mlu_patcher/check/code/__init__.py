"""Checking all of a plugin's Python against a release: imports, calls, attributes, subclasses and copies."""
