"""Partitions, reservations and accounting, on Slurm's controller."""
