"""What a plugin's files say, whichever release they are checked against."""
