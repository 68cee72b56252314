"""The built-in kinds of node resource, one folder each. `lifecycle.sdk.kind` has the contract."""
