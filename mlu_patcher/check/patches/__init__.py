"""The checks of one patch: its target, its replacement, its edits, and what it does to other patches."""
