"""The fabric stage."""
