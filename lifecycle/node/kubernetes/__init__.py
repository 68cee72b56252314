"""A node's part in a Kubernetes cluster."""
