# Four servers and their BMCs on one unmanaged switch, with `lifecycle` running on node1. See docs/how-to/small-lab.md.
# Replace the addresses with your own. The switch needs no entry, since nothing logs in to it.
name: small-lab

ssh: {user: root, key: keys/id_ed25519}

nodes:
  node[1-4]:
    address: 192.0.2.[11-14]
    bmc: {url: "https://192.0.2.[111-114]", user: admin, password: "env:BMC_PASSWORD"}
