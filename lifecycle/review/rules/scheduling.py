"""Checks that the scheduler starts all parts of a job together, and places them close to each other."""

from collections.abc import Iterator

from lifecycle.review.cluster import Cluster
from lifecycle.review.judgement import Judgement, judge, not_reviewed

GANG, TOPOLOGY = "scheduling.gang", "scheduling.topology"
_GANG_GROUPS = ("kueue.x-k8s.io", "scheduling.volcano.sh", "scheduling.run.ai", "scheduling.x-k8s.io")


def rules(cluster: Cluster) -> Iterator[Judgement]:
    if not (cluster.has_slurm or cluster.has_kubernetes):
        yield from (not_reviewed(rule, "a scheduler, in bootstrap.yaml or site.yaml") for rule in (GANG, TOPOLOGY))
    if cluster.has_slurm:
        yield judge(GANG, ["slurm"], "a job gets all its nodes or none", ["Slurm allocates a job as a whole"], None)
        remedy = "Remove `TopologyPlugin` from `slurm.settings`."
        yield _topology(cluster, "slurm", cluster.slurm_knows_topology if cluster.slurm else None, remedy)
    if cluster.has_kubernetes:
        yield _gang(cluster)
        remedy = "Declare a Kueue Topology over the label lifecycle/rail-0, and a flavor that uses it."
        yield _topology(cluster, "kubernetes", cluster.kubernetes_knows_topology, remedy)


def _gang(cluster: Cluster) -> Judgement:
    # Only objects count. A CRD alone admits no job.
    queues = [manifest for manifest in cluster.objects if manifest["apiVersion"].partition("/")[0] in _GANG_GROUPS]
    gpus = sum(map(cluster.gpus_of, cluster.in_kubernetes))
    if queues:
        how = f"{len(queues)} objects of Kueue or another gang scheduler are declared"
        return judge(GANG, ["kubernetes"], "a job is admitted as a whole", [how], None, idle_gpus=0)
    how = f"two jobs that each need {gpus} GPUs can each get {gpus // 2}, and both wait for ever"
    remedy = "Install Kueue, and set `kueue: true` in scheduling.yaml."
    arithmetic = ["0 objects of Kueue or another gang scheduler are declared", *([how] if gpus > 1 else [])]
    return judge(GANG, ["kubernetes"], "pods are placed one by one", arithmetic, remedy, idle_gpus=gpus)


def _topology(cluster: Cluster, scheduler: str, knows: bool | None, remedy: str) -> Judgement:
    if not cluster.topology or knows is None:
        return not_reviewed(
            TOPOLOGY,
            "Slurm's settings in bootstrap.yaml" if cluster.topology else "the cabling in fabric.yaml",
            [scheduler],
        )
    sizes = [len(unit) for unit in cluster.topology.units]
    nodes = sum(sizes)
    apart = 1 - sum(size * (size - 1) for size in sizes) / (nodes * (nodes - 1)) if nodes > 1 else 0
    how = f"of {nodes} nodes in {len(sizes)} units, two that are chosen at random share no leaf {apart:.0%} of the time"
    summary = "it places jobs by leaf" if knows else "it does not know which nodes share a leaf"
    return judge(TOPOLOGY, [scheduler], summary, [how], remedy if apart and not knows else None, apart=apart)
