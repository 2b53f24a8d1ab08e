"""The kinds of target. `base` says what a kind can do, and `kinds` has the table of them."""
