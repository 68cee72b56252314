"""One package for each workload scheduler, with its client, drains, bootstrap and tenants."""
