"""Has programs check and load their configuration files."""
