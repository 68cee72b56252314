"""Slurm's part of scheduling."""
