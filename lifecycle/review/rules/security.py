"""Images that can change under their name, tenants that can reach anything, and BMCs among the nodes."""

import base64
import contextlib
from collections.abc import Iterator
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from typing import Any

from lifecycle.kinds.kubernetes.probe import CNI_MANIFEST
from lifecycle.names import brief, fold
from lifecycle.review.cluster import Cluster
from lifecycle.review.judgement import Judgement, judge, lacking
from lifecycle.schedulers.kubernetes.bootstrap.overrides import yaml_mappings
from lifecycle.schedulers.kubernetes.scheduling.charts import can_render
from lifecycle.site.references import References

IMAGES, EGRESS, MANAGEMENT = "security.images", "security.egress", "security.management"
# Of a network that is not private, more than these bits is no longer a list of known services.
_MOST_HOST_BITS = {4: 16, 6: 96}
_USUAL_PREFIX = {4: 24, 6: 64}


def rules(cluster: Cluster) -> Iterator[Judgement]:
    yield from _images(cluster)
    yield from _egress(cluster)
    yield _management(cluster)


def _containers(value: Any) -> Iterator[str]:
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        if key in ("containers", "initContainers") and isinstance(inner, list):
            yield from (
                each["image"] for each in inner if isinstance(each, dict) and isinstance(each.get("image"), str)
            )
        else:
            yield from _containers(inner)


def _images(cluster: Cluster) -> Iterator[Judgement]:
    site, objects = cluster.site, list(cluster.objects)
    for document in cluster.desired.get("bootstrap", {}).values():
        if cni := document.get(("files", CNI_MANIFEST)):
            objects += yaml_mappings(base64.b64decode(cni.payload["content"]).decode(errors="replace"))
    images = dict.fromkeys((*_containers(objects), *filter(None, (gate.image for gate in site.rollout.gates))))
    loose = [image for image in images if "@sha256:" not in image]
    systems = len(site.configs["imaging"].images) if "imaging" in site.configs else 0
    charts = site.configs["scheduling"].kubernetes.charts if "scheduling" in site.configs else {}
    offline = References(site.root, offline=True)
    if unread := [name for name, chart in charts.items() if not can_render(chart, offline)]:
        yield lacking(IMAGES, "`helm` on PATH, and values that are no secret, to see into these charts", unread)
    if not (images or systems):
        yield lacking(IMAGES, "an image, in imaging.yaml, a manifest or a chart")
        return
    total = len(images) + systems
    arithmetic = [f"{len(images) - len(loose)} container images and {systems} node images of {total} have a digest"]
    arithmetic += [f"by a tag only: {brief(loose, 10)}"] * bool(loose)
    remedy = "Name each as IMAGE@sha256:DIGEST." if loose else None
    yield judge(IMAGES, loose, f"{len(loose)} of {total} images are not pinned", arithmetic, remedy, loose=len(loose))


def _egress(cluster: Cluster) -> Iterator[Judgement]:
    site = cluster.site
    tenants = site.configs["scheduling"].tenants if "scheduling" in site.configs else {}
    tenants = {
        name: each for name, each in tenants.items() if cluster.in_kubernetes.intersection(site.select(each.nodes))
    }
    if not tenants:
        yield lacking(EGRESS, "tenants in Kubernetes; nothing in the site filters what else may be reached")
    for name, tenant in tenants.items():
        networks = [ip_network(rule.network) for rule in tenant.egress if rule.network]
        wide = [each for each in networks if _is_wide(each)]
        arithmetic = [f"{each} is 2^{each.max_prefixlen - each.prefixlen} addresses" for each in wide or networks]
        summary = f"it may reach {', '.join(map(str, wide))}" if wide else "it may reach only what is listed"
        remedy = "List the networks that it needs, or a proxy." if wide else None
        addresses = sum(each.num_addresses for each in wide)
        yield judge(EGRESS, [name], summary, arithmetic or ["0 networks are listed"], remedy, addresses=addresses)


def _is_wide(network: IPv4Network | IPv6Network) -> bool:
    # Python calls a network private if both its ends are, as those of 0.0.0.0/0 are.
    is_private = network.is_private and network.prefixlen >= 7
    return not is_private and network.max_prefixlen - network.prefixlen > _MOST_HOST_BITS[network.version]


def _management(cluster: Cluster) -> Judgement:
    site = cluster.site
    stated = site.configs["fabric"].management if "fabric" in site.configs else []

    def network_of(text: str) -> IPv4Network | IPv6Network | None:
        with contextlib.suppress(ValueError):
            address = ip_address(text)
            usual = ip_network((address, _USUAL_PREFIX[address.version]), strict=False)
            return max((each for each in stated if address in each), key=lambda each: each.prefixlen, default=usual)
        return None

    of_bmcs = {name: its for name, node in site.nodes.items() if node.bmc and (its := network_of(node.bmc.endpoint[0]))}
    of_nodes = {network_of(node.address or "") for node in site.nodes.values()} - {None}
    if not (of_bmcs and of_nodes):
        return lacking(MANAGEMENT, "the IP addresses of nodes and BMCs in site.yaml")
    exposed = [name for name, network in of_bmcs.items() if network in of_nodes]
    shared = sorted({str(of_bmcs[name]) for name in exposed})
    arithmetic = [
        "a network is one of `management` in fabric.yaml, or else taken to be a /24",
        f"{len(exposed)} of {len(of_bmcs)} BMCs are in a network of the nodes" + f": {brief(shared)}" * bool(shared),
    ]
    summary = f"a job can reach the BMCs of {fold(exposed)}" if exposed else "the BMCs have a network of their own"
    remedy = "Move the BMCs to a network that nodes have no route to." if exposed else None
    return judge(MANAGEMENT, (), summary, arithmetic, remedy, exposed=len(exposed))
