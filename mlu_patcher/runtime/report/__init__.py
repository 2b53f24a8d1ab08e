"""What has become of each patch, and telling the user."""
