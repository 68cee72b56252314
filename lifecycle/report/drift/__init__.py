"""One drift report, in every format."""
