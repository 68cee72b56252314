"""Tells which of the site's nodes, if any, is the machine that this command runs on."""

import contextlib
import socket
from collections.abc import Collection
from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lifecycle.access.uuids import byte_orders, server_uuid
from lifecycle.errors import TargetError

if TYPE_CHECKING:
    from lifecycle.access.transport import Transport

IS_THIS_MACHINE = "it is the machine that this command runs on"
# Most containers have the boot id of their host.
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_PRODUCT_UUID = Path("/sys/class/dmi/id/product_uuid")
_SSH_PORT, _ANY_PORT = 22, 9


class OwnMachine:
    """Recognises this machine among the nodes, by its boot id or else by its address."""

    def __init__(self, transport: "Transport") -> None:
        self._transport = transport
        self._boot_ids: dict[str, str] = {}

    def among(self, nodes: Collection[str], silent: Collection[str] = (), also: Collection[str] = ()) -> set[str]:
        """Returns the nodes that are this machine, or that have one of the boot ids in `also`.

        A node that gives no boot id is judged by its address. The `silent` nodes are known to be down and not asked.
        """
        asked = [node for node in nodes if node not in self._boot_ids and node not in silent]
        for node, done in self._transport.run_each(dict.fromkeys(asked, ("cat", str(_BOOT_ID)))).items():
            if not isinstance(done, TargetError) and not done.status:
                self._boot_ids[node] = done.stdout.strip()
        return {node for node in nodes if self._is_own(node) or self._boot_ids.get(node) in also}

    def _is_own(self, node: str) -> bool:
        endpoint = self._transport.endpoints.of(node)
        may_be_forwarded = bool(endpoint.jump or endpoint.proxy_command or endpoint.port != _SSH_PORT)
        if node in self._boot_ids:
            # A container that has its own boot id, on its host's network, still goes down with that host.
            return is_own_boot(self._boot_ids[node]) or (not may_be_forwarded and is_own_address(endpoint.host))
        # Loopback may be the jump host's, or the near end of a forwarded port.
        return not (may_be_forwarded and _is_loopback(endpoint.host)) and is_own_address(endpoint.host)


def own_boot_id() -> str | None:
    return _read(_BOOT_ID)


def is_own_boot(boot_id: str) -> bool:
    return boot_id.strip() == own_boot_id()


def is_own_server(uuid: Any) -> bool:
    """Returns whether the UUID that a BMC reports is this machine's, which only root can read."""
    return bool(byte_orders(server_uuid(uuid)) & byte_orders(server_uuid(_read(_PRODUCT_UUID))))


def _read(path: Path) -> str | None:
    try:
        return path.read_text().strip()
    except OSError:
        return None


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_own_address(host: str) -> bool:
    """Returns whether the host is an address of this machine. It asks the kernel, and sends nothing."""
    with contextlib.suppress(OSError, UnicodeError):
        for family, kind, _, _, address in socket.getaddrinfo(host, _ANY_PORT, type=socket.SOCK_DGRAM):
            with contextlib.suppress(OSError), socket.socket(family, kind) as probe:
                probe.bind((address[0], 0, *address[2:]))
                # With ip_nonlocal_bind any address can be bound, but there is a route only from our own.
                probe.connect(address)
                return True
    return False
