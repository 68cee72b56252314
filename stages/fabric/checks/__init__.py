"""Checks that the fabric works as its intent says. The checks use only `Driver`, so they serve all platforms."""
