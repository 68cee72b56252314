"""Finds the errors in `kubernetes` of bootstrap.yaml that depend on the rest of the site."""

import re
from collections.abc import Collection
from ipaddress import IPv4Network, ip_address

from lifecycle.names import fold
from lifecycle.schedulers.bootstrapping import BOOTSTRAP
from lifecycle.schedulers.kubernetes.bootstrap.files import ip_of
from lifecycle.schedulers.kubernetes.bootstrap.model import Kubernetes
from lifecycle.site.site import Site

_NODE_NAME = re.compile(r"(?=.{1,63}$)[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*")
_NODE_PREFIX_LENGTH = 24
_SERVICE_PREFIX_LENGTHS = range(12, 29)


def report_problems(site: Site, config: Kubernetes, workers: Collection[str]) -> None:
    def report(key: str, cause: str, suggestion: str) -> None:
        site.sources[BOOTSTRAP].report(("kubernetes", key), cause, suggestion)

    members = {config.controller, *workers}
    if misnamed := [name for name in members if not _NODE_NAME.fullmatch(name)]:
        report(
            "nodes" if misnamed != [config.controller] else "controller",
            f"Kubernetes does not accept a node named {fold(misnamed)}",
            "Use at most 63 lower-case letters, digits, '-' and '.'.",
        )
    pods, services = IPv4Network(config.pod_network), IPv4Network(config.service_network)
    if pods.overlaps(services):
        report("pod_network", f"the pod network {pods} overlaps the service network {services}", "Move one of them.")
    addresses = {name: ip_address(address) for name in site.nodes if (address := ip_of(site, name))}
    for key, network in (("pod_network", pods), ("service_network", services)):
        if inside := [name for name, address in addresses.items() if address in network]:
            report(key, f"the {key} {network} holds the address of {fold(inside)}", f"Set `{key}` to an unused one.")
    if services.prefixlen not in _SERVICE_PREFIX_LENGTHS:
        report(
            "service_network",
            f"kubeadm does not accept a service network of the size of {services}",
            "Use a /12 to a /28.",
        )
    has_own_mask_size = "node-cidr-mask-size" in str(config.kubeadm_config)
    if not has_own_mask_size and (room := pods.num_addresses >> (32 - _NODE_PREFIX_LENGTH)) < len(members):
        report(
            "pod_network",
            f"each of {len(members)} nodes takes a /{_NODE_PREFIX_LENGTH}, and {pods} has room for {room}",
            "Use a larger `pod_network`.",
        )
