# Cabling, addresses and AS numbers all follow from these lines.
nodes: gpu
rails: 2
mtu: 9000
