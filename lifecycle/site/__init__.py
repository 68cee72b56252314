"""Reads and validates a site's files. Start at `loader.py`."""
