"""The one model that every command reads: a project, a release, and an upgrade from one release to another."""
