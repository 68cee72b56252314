"""Counts the GPUs that are lost with a node, rack, leaf, rail or spine, and finds controllers that fail together."""

from collections import Counter
from collections.abc import Collection, Iterator

from lifecycle.names import count_of, fold
from lifecycle.review.cluster import NO_GPUS, Cluster
from lifecycle.review.formatting import number, percent
from lifecycle.review.judgement import Judgement, exceeds, judge, not_reviewed
from lifecycle.schedulers.kubernetes.bootstrap.cluster import kubernetes_access

_REMEDIES = {
    "node": "Add nodes, so that each is a smaller share.",
    "rack": "Spread nodes and switches over more racks.",
    "leaf": "Spread the nodes over more leaves.",
    "rail": "Give nodes more rails.",
    "spine": "Spread the uplinks over more spines.",
}
CONTROLLERS = "failure.controllers"
RULES = (*(f"failure.{domain}" for domain in _REMEDIES), CONTROLLERS)
_Loss = tuple[float, str]
"""The number of GPUs that are lost, and the calculation."""


def rules(cluster: Cluster) -> Iterator[Judgement]:
    site, topology = cluster.site, cluster.topology
    losses: dict[str, dict[str, _Loss]] = {domain: {} for domain in _REMEDIES}
    if cluster.gpus:
        losses["node"] = {
            node: (node_type.gpus, f"its {node_type.gpus} GPUs") for node, node_type in cluster.types.items()
        }
        if cluster.types.keys().isdisjoint(cluster.unracked):
            losses["rack"] = {rack: _lost_with(cluster, members) for rack, members in cluster.racks.items()}
    if cluster.gpus and topology:
        for name, switch in site.switches.items():
            losses[switch.role][name] = _lost_with(cluster, [name])
        cabled = sum(cluster.gpus_of(node) for node in site.nodes if topology.links_of(node))
        rails = topology.intent.rail_names
        how = f"{cabled} GPUs / {count_of(len(rails), 'rail')}; every job across nodes is hit"
        losses["rail"] = dict.fromkeys(rails, (cabled / len(rails), how))
    for domain, by_name in losses.items():
        alike: dict[_Loss, list[str]] = {}
        for name, loss in by_name.items():
            alike.setdefault(loss, []).append(name)
        yield from (
            _judge_loss(cluster, domain, names, loss) for loss, names in alike.items() if loss[0] or domain == "spine"
        )
        if not by_name and not (domain == "spine" and cluster.gpus and topology):
            what = "the nodes' `rack` in site.yaml" if domain == "rack" else "the cabling in fabric.yaml"
            yield not_reviewed(f"failure.{domain}", what if cluster.gpus else NO_GPUS)
    yield _controllers(cluster)


def _lost_with(cluster: Cluster, devices: Collection[str]) -> _Loss:
    """Returns the GPUs in these devices, those whose rail ends at one, and those that are cut off from the rest."""
    site, topology, gone = cluster.site, cluster.topology, set(devices)
    own = sum(map(cluster.gpus_of, gone))
    parts, lost = [f"{own} GPUs of its own"] if own else [], float(own)
    if topology:
        rails = len(topology.intent.rail_names)
        leaves = [name for name in gone if name in site.switches and site.switches[name].role == "leaf"]
        far_ends = (link.b.device for leaf in leaves for link in topology.links_of(leaf))
        cut = Counter(node for node in far_ends if node in cluster.types and node not in gone)
        behind = sum(cluster.gpus_of(node) * cables / rails for node, cables in cut.items())
        if cut:
            parts.append(
                f"{number(behind)} on {cut.total()} cables to {count_of(len(cut), 'node')}, with {rails} rails each"
            )
        lost += behind
        spines = gone.intersection(topology.spines)
        if spines and spines == set(topology.spines):
            units = [
                sum(cluster.gpus_of(node) * (1 - cut[node] / rails) for node in unit if node not in gone)
                for unit in topology.units
            ]
            parts += [f"{number(sum(units) - max(units))} outside the largest unit, as no spine is left"]
            lost += sum(units) - max(units)
        elif spines:
            share = len(spines) / len(topology.spines)
            parts += [f"0 through spines, but {len(spines)}/{len(topology.spines)} = {percent(share)} of the bisection"]
    return lost, " + ".join(parts)


def _judge_loss(cluster: Cluster, domain: str, names: list[str], loss: _Loss) -> Judgement:
    (lost, how), most = loss, cluster.design.failure.max_loss
    share = lost / cluster.gpus
    return judge(
        f"failure.{domain}",
        names,
        f"losing one takes {number(lost)} of {cluster.gpus:,} GPUs",
        [how, f"{number(lost)} / {cluster.gpus:,} = {percent(share)}, against at most {percent(most)}"],
        _REMEDIES[domain] if exceeds(share, most) else None,
        gpus=lost,
        share=share,
    )


def _controllers(cluster: Cluster) -> Judgement:
    site, stated = cluster.site, cluster.design.failure.controllers
    slurm_configs = (cluster.slurm, site.schedulers.get("slurm"), site.configs.get("scheduling"))
    slurm = next((config.controller for config in slurm_configs if config), None)
    kubernetes = kubernetes_access(site)
    roles = [
        (role, name) for role, name in (("Slurm", slurm), ("Kubernetes", kubernetes and kubernetes.controller)) if name
    ]
    known = {node for _, node in roles}
    roles += [("a controller", node) for node in (site.select(stated) if stated else ()) if node not in known]
    if not roles:
        return not_reviewed(CONTROLLERS, "a scheduler, or `controllers` under `failure`")
    members: dict[str, list[str]] = {}
    for role, node in roles:
        links = cluster.topology.links_of(node) if cluster.topology else []
        leaves = {link.b.device for link in links}
        domains = [f"node {node}", f"rack {rack}"] if (rack := site.nodes[node].rack) else [f"node {node}"]
        for domain in (*domains, *(f"leaf {leaf}" for leaf in leaves if len(leaves) == 1)):
            members.setdefault(domain, []).append(f"{role} on {node}")
    shared = {domain: controllers for domain, controllers in members.items() if len(controllers) > 1}
    nodes = list(dict.fromkeys(node for _, node in roles))
    if not shared and len(nodes) > 1 and (unplaced := [node for node in nodes if not site.nodes[node].rack]):
        return not_reviewed(CONTROLLERS, f"the `rack` of {fold(unplaced)}", nodes)
    arithmetic = [
        f"{domain} has {len(controllers)} of {len(roles)}: {', '.join(controllers)}"
        for domain, controllers in (shared or members).items()
    ]
    summary = f"controllers share {', '.join(shared)}" if shared else "no two controllers share a node, rack or leaf"
    remedy = "Put them on different nodes, in different racks." if shared else None
    return judge(CONTROLLERS, nodes, summary, arithmetic, remedy, shared=list(shared))
