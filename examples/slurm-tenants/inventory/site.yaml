# Two teams on one Slurm cluster, with accounting. See docs/reference/slurm.md. `lifecycle lab up` builds it.
name: slurm-tenants

ssh: {config: .lifecycle/lab/ssh_config, key: .lifecycle/lab/id_ed25519, jump: lab-gateway, user: root}

nodes:
  head: {address: 10.77.0.10}
  gpu[01-03]:
    address: 10.77.0.[11-13]
    groups: [gpu]
    bmc: {url: "https://10.77.1.[11-13]", user: admin, password: "file:.lifecycle/lab/bmc-password"}
