"""Users' authorized keys."""
