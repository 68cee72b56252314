"""Work on single servers: acceptance tests, replacement and retirement."""
