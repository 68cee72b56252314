"""Slurm's part of bootstrap."""
