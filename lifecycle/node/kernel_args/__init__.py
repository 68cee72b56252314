"""The kernel's command line."""
