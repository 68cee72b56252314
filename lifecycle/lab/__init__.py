"""A virtual cluster that is built from a site's files. Only the lab's own commands import this package."""
