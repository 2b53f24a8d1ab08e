"""Seeing modules load, and deciding when each patch goes in."""
