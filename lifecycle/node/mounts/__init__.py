"""Mounts and their lines in fstab."""
