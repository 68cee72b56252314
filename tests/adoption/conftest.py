import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from lifecycle.adoption.importer import import_found
from lifecycle.adoption.sources import NetBoxAccess, read_sources
from lifecycle.names import fold
from tests.site.offline import OfflineSite


class Importer:
    def __init__(self, folder):
        self.folder, self.site = folder, OfflineSite(folder / "site")

    def put(self, name, content):
        path = self.folder / "theirs" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def __call__(self, *sources, keep=()):
        """Returns the site as it is read back from its files."""
        found = read_sources(list(map(str, sources)), None, NetBoxAccess(str))
        imported = import_found(self.site.root, "pod", found, keep=keep)
        self.notes = "\n".join(f"{fold(names)}: {text}" for text, names in imported.notes.items())
        self.site.desired()
        return self.site.load()

    def written(self):
        return "\n".join(path.read_text() for path in self.site.root.rglob("*") if path.is_file())

    def ansible_inventory(self, path):
        """What Ansible itself makes of it: each group's hosts, its children's among them, and each host's variables."""
        environment = {"HOME": str(self.folder), "LC_ALL": "C.UTF-8", "PATH": os.environ["PATH"]}
        argv = [Path(sys.executable).with_name("ansible-inventory"), "--list", "-i", path]
        listing = json.loads(subprocess.run(argv, input=b"", capture_output=True, env=environment, check=True).stdout)
        variables = listing.pop("_meta")["hostvars"]

        def members(group):
            entry = listing.get(group, {})
            return set(entry.get("hosts", ())).union(*map(members, entry.get("children", ())))

        groups = {*listing, *(child for entry in listing.values() for child in entry.get("children", ()))}
        return {group: members(group) for group in groups - {"ungrouped"}}, variables


@pytest.fixture
def importer(tmp_path):
    return Importer(tmp_path)


@pytest.fixture
def samples():
    if not (folder := os.environ.get("LIFECYCLE_DEVICE_DATA")):
        pytest.skip("LIFECYCLE_DEVICE_DATA names no folder of captures")
    return Path(folder, "inventory")
