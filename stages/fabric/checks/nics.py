"""Reads the nodes' NICs, which are their ends of the cables."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from lifecycle.access.programs import Program
from lifecycle.errors import TargetError
from lifecycle.node.cabling import list_nics
from lifecycle.sdk.environment import Environment


@dataclass(frozen=True)
class Nic:
    """A node's network interface or RDMA adapter."""

    names: tuple[str, ...]
    """The kernel's name first, then its alternative names and that of its RDMA adapter."""
    address: str | None = None
    """Its permanent MAC address."""
    mtu: int | None = None
    is_enabled: bool = True
    has_carrier: bool | None = None
    adapter: str | None = None
    guid: str | None = None


def read_nics(env: Environment, nodes: Collection[str]) -> dict[str, list[Nic] | TargetError]:
    """Returns each node's NICs, or the error for a node that cannot be read."""
    program = Program.of(list_nics)
    answers = env.connections.ssh.ask_each(program, dict.fromkeys(nodes))
    return {node: answer if isinstance(answer, TargetError) else _nics_in(answer) for node, answer in answers.items()}


def nic_named(nics: Iterable[Nic], name: str) -> Nic | None:
    return next((nic for nic in nics if name in nic.names), None)


def _nics_in(answer: dict[str, Any]) -> list[Nic] | TargetError:
    if "error" in answer:
        return TargetError(answer["error"])
    adapters = {netdev: adapter for adapter in answer["adapters"] for netdev in adapter["netdevs"]}
    nics = []
    for link in (link for link in answer["links"] if link["ifname"]):
        adapter = adapters.get(link["ifname"], {})
        nics.append(
            Nic(
                tuple(filter(None, [link["ifname"], *(link["altnames"] or ()), adapter.get("name")])),
                link["permaddr"] or link["address"],
                link["mtu"],
                "UP" in link["flags"],
                "LOWER_UP" in link["flags"],
                adapter.get("name"),
                adapter.get("guid"),
            )
        )
    # Without IPoIB, an adapter has no network device.
    bare = (adapter for adapter in answer["adapters"] if not any(nic.adapter == adapter["name"] for nic in nics))
    return nics + [Nic((adapter["name"],), adapter=adapter["name"], guid=adapter["guid"]) for adapter in bare]
