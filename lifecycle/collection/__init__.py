"""The task `lifecycle.node.resources`, with which the kinds serve in users' own playbooks. It needs no site."""
