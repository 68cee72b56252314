"""Kubernetes' API, and the cluster as a scheduler."""
