"""The nodes' ends of the cables."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lifecycle.access.programs import read_program
from lifecycle.errors import TargetError
from lifecycle.sdk.environment import Environment


@dataclass(frozen=True)
class Nic:
    names: tuple[str, ...]
    """The kernel's first, then its alternative names and its RDMA adapter's."""
    address: str | None = None
    """The MAC address that it was made with."""
    mtu: int | None = None
    is_enabled: bool = True
    has_carrier: bool | None = None
    adapter: str | None = None
    guid: str | None = None


def read_nics(env: Environment, nodes: Collection[str]) -> dict[str, list[Nic] | TargetError]:
    program = read_program(Path(__file__).with_name("nics_agent.py"))
    answers = env.connections.ssh.ask_each(program, dict.fromkeys(nodes))
    return {node: each if isinstance(each, TargetError) else _nics_in(each) for node, each in answers.items()}


def nic_named(nics: Iterable[Nic], name: str) -> Nic | None:
    return next((nic for nic in nics if name in nic.names), None)


def _nics_in(answer: dict[str, Any]) -> list[Nic] | TargetError:
    if "error" in answer:
        return TargetError(answer["error"])
    adapters = {netdev: each for each in answer["adapters"] for netdev in each["netdevs"]}
    nics = []
    for link in (each for each in answer["links"] if each["ifname"]):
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
    bare = (each for each in answer["adapters"] if not any(nic.adapter == each["name"] for nic in nics))
    return nics + [Nic((each["name"],), adapter=each["name"], guid=each["guid"]) for each in bare]
