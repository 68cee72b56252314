"""Finds images without a digest, tenants that can reach large networks, and BMCs in the nodes' network."""

import base64
import contextlib
from collections.abc import Iterator
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from typing import Any

from lifecycle.names import brief, fold
from lifecycle.node.kubernetes.read import CNI_MANIFEST
from lifecycle.review.cluster import Cluster
from lifecycle.review.judgement import Judgement, judge, not_reviewed
from lifecycle.schedulers.kubernetes.bootstrap.overrides import yaml_mappings
from lifecycle.schedulers.kubernetes.scheduling.charts import can_render
from lifecycle.site.references import References

IMAGES, EGRESS, MANAGEMENT = "security.images", "security.egress", "security.management"
# A public network with more host bits than this is too large to be a list of known services.
_MAX_HOST_BITS = {4: 16, 6: 96}
_DEFAULT_PREFIX = {4: 24, 6: 64}


def rules(cluster: Cluster) -> Iterator[Judgement]:
    yield from _images(cluster)
    yield from _egress(cluster)
    yield _management(cluster)


def _container_images(value: Any) -> Iterator[str]:
    """Yields the image of every container at any depth of a manifest."""
    if isinstance(value, list):
        for item in value:
            yield from _container_images(item)
    elif isinstance(value, dict):
        for key, inner in value.items():
            if key in ("containers", "initContainers") and isinstance(inner, list):
                images = (container.get("image") for container in inner if isinstance(container, dict))
                yield from (image for image in images if isinstance(image, str))
            else:
                yield from _container_images(inner)


def _images(cluster: Cluster) -> Iterator[Judgement]:
    site, objects = cluster.site, list(cluster.objects)
    for document in cluster.desired.get("bootstrap", {}).values():
        if cni := document.get(("files", CNI_MANIFEST)):
            objects += yaml_mappings(base64.b64decode(cni.payload["content"]).decode(errors="replace"))
    images = dict.fromkeys((*_container_images(objects), *filter(None, (gate.image for gate in site.rollout.gates))))
    unpinned = [image for image in images if "@sha256:" not in image]
    node_images = len(site.configs["imaging"].images) if "imaging" in site.configs else 0
    charts = site.configs["scheduling"].kubernetes.charts if "scheduling" in site.configs else {}
    offline = References(site.root, offline=True)
    if unread := [name for name, chart in charts.items() if not can_render(chart, offline)]:
        yield not_reviewed(IMAGES, "`helm` on PATH, and values that are not secrets, to see into these charts", unread)
    if not (images or node_images):
        yield not_reviewed(IMAGES, "an image, in imaging.yaml, a manifest or a chart")
        return
    total = len(images) + node_images
    arithmetic = [
        f"{len(images) - len(unpinned)} container images and {node_images} node images of {total} have a digest"
    ]
    if unpinned:
        arithmetic.append(f"by a tag only: {brief(unpinned, 10)}")
    remedy = "Name each as IMAGE@sha256:DIGEST." if unpinned else None
    yield judge(
        IMAGES, unpinned, f"{len(unpinned)} of {total} images are not pinned", arithmetic, remedy, loose=len(unpinned)
    )


def _egress(cluster: Cluster) -> Iterator[Judgement]:
    site = cluster.site
    tenants = site.configs["scheduling"].tenants if "scheduling" in site.configs else {}
    tenants = {
        name: tenant
        for name, tenant in tenants.items()
        if cluster.in_kubernetes.intersection(site.select(tenant.nodes))
    }
    if not tenants:
        yield not_reviewed(EGRESS, "tenants in Kubernetes; nothing in the site filters what else may be reached")
    for name, tenant in tenants.items():
        networks = [ip_network(rule.network) for rule in tenant.egress if rule.network]
        wide = [network for network in networks if _is_wide(network)]
        arithmetic = [f"{net} is 2^{net.max_prefixlen - net.prefixlen} addresses" for net in wide or networks]
        summary = f"it may reach {', '.join(map(str, wide))}" if wide else "it may reach only what is listed"
        remedy = "List the networks that it needs, or a proxy." if wide else None
        addresses = sum(network.num_addresses for network in wide)
        yield judge(EGRESS, [name], summary, arithmetic or ["0 networks are listed"], remedy, addresses=addresses)


def _is_wide(network: IPv4Network | IPv6Network) -> bool:
    # Python calls a network private if both its ends are, as those of 0.0.0.0/0 are.
    is_private = network.is_private and network.prefixlen >= 7
    return not is_private and network.max_prefixlen - network.prefixlen > _MAX_HOST_BITS[network.version]


def _management(cluster: Cluster) -> Judgement:
    site = cluster.site
    stated = site.configs["fabric"].management if "fabric" in site.configs else []

    def network_of(text: str) -> IPv4Network | IPv6Network | None:
        with contextlib.suppress(ValueError):
            address = ip_address(text)
            default = ip_network((address, _DEFAULT_PREFIX[address.version]), strict=False)
            return max(
                (network for network in stated if address in network),
                key=lambda network: network.prefixlen,
                default=default,
            )
        return None

    bmc_networks = {
        name: network for name, node in site.nodes.items() if node.bmc and (network := network_of(node.bmc.endpoint[0]))
    }
    node_networks = {network_of(node.address or "") for node in site.nodes.values()} - {None}
    if not (bmc_networks and node_networks):
        return not_reviewed(MANAGEMENT, "the IP addresses of nodes and BMCs in site.yaml")
    exposed = [name for name, network in bmc_networks.items() if network in node_networks]
    shared = sorted({str(bmc_networks[name]) for name in exposed})
    which = f": {brief(shared)}" if shared else ""
    arithmetic = [
        "a network is one of `management` in fabric.yaml, or else taken to be a /24",
        f"{len(exposed)} of {len(bmc_networks)} BMCs are in a network of the nodes{which}",
    ]
    summary = f"a job can reach the BMCs of {fold(exposed)}" if exposed else "the BMCs have a network of their own"
    remedy = "Move the BMCs to a network that nodes have no route to." if exposed else None
    return judge(MANAGEMENT, (), summary, arithmetic, remedy, exposed=len(exposed))
