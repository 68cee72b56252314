"""`lifecycle worker`: carries out one zone's shards, near its devices."""
