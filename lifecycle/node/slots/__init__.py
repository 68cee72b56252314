"""The two image slots of a node's disk."""
