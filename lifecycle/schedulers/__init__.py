"""The built-in workload schedulers. Each package has its client, its drains, its bootstrap and its tenants."""
