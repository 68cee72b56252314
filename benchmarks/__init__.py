"""Times `lifecycle` and its peers on the same jobs and the same hosts. Run it with `make bench`."""
