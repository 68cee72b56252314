"""Slurm's commands, configuration and health check."""
