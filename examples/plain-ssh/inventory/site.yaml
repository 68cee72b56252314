# Ordinary hosts that you can already reach with `ssh`. Replace the addresses with your own.
name: plain-ssh

# What is left out here comes from ~/.ssh/config and the SSH agent. A user other than root needs sudo.
ssh: {user: admin}

nodes:
  login:
    address: 192.0.2.10
  # The two ranges pair up: gpu01 is 192.0.2.11, gpu02 is 192.0.2.12, and so on.
  gpu[01-04]:
    address: 192.0.2.[11-14]
    groups: [gpu]
