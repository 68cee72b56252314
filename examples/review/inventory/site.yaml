# A pod that is yet to be built. `lifecycle review` finds too few uplinks, and all switches in one rack, which is waived.
# See docs/how-to/design-review.md.
name: review

nodes:
  head: {address: 192.0.2.10, rack: net1}
  gpu[01-04]: {address: "192.0.2.[11-14]", rack: r1, groups: [gpu]}
  gpu[05-08]: {address: "192.0.2.[15-18]", rack: r2, groups: [gpu]}
  gpu[09-12]: {address: "192.0.2.[19-22]", rack: r3, groups: [gpu]}
  gpu[13-16]: {address: "192.0.2.[23-26]", rack: r4, groups: [gpu]}

switches:
  spine[1-2]: {role: spine, platform: infiniband, rack: net1}
  leaf[01-16]: {role: leaf, platform: infiniband, rack: net1}
