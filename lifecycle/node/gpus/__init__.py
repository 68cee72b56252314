"""The GPUs' settings and MIG instances."""
