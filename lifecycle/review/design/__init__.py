"""The model of inventory/design.yaml, and its field types."""
