"""Installs Kubernetes with kubeadm, for the bootstrap stage."""
