"""The paths of a lab's files."""

from pathlib import Path
from typing import Self

IN_SITE = Path(".lifecycle/lab")

# Inside the lab these fixed paths replace the user's, which may be long or hold characters that mount options cannot.
INSIDE_FOLDER = Path("/run/lab")
INSIDE_ROOTFS = Path("/run/rootfs")
INSIDE_APT = Path("/run/apt")

# Where a machine finds the files that the lab shares with it.
ON_NODE_SHARED = Path("/run/lab")
IS_CONTROL_PLANE = ON_NODE_SHARED / "control-plane"


class LabFolder:
    """The folder that holds all files of one lab."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.spec = path / "spec.json"
        self.ready = path / "ready"
        self.log = path / "supervisor.log"
        self.socket = path / "gateway.sock"
        self.control_socket = path / "control.sock"
        self.images = path / "images"
        self.disks = path / "disks"
        self.client_key = path / "id_ed25519"
        self.deploy_host_key = path / "deploy_host_key"
        self.bmc_password = path / "bmc-password"
        self.ssh_config = path / "ssh_config"
        self.state = path / "state"
        self.known_hosts = self.state / "known_hosts"
        self.certificates = self.state / "certificates"

    @classmethod
    def of_site(cls, site_root: Path) -> Self:
        return cls(site_root.resolve() / IN_SITE)

    def machine(self, name: str) -> Path:
        return self.path / "machines" / name

    def host_key(self, name: str) -> Path:
        return self.machine(name) / "host_key"

    def bmc_identity(self, name: str) -> Path:
        return self.machine(name) / "bmc.pem"

    def disk(self, name: str) -> Path:
        return self.disks / name

    def console(self, name: str) -> Path:
        return self.machine(name) / "console.log"

    def hardware(self, name: str) -> Path:
        return self.machine(name) / "hardware.json"

    def healthy_hardware(self, name: str) -> Path:
        """Returns the file that describes the same server without faults."""
        return self.machine(name) / "sound-hardware.json"


def public_key_path(private_key: Path) -> Path:
    """Returns the path of the public key."""
    return private_key.with_name(private_key.name + ".pub")
