"""A Redfish client that sends BMCs as few requests as it can. It is used through `lifecycle.access.bmc`."""
