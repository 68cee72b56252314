# Three stages that wrap a playbook, a Nornir task and a Pulumi program. See docs/how-to/own-stages.md.
name: own-stages

# `lifecycle lab up` writes both files.
ssh: {config: .lifecycle/lab/ssh_config, key: .lifecycle/lab/id_ed25519, jump: lab-gateway, user: root}

nodes:
  head: {address: 10.77.0.10}
  gpu[01-02]: {address: "10.77.0.[11-12]", groups: [gpu]}

switches:
  leaf1: {address: 10.77.2.11, role: leaf}
