"""A lab behind two workers. The commands' checkout has no SSH key, SSH config or BMC password."""

import contextlib
import shutil

from lifecycle.lab.layout import IN_SITE, LabFolder
from lifecycle.state.postgres import Postgres
from lifecycle.state.server import Server
from lifecycle.state.store import Store
from tests.commands import SiteFolder
from tests.workers.processes import Worker

_PUBLIC = ("deploy_host_key.pub", "images/node-v1.sha256")


class ZonedLab:
    def __init__(self, lab, folder, database, zones):
        self.lab, self._settings = lab, f'\nstate: {{url: "env:DB", key: "env:KEY"}}\nworkers: {{zones: {zones}}}\n'
        self.office, self._near = (SiteFolder(folder / name, DB=database, KEY="key") for name in ("office", "near"))
        (self._near.root / ".lifecycle").mkdir(mode=0o700)
        (self._near.root / ".lifecycle/lab").symlink_to(lab.root / ".lifecycle/lab")
        (self.office.root / ".lifecycle/lab/images").mkdir(parents=True)
        for name in (name for name in _PUBLIC if (lab.root / ".lifecycle/lab" / name).exists()):
            shutil.copy(lab.root / ".lifecycle/lab" / name, self.office.root / ".lifecycle/lab" / name)
        self.workers = {zone: Worker(self._near, zone) for zone in ("east", "west")}
        self.publish()

    def publish(self):
        """Copies the lab's files to both checkouts."""
        for site in (self.office, self._near):
            shutil.rmtree(site.root / "inventory")
            shutil.copytree(self.lab.root, site.root, ignore=shutil.ignore_patterns(".lifecycle"), dirs_exist_ok=True)
            with (site.root / "inventory/site.yaml").open("a") as stream:
                stream.write(self._settings)

    def hand_host_keys_to_the_lab(self):
        """Copies the pinned host keys to the lab, for the test's own logins."""
        database = Postgres(Server(self.office.environment["DB"], "lab", 60))
        with (
            contextlib.closing(Store(self.office.root / ".lifecycle", b"key", database)) as store,
            LabFolder(self.lab.root / IN_SITE).known_hosts.open("ab") as known_hosts,
        ):
            known_hosts.write(store.files.read("known_hosts"))

    def run(self, *arguments, code):
        self.publish()
        return self.office.run(*arguments, code=code)


@contextlib.contextmanager
def in_zones(lab, folder, database, zones):
    zoned = ZonedLab(lab, folder, database, zones)
    with contextlib.ExitStack() as cleanup:
        for worker in zoned.workers.values():
            cleanup.callback(worker.start().kill)
        for worker in zoned.workers.values():
            worker.ready()
        yield zoned
