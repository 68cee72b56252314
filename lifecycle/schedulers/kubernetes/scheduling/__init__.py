"""Kubernetes' part of scheduling."""
