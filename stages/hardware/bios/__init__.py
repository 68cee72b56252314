"""Plans, applies and rolls back BIOS settings. The Redfish requests are in `bmc`."""
