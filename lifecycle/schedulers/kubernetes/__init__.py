"""Kubernetes: its API client, drains and canary jobs, and its parts of the bootstrap and scheduling stages."""
