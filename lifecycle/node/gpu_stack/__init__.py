"""Moves a node between releases of the GPU driver's packages."""
