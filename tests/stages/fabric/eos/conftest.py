import contextlib
import json
import socket

import pytest

from lifecycle.compile.catalog import installed_stages
from lifecycle.engine.workspace import open_workspace
from lifecycle.sdk.events import Events
from lifecycle.stages.fabric.platforms import with_drivers
from tests.access.https import PASSWORD, USER, ApiServer
from tests.commands import SiteFolder


class EosSite(SiteFolder):
    """Its switches are stand-ins on loopback. Its nodes are at a port of ours on which nothing listens."""

    def __init__(self, root, stack):
        super().__init__(root)
        self._stack, self.servers = stack, {}

    def serve(self, *switches, trusted=True):
        declared = {}
        for switch in switches:
            server = self.servers[switch.name] = self._stack.enter_context(ApiServer(self.root, switch.answer))
            api = {"user": USER, "password": "env:SWITCH_PASSWORD", "port": server.server_port}
            api |= {"ca": f"api{server.server_port}.crt"} if trusted else {}
            (self.root / f"api{server.server_port}.crt").write_bytes(server.certificate)
            role = switch.name.rstrip("0123456789")
            declared[switch.name] = {"address": "127.0.0.1", "role": role, "platform": "eos", "api": api}
        nodes = {
            f"gpu0{number}": {"address": "127.0.0.1", "groups": ["gpu"], "ssh": {"port": self._closed_port()}}
            for number in range(1, 5)
        }
        return self.write(site=json.dumps({"name": "pod1", "nodes": nodes, "switches": declared}))

    def _closed_port(self):
        closed = self._stack.enter_context(socket.socket())
        closed.bind(("127.0.0.1", 0))
        return closed.getsockname()[1]

    def state(self):
        return b"".join(each.read_bytes() for each in (self.root / ".lifecycle").rglob("*") if each.is_file())

    @contextlib.contextmanager
    def driven(self, switch):
        """Gives a function that does some work with the real driver, in a Nornir task."""
        self.serve(switch)
        with open_workspace(self.root, installed_stages(), Events()) as workspace:

            def drive(work):
                result = with_drivers(workspace.env, [switch.name], work)[switch.name]
                if isinstance(result, Exception):
                    raise result
                return result

            yield drive


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("SWITCH_PASSWORD", PASSWORD)
    with contextlib.ExitStack() as stack:
        yield EosSite(tmp_path, stack)
