"""Kubernetes' part of bootstrap."""
