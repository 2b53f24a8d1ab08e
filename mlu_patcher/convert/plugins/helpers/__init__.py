"""Finding out what a plugin's own patching helpers do, by following their code with names in place of objects."""
