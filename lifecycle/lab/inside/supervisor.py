"""The process that builds the lab inside its namespaces, and then runs its BMCs."""

import logging
import socket
import sys
import threading
import time
from contextlib import suppress
from socketserver import BaseServer
from typing import Any

from lifecycle.lab.inside import devices, network, systems
from lifecycle.lab.inside.commands import CommandError
from lifecycle.lab.inside.control import ControlServer
from lifecycle.lab.inside.machine import Machine
from lifecycle.lab.inside.patch_panel import PatchPanel
from lifecycle.lab.inside.relay import GatewayRelay
from lifecycle.lab.inside.roots import Root
from lifecycle.lab.inside.server import Server
from lifecycle.lab.layout import INSIDE_FOLDER, LabFolder
from lifecycle.lab.spec import GATEWAY, Device, LabSpec, Port

_BOOT_TIMEOUT_S = 180
_SSH_PORT = 22
_DNS_PORT = 53


class Supervisor:
    """Owns all machines and links of a lab."""

    def __init__(self, folder: LabFolder) -> None:
        self._folder = folder
        self._spec = LabSpec.read(folder.spec)
        self._ports = network.wire(self._spec)
        self._panel = PatchPanel(self._ports)
        self._servers = {
            node.name: Server(folder, self._spec, node, self._ports[node.name]) for node in self._spec.nodes
        }

    def start(self) -> None:
        """Starts all machines and sockets, and returns once the preinstalled machines answer."""
        folder, spec = self._folder, self._spec
        devices.mount_disks(folder)
        self._start_appliance(GATEWAY, systems.gateway(folder, spec), systems.gateway_mounts(folder))
        for switch in spec.switches:
            self._start_appliance(switch.name, systems.switch(folder, spec, switch), [])
        for server in self._servers.values():
            server.start()
        _serve(ControlServer(folder.control_socket, self._handle))
        _serve(GatewayRelay(folder.socket, spec.gateway.address))
        deadline = time.monotonic() + _BOOT_TIMEOUT_S
        for port in (_DNS_PORT, *spec.http_ports):
            self._wait_for(spec.gateway, port, deadline)
        for device in spec.preinstalled:
            self._wait_for(device, _SSH_PORT, deadline)

    def keep_running(self) -> None:
        """Marks the lab as ready, and keeps the servers in line with their hardware files."""
        self._folder.ready.touch()
        # Nobody can reach or stop a lab whose folder was deleted, so it ends by itself.
        while self._folder.ready.exists():
            for server in self._servers.values():
                # Somebody may be editing the file. The next round reads it again.
                with suppress(OSError, ValueError, TypeError, KeyError):
                    server.refresh()
            time.sleep(0.25)

    def _handle(self, request: str, *arguments: Any) -> dict[str, object]:
        if request == "cables":
            return {"misplaced": self._recable(*arguments)}
        return {"powered": self._act_on_server(request, *arguments)}

    def _recable(self, action: str | None, ports: list[dict[str, str]]) -> list[object]:
        actions: dict[str, Any] = {"unplug": self._panel.unplug, "swap": self._panel.swap, "mend": self._panel.mend}
        if action:
            actions[action](*(Port(**port) for port in ports))
        return [(vars(port), home and vars(home)) for port, home in self._panel.misplaced().items()]

    def _act_on_server(self, request: str, name: str) -> bool:
        """Carries out a request for one server, and returns whether it is on afterwards."""
        server = self._servers[name]
        {"refresh": server.refresh, "replace": server.replace, "usb": server.boot_from_stick}[request]()
        if request == "usb" or (request == "replace" and not server.node.blank):
            self._wait_for(server.node, _SSH_PORT, time.monotonic() + _BOOT_TIMEOUT_S)
        return server.powered

    def _start_appliance(self, name: str, root: Root, extra_mounts: list[str]) -> None:
        mounts = devices.common_mounts(self._spec, name) + extra_mounts
        Machine(self._ports[name], lambda: root, lambda: mounts, self._folder.console(name)).power_on()

    def _wait_for(self, device: Device, port: int, deadline: float) -> None:
        while True:
            try:
                socket.create_connection((device.address, port), timeout=0.3).close()
                return
            except OSError as error:
                if time.monotonic() > deadline:
                    console = self._folder.console(device.name).read_text(errors="replace")
                    raise TimeoutError(f"{console}\n{device.name} does not answer on port {port}") from error
                time.sleep(0.05)


def _serve(server: BaseServer) -> None:
    threading.Thread(target=server.serve_forever, daemon=True).start()


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    try:
        supervisor = Supervisor(LabFolder(INSIDE_FOLDER))
        supervisor.start()
    except (CommandError, OSError) as error:
        sys.exit(str(error))
    supervisor.keep_running()


if __name__ == "__main__":
    main()
