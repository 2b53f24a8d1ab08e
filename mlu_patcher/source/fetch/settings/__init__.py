"""What pip and uv are set to do on this machine."""
