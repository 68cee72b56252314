"""Handles what the other modules log: masks the secrets in it, and stores each run's log."""
