summary: Leaf-spine eBGP with ECMP and jumbo frames
owner: nornir
source: fabric.yaml
scope: switch
needs: [hardware]
way_back: the earlier config, under a confirm timer
