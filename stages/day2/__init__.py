"""The day2 stage."""
