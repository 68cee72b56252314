"""Translates a site into the description of its lab."""

import re
import uuid
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv4Network
from itertools import groupby
from urllib.parse import urlsplit

from lifecycle.errors import LifecycleError
from lifecycle.lab import factory
from lifecycle.lab.spec import GATEWAY, HTTP_PORT, Bmc, Device, Hardware, LabSpec, Network, Node, Port, hash_password
from lifecycle.names import fold
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.references import References
from lifecycle.site.site import Site
from lifecycle.stages.fabric.topology import build_topology
from lifecycle.stages.hardware.model import Profile, profile_of
from lifecycle.stages.imaging.choices import choices

MAX_DEVICES = 64
_HOST_NAME = re.compile(r"(?=.{1,63}$)[A-Za-z0-9]+([.-]-*[A-Za-z0-9]+)*")
_UNUSABLE = tuple(map(IPv4Network, ("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/3")))


def check(site: Site) -> None:
    """Raises LifecycleError, with all reasons at once, if the lab cannot simulate the site."""
    problems = list(_problems(site))
    if problems:
        raise LifecycleError(
            "The lab cannot stand in for this site:\n" + "\n".join(f"  {problem}" for problem in problems)
        )


def describe(site: Site) -> LabSpec:
    """Returns the lab's machines, networks and cables. Raises LifecycleError."""
    check(site)
    deploy_url = _deploy_url(site)
    deploy_port = urlsplit(deploy_url).port or 80 if deploy_url else HTTP_PORT
    return LabSpec(
        networks=_networks(site),
        nodes=tuple(
            Node(name, str(node.address), _bmc(site, name), blank=_is_imaged(site, name))
            for name, node in site.nodes.items()
        ),
        switches=tuple(Device(name, str(switch.address)) for name, switch in site.switches.items()),
        cables=_cables(site),
        http_ports=tuple(sorted({HTTP_PORT, deploy_port})),
        kubernetes_controller=next(iter(_kubernetes_nodes(site)), None),
    )


def hardware_of(site: Site, node: str) -> Hardware:
    """Returns what the node's profile declares, with plausible values for the rest."""
    profile = profile_of(site, node) or Profile(nodes=node)
    return factory.build(profile, uuid.uuid5(uuid.NAMESPACE_DNS, f"{node}.{site.name}"))


def _problems(site: Site) -> Iterator[str]:
    if len(site.devices) > MAX_DEVICES:
        yield f"it has {len(site.devices)} nodes and switches, and a lab holds at most {MAX_DEVICES}"
        return
    for name in site.devices:
        if name == GATEWAY or not _HOST_NAME.fullmatch(name):
            yield f"{name} cannot be a host name in the lab; use letters, digits, '-' and '.', and not {GATEWAY}"
    for platform in sorted({switch.platform for switch in site.switches.values()} - {"frr"}):
        names = fold(name for name, switch in site.switches.items() if switch.platform == platform)
        yield f"the platform of {names} is {platform}, and the lab's switches run only FRR"
    for name, node in site.nodes.items():
        if node.bmc and not node.bmc.url.startswith("https://"):
            yield f"the BMC of {name} is at {node.bmc.url}, and the lab's BMCs speak only HTTPS"
    if (url := _deploy_url(site)) and not url.startswith("http://"):
        yield f"the deploy image is at {url}, and the lab's gateway speaks only HTTP"
    if imaged := {name for name in _kubernetes_nodes(site) if _is_imaged(site, name)}:
        yield f"imaging.yaml names {fold(imaged)}, and the lab's node image has no Kubernetes"
    users: dict[str | None, tuple[str, bool]] = {}
    for user, address, is_bmc in _addresses(site):
        first_user, first_is_bmc = users.setdefault(address, (user, is_bmc))
        if problem := _address_problem(address):
            yield f"{user} {problem}"
        elif first_user != user and not (is_bmc and first_is_bmc):
            yield f"{user} shares the address {address} with {first_user}, and each needs its own"


def _address_problem(text: str | None) -> str | None:
    try:
        address = IPv4Address(text)
    except ValueError:
        return f"has {f'the address {text}' if text else 'no address'}, and the lab needs an IPv4 address"
    if any(address in network for network in _UNUSABLE):
        return f"has the address {address}, which is loopback, link-local or reserved; give it one like 10.0.0.11"
    return None


def _addresses(site: Site) -> Iterator[tuple[str, str | None, bool]]:
    """Yields each address with its user, and whether that is a BMC. BMCs may share an address on different ports."""
    for name, device in site.devices.items():
        yield name, device.address, False
    for name, node in site.nodes.items():
        if node.bmc:
            yield f"the BMC of {name}", node.bmc.endpoint[0], True
    if deploy_host := _deploy_host(site):
        yield "the deploy image's server", deploy_host, False


def _deploy_url(site: Site) -> str | None:
    config = site.configs.get("imaging")
    return config.deploy.url if config and config.deploy else None


def _deploy_host(site: Site) -> str | None:
    serve = site.configs["imaging"].serve if "imaging" in site.configs else None
    host = urlsplit(_deploy_url(site) or "").hostname or (serve.address if serve else None)
    return None if host == GATEWAY else host


def _networks(site: Site) -> tuple[Network, ...]:
    """Returns one subnet for each first octet in use. The one with the gateway's own address comes first."""
    taken = sorted({IPv4Address(address) for _, address, _ in _addresses(site)})
    deploy_host = _deploy_host(site)
    main_address = IPv4Address(deploy_host or next(iter(site.nodes.values())).address)
    networks: list[Network] = []
    for _, addresses in groupby(taken, key=lambda address: address.packed[0]):
        subnet = _covering_subnet(list(addresses))
        is_main = main_address in subnet
        gateway = main_address if is_main and deploy_host else next(ip for ip in subnet.hosts() if ip not in taken)
        networks.insert(0 if is_main else len(networks), Network(str(subnet), str(gateway)))
    return tuple(networks)


def _covering_subnet(addresses: list[IPv4Address]) -> IPv4Network:
    for length in (24, 16):
        subnet = IPv4Network((addresses[0], length), strict=False)
        if subnet.network_address < addresses[0] and addresses[-1] < subnet.broadcast_address:
            return subnet
    return IPv4Network((addresses[0], 8), strict=False)


def _kubernetes_nodes(site: Site) -> list[str]:
    """Returns the Kubernetes nodes, with the controller first."""
    config = site.configs["bootstrap"].kubernetes if "bootstrap" in site.configs else None
    return [config.controller, *site.select(config.nodes)] if config else []


def _is_imaged(site: Site, node: str) -> bool:
    return "imaging" in site.configs and choices(site).get(node) in site.configs["imaging"].images


def _bmc(site: Site, node: str) -> Bmc | None:
    bmc = site.nodes[node].bmc
    if bmc is None:
        return None
    try:
        password = References(site.root).text(bmc.password)
    except ProblemError as problem:
        raise LifecycleError(f"The BMC of {node} needs a password: {problem.cause}. {problem.suggestion}") from None
    return Bmc(*bmc.endpoint, bmc.user, hash_password(password))


def _cables(site: Site) -> tuple[tuple[Port, Port], ...]:
    links = build_topology(site).links if "fabric" in site.configs else []
    return tuple((Port(link.a.device, link.a.port), Port(link.b.device, link.b.port)) for link in links)
