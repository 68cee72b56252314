"""Reads the hosts and groups of other tools' inventories, and turns them into a site's devices."""
