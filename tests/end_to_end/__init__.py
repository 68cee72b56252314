"""A package, so that the shared lab goes down after its last test."""
