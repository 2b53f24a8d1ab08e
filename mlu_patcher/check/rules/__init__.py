"""One module for each way in which a release breaks code, as far as the resolver can tell without types."""
