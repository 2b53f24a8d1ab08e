"""A three-way merge by syntax, which makes upstream's changes in a copy and keeps the copy's layout."""
