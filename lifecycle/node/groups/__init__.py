"""Groups, local and in a directory."""
