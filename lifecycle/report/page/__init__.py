"""The web page: one document, for `serve` and for a file."""
