"""Simulates a server, which consists of a machine, its firmware and its BMC."""

import os
import threading
from dataclasses import replace
from functools import partial

from lifecycle.host.locking import locked
from lifecycle.lab.inside import devices, systems
from lifecycle.lab.inside.bmc.server import RedfishServer
from lifecycle.lab.inside.bmc.service import RedfishService
from lifecycle.lab.inside.firmware import Firmware
from lifecycle.lab.inside.machine import Machine
from lifecycle.lab.inside.network import Ports
from lifecycle.lab.inside.roots import Root
from lifecycle.lab.layout import LabFolder
from lifecycle.lab.spec import Hardware, LabSpec, Node


class Server:
    def __init__(self, folder: LabFolder, spec: LabSpec, node: Node, ports: Ports) -> None:
        self.node = node
        self._folder = folder
        self._spec = spec
        self._hardware = folder.hardware(node.name)
        mounts = partial(devices.server_mounts, folder, spec, node.name)
        self._machine = Machine(ports, self._boot, mounts, folder.console(node.name))
        self._firmware = self._factory_firmware()
        self._bmc: RedfishServer | None = None
        self._servicing = threading.RLock()
        self._sharing = threading.Lock()

    @property
    def powered(self) -> bool:
        return self._machine.powered

    def start(self) -> None:
        if not self.node.blank:
            self._machine.power_on()
        self.refresh()

    def refresh(self) -> None:
        """Brings the node and the BMC in line with the hardware file."""
        with self._servicing:
            self._share_hardware()
            if Hardware.read(self._hardware).bmc_is_dead:
                self._stop_bmc()
            elif (bmc := self.node.bmc) and not self._bmc:
                gateway = self._spec.gateway.address
                service = RedfishService(bmc, self._machine, self._firmware, self._hardware, gateway)
                self._bmc = RedfishServer(bmc, self._folder.bmc_identity(self.node.name), service)

    def replace(self) -> None:
        """Replaces the server with a new one, which has the hardware and keys that are in the lab's folder."""
        with self._servicing:
            self._stop_bmc()
            self._machine.force_off()
            disk = self._folder.disk(self.node.name)
            size = disk.stat().st_size
            os.truncate(disk, 0)
            os.truncate(disk, size)
            devices.discard_containers(self.node.name)
            self._firmware = self._factory_firmware()
            self.start()

    def boot_from_stick(self) -> None:
        """Powers the server off, and boots it from the USB stick."""
        with self._servicing:
            self._machine.force_off()
            self._firmware.stick_is_chosen = True
            self._machine.power_on()

    def _factory_firmware(self) -> Firmware:
        folder, node = self._folder, self.node
        return Firmware(
            disk=folder.disk(node.name),
            deploy_image=partial(systems.deploy_image, folder, node),
            preinstalled=None if node.blank else systems.preinstalled_node(folder, self._spec, node),
        )

    def _boot(self) -> Root | None:
        with locked(self._hardware.parent):
            hardware = Hardware.read(self._hardware)
            booted = replace(hardware, kernel_log=(), gpus=tuple(replace(gpu, ecc_errors=0) for gpu in hardware.gpus))
            if booted != hardware:
                booted.write(self._hardware)
        self._share_hardware()
        return self._firmware.select_root()

    def _share_hardware(self) -> None:
        with self._sharing:
            devices.share_hardware(self._folder, self.node.name)

    def _stop_bmc(self) -> None:
        if self._bmc:
            self._bmc.stop()
            self._bmc = None
