"""One module for each kind of target. `kinds` has the table, and `base` says what a kind can do."""
