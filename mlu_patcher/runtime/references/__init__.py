"""Finding who holds an object, and making them hold another."""
