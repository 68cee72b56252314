"""`lifecycle worker`: runs one zone's share of every scan and change, on a machine near its devices."""
