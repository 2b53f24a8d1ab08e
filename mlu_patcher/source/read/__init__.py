"""Reading source without running it: what each module binds, what a name is, and where it moved."""
