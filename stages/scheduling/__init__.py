"""The scheduling stage."""
