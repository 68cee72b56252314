"""A package, so that the control plane stops after its last test."""
