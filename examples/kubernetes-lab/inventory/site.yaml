# A Kubernetes cluster for `lifecycle lab up`. See docs/how-to/lab.md.
name: kubernetes-lab

# The lab writes both files. While it is down they are missing, so no command sends anything to these addresses.
ssh: {config: .lifecycle/lab/ssh_config, key: .lifecycle/lab/id_ed25519, jump: lab-gateway, user: root}

nodes:
  head: {address: 10.77.0.10, rack: r1, groups: [control]}
  gpu[01-03]: {address: "10.77.0.[11-13]", rack: r1, groups: [gpu]}
