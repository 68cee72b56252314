"""Simulators for the programs of a GPU node. They run on nodes, and import only each other and the standard library."""
