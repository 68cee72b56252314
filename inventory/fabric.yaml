# Cabling, addresses and AS numbers all follow from these lines.
nodes: gpu
rails: 2
mtu: 9000

# FRR has no PFC, and the lab's switches have no buffers to pause, so nothing here is lossless.
roce: {accept_lossy: true}

# Virtual ports count at once, where a switch polls its ASIC every few seconds.
checks: {window: 0.2s}
