"""Checks everything that the commands depend on, and writes bug reports. It changes nothing on a device."""
