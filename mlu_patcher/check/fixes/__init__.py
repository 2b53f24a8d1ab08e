"""The fixes that are large, or that several rules share. Only `rebase` imports them."""
