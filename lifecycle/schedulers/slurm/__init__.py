"""Slurm: its client for drains and canary jobs, and its parts of the bootstrap and scheduling stages."""
