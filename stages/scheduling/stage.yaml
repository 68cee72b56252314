summary: Slurm's partitions and their limits
owner: pulumi
source: scheduling.yaml
scope: cluster
needs: [bootstrap]
way_back: the earlier inputs, applied again
