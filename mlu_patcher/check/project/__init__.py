"""The project in the working directory, read from its build files without building it."""
