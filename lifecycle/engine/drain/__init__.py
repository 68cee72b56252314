"""Takes nodes out of the scheduler's service, and returns them."""
