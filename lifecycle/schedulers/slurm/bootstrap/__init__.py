"""Installs and configures Slurm, for the bootstrap stage."""
