"""A simulated BMC, which speaks Redfish."""
