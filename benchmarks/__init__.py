"""Times `lifecycle`, its peers and bare SSH against the same hosts. Run it with `make bench`."""
