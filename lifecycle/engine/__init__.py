"""Plans, applies and rolls back stages, without knowing any by name."""
