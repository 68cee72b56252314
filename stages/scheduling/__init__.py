"""The scheduling stage."""

ORDER_VARIABLE = "LIFECYCLE_SLURM_ORDER"
"""Names the file in which the owner tells the provider plugin where Slurm is, and what it may change there."""
