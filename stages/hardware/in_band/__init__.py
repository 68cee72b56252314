"""In-band validation, over SSH: a node's GPUs, their driver and links, its RDMA ports and its kernel log."""
