"""A BMC on loopback that serves a dict of resources or a capture, and records what it is asked."""

import atexit
import base64
import contextlib
import copy
import functools
import hashlib
import json
import os
import secrets
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

from lifecycle.access.bmc import Bmcs
from lifecycle.access.transport import Transport
from lifecycle.errors import TargetError
from lifecycle.site.loader import load_site
from lifecycle.site.references import References
from tests.commands import SiteFolder

DEVICES = Path(os.environ.get("LIFECYCLE_DEVICE_DATA", "unset"))
CAPTURES = json.loads((DEVICES / "expected.json").read_text())["redfish"] if DEVICES.is_dir() else {}
ROOT = "/redfish/v1"
USER, PASSWORD = "admin", "open sesame"
OK = {"State": "Enabled", "Health": "OK"}
RESET_TYPES = ["On", "ForceOff", "GracefulShutdown", "GracefulRestart", "ForceRestart"]


def refusal(status, message_id, message=None):
    details = {"MessageId": message_id} | ({"Message": message} if message else {})
    return status, {"error": {"@Message.ExtendedInfo": [details]}}, {}


# What BMCs answer for a while after a power change.
NOT_READY = {
    "idrac10": refusal(409, "Base.1.18.ActionParameterValueConflict", "The parameter is in conflict."),
    "idrac9": refusal(500, "IDRAC.2.8.SYS518", "iDRAC is currently unable to display any information."),
    "ilo": refusal(400, "iLO.2.15.InvalidOperationForSystemState"),
}
IN_POST = refusal(400, "iLO.2.15.UnableToModifyDuringSystemPOST")


def capture(name):
    """Returns the resources of a capture. `name` is a key of CAPTURES."""
    return json.loads((DEVICES / name).read_text())


def link(path):
    return {"@odata.id": f"{ROOT}/{path}"}


def collection(path, members):
    """The collection and its members, which are given by their ids."""
    return {path: {"Members": [link(f"{path}/{name}") for name in members]}} | {
        f"{path}/{name}": {"@odata.type": "#Member", "Id": name} | body for name, body in members.items()
    }


def small_server(more=None, *, root=None, bios=None, **host):
    """One system in one chassis, with a BIOS and sessions. Paths are relative to the service root."""
    system = {
        "Model": "G2",
        "SerialNumber": "S1",
        "BiosVersion": "1.10",
        "PowerState": "On",
        "Status": OK,
        "Bios": link("Systems/1/Bios"),
        "Boot": {},
        "Links": {"Chassis": [link("Chassis/1")]},
        "Actions": {
            "#ComputerSystem.Reset": {
                "target": f"{ROOT}/Systems/1/Actions/ComputerSystem.Reset",
                "ResetType@Redfish.AllowableValues": RESET_TYPES,
            }
        },
    }
    service = {"Systems": link("Systems"), "Chassis": link("Chassis"), "Links": {"Sessions": link("Sessions")}}
    return {
        "": service | (root or {}),
        **collection("Systems", {"1": system | host}),
        **collection("Chassis", {"1": {"ChassisType": "RackMount"}}),
        "Systems/1/Bios": {
            "Attributes": {"Sriov": "Disabled"} if bios is None else bios,
            "@Redfish.Settings": {"SettingsObject": link("Systems/1/Bios/Settings")},
        },
        "Systems/1/Bios/Settings": {"Attributes": {}},
        **(more or {}),
    }


def _key(path):
    path, mark, query = unquote(path if path.startswith("/") else f"{ROOT}/{path}").partition("?")
    return path.lower().rstrip("/") + mark + query


