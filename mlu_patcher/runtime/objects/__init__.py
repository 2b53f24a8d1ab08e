"""What Python can tell about live functions, classes and modules, and do to them. Knows of no patches."""
