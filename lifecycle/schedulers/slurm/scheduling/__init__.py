"""Manages Slurm's partitions, QOS, accounts and reservations, for the scheduling stage."""