class LoopbackBmc(ThreadingHTTPServer):
    """`bmc[path]` is a resource, which a test may change. Paths are looked up without case or trailing slash.

    `expand` is "honour", "ignore" or "refuse". `intercept(method, path)` may return (status, body, headers) to answer
    with in place of the resource. `after_power_off` are the answers to the resets that follow each power-off.
    """

    def __init__(self, resources, *, expand="honour", password=PASSWORD):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.resources = {_key(path): body for path, body in copy.deepcopy(resources).items()}
        self.expand, self.password = expand, password
        self.intercept = lambda method, path: None
        self.requests, self.statuses, self.resets, self.patches = [], [], [], []
        self.sessions, self.connections = set(), set()
        self.logins = self.refusals = 0
        self.after_power_off, self._settling = [], []
        self._serving = threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True)
        self._serving.start()

    def __getitem__(self, path):
        return self.resources[_key(path)]

    def __setitem__(self, path, body):
        self.resources[_key(path)] = body

    def __delitem__(self, path):
        del self.resources[_key(path)]

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        """Stops the BMC, which then refuses connections."""
        self.shutdown()
        self.server_close()
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def handle_error(self, *_):
        """Ignores errors, because clients hang up in the middle of answers."""

    def boot(self, system):
        """Applies the pending BIOS settings."""
        bios = self.resources.get(_key(system.get("Bios", {}).get("@odata.id", "none")), {})
        if settings := self.resources.get(_key(_settings_path(bios))):
            bios["Attributes"] |= settings.get("Attributes") or {}

    def respond(self, method, target, headers, body):
        if answer := self.intercept(method, target):
            return answer
        path, _, query = _key(target).partition("?")
        sessions = _key(self[ROOT].get("Links", {}).get("Sessions", {}).get("@odata.id", "none"))
        if (method, path) == ("POST", sessions):
            return self._log_in(body, sessions)
        basic = "Basic " + base64.b64encode(f"{USER}:{self.password}".encode()).decode()
        if path != ROOT and headers["X-Auth-Token"] not in self.sessions and headers["Authorization"] != basic:
            self.refusals += bool(headers["Authorization"])
            return 401, None, {}
        if method == "DELETE" and path.rpartition("/")[2] in self.sessions:
            self.sessions.remove(path.rpartition("/")[2])
            return 204, None, {}
        if method == "POST":
            return self._reset(path, body)
        expands = query.startswith("$expand")
        resource = self.resources.get(path if expands else _key(target))
        if resource is None or (expands and self.expand == "refuse"):
            return 404 if resource is None else 501, None, {}
        etag = f'"{hashlib.sha256(json.dumps(resource).encode()).hexdigest()[:16]}"'
        if method == "PATCH":
            return self._patch(path, body) if headers["If-Match"] == etag else (412, None, {})
        if expands and self.expand == "honour" and resource.get("Members"):
            members = [member | self.resources.get(_key(member["@odata.id"]), {}) for member in resource["Members"]]
            resource = resource | {"Members": members}
        return (304, None, {}) if headers["If-None-Match"] == etag else (200, resource, {"ETag": etag})

    def _log_in(self, body, sessions):
        if body != {"UserName": USER, "Password": self.password}:
            self.refusals += 1
            return 401, None, {}
        self.logins += 1
        self.sessions.add(token := secrets.token_hex(8))
        return 201, {}, {"X-Auth-Token": token, "Location": f"{self.url}{sessions}/{token}"}

    def _patch(self, path, body):
        owners = [document for document in self.resources.values() if _key(_settings_path(document)) == path]
        if not owners or not body["Attributes"].keys() <= owners[0]["Attributes"].keys():
            return 400, {"error": {"message": "There is no such attribute."}}, {}
        self.patches.append(body)
        self.resources[path]["Attributes"] = (self.resources[path].get("Attributes") or {}) | body["Attributes"]
        return 204, None, {}

    def _reset(self, path, body):
        system = self.resources.get(path.removesuffix("/actions/computersystem.reset"))
        if system is None:
            return 404, None, {}
        kind = body["ResetType"]
        if kind not in system["Actions"]["#ComputerSystem.Reset"].get("ResetType@Redfish.AllowableValues", [kind]):
            return 400, {"error": {"message": "That reset type is not supported."}}, {}
        if self._settling:
            return self._settling.pop(0)
        self.resets.append(kind)
        system["PowerState"] = "Off" if kind in ("ForceOff", "GracefulShutdown") else "On"
        if system["PowerState"] == "On":
            self.boot(system)
        else:
            self._settling = list(self.after_power_off)
        return 204, None, {}


def _settings_path(resource):
    settings = resource.get("@Redfish.Settings", {}) if isinstance(resource, dict) else {}
    return settings.get("SettingsObject", {}).get("@odata.id", "none")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        try:
            super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def do_GET(self):
        sent = self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.server.requests.append((self.command, self.path))
        status, body, headers = self.server.respond(self.command, self.path, self.headers, json.loads(sent or "null"))
        self.server.statuses.append(status)
        data = body if isinstance(body, bytes) else b"" if body is None else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **headers}.items():
            self.send_header(name, value)
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_PATCH = do_DELETE = do_GET

    def log_message(self, *_):
        pass


@functools.cache
def _refusing_port():
    """Holds a port without listening on it, so that every connection to it is refused."""
    held = socket.socket()
    held.bind(("", 0))
    atexit.register(held.close)
    return held.getsockname()[1]


def site_with(folder, *bmcs, **more):
    """A site whose nodes n1, n2... have these BMCs, and refuse SSH."""
    nodes = {
        f"n{number}": {
            "address": f"127.0.{number // 250}.{number % 250 + 1}",
            "ssh": {"port": _refusing_port()},
            "bmc": {"url": bmc.url, "user": USER, "password": "env:BMC_PASSWORD"},
        }
        for number, bmc in enumerate(bmcs, 1)
    }
    site = SiteFolder(folder, BMC_PASSWORD=PASSWORD, HOME=str(folder))
    return site.write(site=json.dumps({"name": "x", "nodes": nodes} | more))


@contextlib.contextmanager
def connected(folder, *bmcs, **more):
    """The product's `Bmcs` for such a site, in this process. Its `transport` is there for scans."""
    site_with(folder, *bmcs, **more)
    (folder / "password").write_text(PASSWORD)
    file = folder / "inventory/site.yaml"
    file.write_text(file.read_text().replace("env:BMC_PASSWORD", f"file:{folder / 'password'}"))
    site, diagnostics = load_site(folder, {})
    assert not diagnostics
    with (
        contextlib.closing(Transport(site)) as transport,
        contextlib.closing(Bmcs(site, transport, References(site.root))) as access,
    ):
        access.transport = transport
        yield access


def on(access, work, *arguments):
    """Returns `work(redfish, *arguments)` for n1, or raises its error."""
    result = access.each(["n1"], lambda _, redfish: work(redfish, *arguments))["n1"]
    if isinstance(result, TargetError):
        raise result
    return result
