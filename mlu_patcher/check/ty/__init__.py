"""What takes type inference to find. ty does the inferring, on both releases, and the difference is kept."""
