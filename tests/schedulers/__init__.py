"""A package, so that the one below it has its full name."""
