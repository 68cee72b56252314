"""All of one command's connections to the devices of a site. Each is opened when it is first used."""

import contextlib
import fcntl
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeVar, cast

from lifecycle.access.keeping import FOR_ONE_VISIT, Keeping
from lifecycle.access.own_machine import OwnMachine
from lifecycle.access.zones import ZoneWorkers
from lifecycle.host.lease import Lease
from lifecycle.paths import memory_dir
from lifecycle.site.references import References
from lifecycle.site.site import Site

if TYPE_CHECKING:
    from lifecycle.access.bmc import Bmcs
    from lifecycle.access.pins import SharedFiles
    from lifecycle.access.switch_api import SwitchApis
    from lifecycle.access.transport import Transport

_SCRATCH_PREFIX = "lifecycle-run-"


class Closable(Protocol):
    def close(self) -> None: ...


ClientT = TypeVar("ClientT", bound=Closable)


class Connections:
    """The device libraries are imported on first use, so that offline commands start quickly."""

    def __init__(
        self,
        site: Site,
        references: References,
        lease: Lease,
        *,
        keeping: Keeping = FOR_ONE_VISIT,
        shared_pins: Callable[[], "SharedFiles"] | None = None,
        workers: Callable[[], ZoneWorkers] | None = None,
    ) -> None:
        self.lease = lease
        """Nothing is sent to a device while this is not valid."""
        self._site, self._references = site, references
        self._keeping, self._shared_pins, self._workers = keeping, shared_pins, workers
        self._clients: dict[str, Closable] = {}
        self._opening_client = threading.RLock()
        self._cleanup = contextlib.ExitStack()

    @cached_property
    def ssh(self) -> "Transport":
        """SSH to nodes and switches."""
        from lifecycle.access.transport import Transport

        workers = self._workers() if self._workers else None
        return self.closing(Transport(self._site, self._keeping, self.lease, self._shared_pins, workers))

    @cached_property
    def bmcs(self) -> "Bmcs":
        """Redfish sessions with the nodes' BMCs."""
        from lifecycle.access.bmc import Bmcs

        return self.closing(Bmcs(self._site, self.ssh, self._references))

    @cached_property
    def switch_apis(self) -> "SwitchApis":
        """The switches' HTTP interfaces, such as eAPI and NX-API."""
        from lifecycle.access.switch_api import SwitchApis

        return SwitchApis(self._site, self.ssh, self._references)

    @cached_property
    def own_machine(self) -> OwnMachine:
        """Finds out whether a node is the machine that this command runs on."""
        return OwnMachine(self.ssh)

    @cached_property
    def scratch(self) -> Path:
        """A private folder for the files that tools need. It is deleted when the command ends."""
        return self._cleanup.enter_context(_scratch_folder())

    def client(self, name: str, create: Callable[[], ClientT]) -> ClientT:
        """Returns a plug-in's own client. It is created once for each name, and closed when the command ends."""
        with self._opening_client:
            if name not in self._clients:
                self._clients[name] = self.closing(create())
            return cast(ClientT, self._clients[name])

    def log_out(self) -> None:
        """Ends the BMC sessions of a process that keeps running. A BMC has few sessions, and people need them too."""
        if "bmcs" in vars(self):
            self.bmcs.close()

    def close(self) -> None:
        self._cleanup.close()

    def closing(self, client: ClientT) -> ClientT:
        """Has `client` closed when the command ends, before the connections that are open now."""
        self._cleanup.callback(client.close)
        return client


@contextlib.contextmanager
def _scratch_folder() -> Iterator[Path]:
    # A folder is locked while its command lives, so an unlocked one was left by a killed command.
    for old in memory_dir().glob(f"{_SCRATCH_PREFIX}*/alive"):
        with contextlib.suppress(OSError):
            if old.parent.lstat().st_uid == os.getuid():
                with old.open() as stream:
                    fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(old.parent)
    with tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=memory_dir(), ignore_cleanup_errors=True) as folder:
        starting = Path(folder, "starting")
        with starting.open("w") as stream:
            fcntl.flock(stream, fcntl.LOCK_EX)
            starting.rename(Path(folder, "alive"))
            yield Path(folder)
