"""A module for each kind of thing that a `find` can be: how it is found, and how new code goes in there."""
