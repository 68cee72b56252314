# The lab's site. `lifecycle lab up` builds what is declared here.
name: lab

# The lab writes both files. While it is down they are missing, so no command sends anything to these addresses.
ssh: {config: .lifecycle/lab/ssh_config, key: .lifecycle/lab/id_ed25519, jump: lab-gateway, user: root}

nodes:
  head:
    address: 10.77.0.10
    rack: r1
    groups: [control]
    bmc: {url: "https://10.77.1.10", user: admin, password: "file:.lifecycle/lab/bmc-password"}
  gpu[01-04]:
    address: 10.77.0.[11-14]
    rack: r1
    groups: [gpu]
    bmc: {url: "https://10.77.1.[11-14]", user: admin, password: "file:.lifecycle/lab/bmc-password"}

switches:
  spine[1-2]: {address: "10.77.2.[1-2]", role: spine}
  leaf[1-2]: {address: "10.77.2.[11-12]", role: leaf, rack: r1}
