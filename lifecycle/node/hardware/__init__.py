"""In-band checks and acceptance tests."""
