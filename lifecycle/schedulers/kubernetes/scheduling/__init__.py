"""Manages Kubernetes objects, tenants, and the nodes' labels and taints, for the scheduling stage."""
