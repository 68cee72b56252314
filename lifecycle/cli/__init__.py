"""The commands, one in each file. Each parses its options, calls `lifecycle.api`, and prints the result."""
