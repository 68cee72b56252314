"""Configures the shared root filesystem as a gateway, a switch, a preinstalled node or the deploy image."""

import uuid
from collections.abc import Iterable
from ipaddress import IPv4Network
from pathlib import Path

from lifecycle.lab.inside.network import SUPERVISOR_ADDRESS
from lifecycle.lab.inside.roots import Overlay, Root
from lifecycle.lab.layout import INSIDE_APT, LabFolder, public_key_path
from lifecycle.lab.spec import MANAGEMENT_PORT, Device, LabSpec

_WEB_ROOT = "/srv"


def deploy_image(folder: LabFolder, node: Device) -> Root:
    overlay = _system(folder, node, folder.deploy_host_key, f"{node.name}+deploy")
    overlay.write("etc/lifecycle/deploy", "")
    return overlay.root


def preinstalled_node(folder: LabFolder, spec: LabSpec, node: Device) -> Root:
    overlay = _static_system(folder, spec, node, [node.address])
    if spec.kubernetes_controller:
        # A packet for a service needs some route before kube-proxy's rules see it. The gateway forwards nothing.
        route = f"[Route]\nGateway={spec.gateway.address}\nGatewayOnLink=yes\n"
        overlay.write("etc/systemd/network/10-management.network.d/default-route.conf", route)
    return overlay.root


def switch(folder: LabFolder, spec: LabSpec, device: Device) -> Root:
    overlay = _static_system(folder, spec, device, [device.address])
    overlay.write(
        "etc/frr/frr.conf",
        # With the kernel's next-hop groups, FRR 8.4 can lose an ECMP path for good when a link flaps.
        f"frr defaults datacenter\nhostname {device.name}\nno zebra nexthop kernel enable\n"
        "service integrated-vtysh-config\n",
    )
    overlay.enable("frr.service")
    return overlay.root


def gateway(folder: LabFolder, spec: LabSpec) -> Root:
    overlay = _static_system(folder, spec, spec.gateway, [network.gateway for network in spec.networks])
    overlay.write("etc/chrony/chrony.conf", "local stratum 8\nallow all\n")
    overlay.enable("chrony.service")
    overlay.write("etc/dnsmasq.conf", _dnsmasq_configuration(spec))
    _add_service(overlay, "dnsmasq", "/usr/sbin/dnsmasq --keep-in-foreground")
    for port in spec.http_ports:
        _add_service(overlay, f"http-{port}", f"/usr/bin/python3 -m http.server --directory {_WEB_ROOT} {port}")
    return overlay.root


def gateway_mounts(folder: LabFolder) -> list[str]:
    return [f"--bind-ro={folder.images}:{_WEB_ROOT}/images", f"--bind-ro={INSIDE_APT}:{_WEB_ROOT}/apt"]


def _system(folder: LabFolder, device: Device, host_key: Path, overlay_name: str) -> Overlay:
    overlay = Overlay(overlay_name)
    overlay.write("etc/hostname", f"{device.name}\n")
    overlay.write("etc/machine-id", f"{uuid.uuid4().hex}\n")
    overlay.write("etc/ssh/ssh_host_ed25519_key", host_key.read_text(), 0o600)
    overlay.write("etc/ssh/ssh_host_ed25519_key.pub", public_key_path(host_key).read_text())
    for home in ("root", "home/ops"):
        overlay.write(f"{home}/.ssh/authorized_keys", public_key_path(folder.client_key).read_text(), 0o600)
    return overlay


def _static_system(folder: LabFolder, spec: LabSpec, device: Device, addresses: Iterable[str]) -> Overlay:
    overlay = _system(folder, device, folder.host_key(device.name), device.name)
    overlay.write("etc/hosts", f"127.0.0.1 localhost\n::1 localhost\n{device.address} {device.name}\n")
    lines = ["[Match]", f"Name={MANAGEMENT_PORT}", "[Network]", "LinkLocalAddressing=no", "IPv6AcceptRA=no"]
    lines += [f"Address={spec.with_prefix_length(address)}" for address in addresses]
    for destination in (SUPERVISOR_ADDRESS, *(network.prefix for network in spec.networks)):
        lines += ["[Route]", f"Destination={destination}", "Scope=link", "Metric=1024"]
    overlay.write("etc/systemd/network/10-management.network", "\n".join(lines) + "\n")
    return overlay


def _add_service(overlay: Overlay, name: str, command: str) -> None:
    overlay.write(f"usr/lib/systemd/system/{name}.service", f"[Service]\nExecStart={command}\nRestart=on-failure\n")
    overlay.enable(f"{name}.service")


def _dnsmasq_configuration(spec: LabSpec) -> str:
    # There is no upstream server: every name but the lab's own is unknown, at once.
    lines = ["no-resolv", "no-hosts", "local=/#/", "no-ping", "dhcp-authoritative", "leasefile-ro"]
    lines.append("dhcp-option=option:router")
    on_link = [f"{SUPERVISOR_ADDRESS}/32", *(network.prefix for network in spec.networks if len(spec.networks) > 1)]
    lines.append("dhcp-option=option:classless-static-route," + ",".join(f"{prefix},0.0.0.0" for prefix in on_link))
    for network in spec.networks:
        subnet = IPv4Network(network.prefix)
        lines.append(f"dhcp-range={subnet.network_address},static,{subnet.netmask},infinite")
    lines += [f"dhcp-host={node.mac},{node.address},infinite" for node in spec.nodes]
    lines += [f"host-record={device.name},{device.address}" for device in spec.devices]
    return "\n".join(lines) + "\n"
