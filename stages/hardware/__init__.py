"""The hardware stage."""
