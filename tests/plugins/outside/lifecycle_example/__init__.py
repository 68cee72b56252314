"""An example of a package that extends lifecycle. It imports only `lifecycle.sdk`, `lifecycle.node` and pydantic."""
