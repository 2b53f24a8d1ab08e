"""`shrink`: a replacement that is a copy of upstream becomes edits."""
