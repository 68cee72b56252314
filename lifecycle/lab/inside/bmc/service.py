"""Handles the Redfish requests to one BMC."""

import base64
import http.client
import secrets
import threading
from functools import lru_cache
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit

from lifecycle.lab.inside.bmc import parts, protocol, resources
from lifecycle.lab.inside.bmc.protocol import RedfishError, Request, Response
from lifecycle.lab.inside.bmc.shapes import ROOT, Document, by_path
from lifecycle.lab.inside.firmware import Firmware
from lifecycle.lab.inside.machine import Machine
from lifecycle.lab.spec import GATEWAY, Bmc, Hardware

_APPLY_TIME = "@Redfish.SettingsApplyTime"


@lru_cache(maxsize=64)
def _inventory(hardware_file: str) -> tuple[Hardware, dict[str, Document]]:
    """Returns the hardware and its documents. They depend only on the file's text, so they are cached."""
    hardware = Hardware.parse(hardware_file)
    return hardware, by_path(parts.documents(hardware))


class RedfishService:
    """One BMC's sessions, and its actions on the server."""

    def __init__(self, bmc: Bmc, machine: Machine, firmware: Firmware, hardware: Path, gateway_address: str) -> None:
        self._bmc = bmc
        self._machine = machine
        self._firmware = firmware
        self._hardware = hardware
        self._gateway_address = gateway_address
        self._session_paths: dict[str, str] = {}
        self._patching = threading.Lock()
        self._operations = {
            ("PATCH", resources.BIOS_SETTINGS): self._set_bios,
            ("PATCH", parts.SYSTEM): self._set_boot_override,
            ("POST", resources.RESET): self._reset,
            ("POST", resources.INSERT_MEDIA): self._insert_medium,
            ("POST", resources.EJECT_MEDIA): self._eject_medium,
        }

    def respond(self, request: Request) -> Response:
        route = (request.method, request.path)
        if route == ("GET", ROOT):
            return protocol.read(request, {ROOT: resources.service_root()})
        if route == ("POST", resources.SESSIONS):
            return self._log_in(request.body)
        self._authenticate(request)
        if route in self._operations:
            self._operate(request)
            return Response(HTTPStatus.NO_CONTENT)
        for token, path in self._session_paths.copy().items():
            if route == ("DELETE", path):
                self._session_paths.pop(token, None)
                return Response(HTTPStatus.NO_CONTENT)
        documents = self._documents()
        if request.path not in documents:
            raise RedfishError(f"There is no resource at {request.path}.", HTTPStatus.NOT_FOUND)
        if request.method != "GET":
            raise RedfishError(f"{request.path} does not take {request.method}.", HTTPStatus.METHOD_NOT_ALLOWED)
        return protocol.read(request, documents)

    def _documents(self) -> dict[str, Document]:
        hardware, of_parts = _inventory(self._hardware.read_text())
        sessions = [resources.session(path, self._bmc.user) for path in self._session_paths.copy().values()]
        return of_parts | resources.documents(hardware, self._firmware, self._machine.powered, sessions)

    def _operate(self, request: Request) -> None:
        operation = self._operations[request.method, request.path]
        if request.path.startswith(resources.CD) and resources.CD not in self._documents():
            raise RedfishError(f"There is no resource at {request.path}.", HTTPStatus.NOT_FOUND)
        if request.method != "PATCH":
            operation(request.body)
            return
        with self._patching:
            is_required = request.path == resources.BIOS_SETTINGS
            protocol.check_if_match(request, self._documents()[request.path], is_required=is_required)
            operation(request.body)

    def _authenticate(self, request: Request) -> None:
        if request.token in self._session_paths:
            return
        try:
            login = base64.b64decode(request.authorization.removeprefix("Basic ")).decode()
        except ValueError:
            login = ""
        user, _, password = login.partition(":")
        self._check_password(user, password)

    def _check_password(self, user: str, password: str) -> None:
        if not self._bmc.accepts(user, password):
            raise RedfishError("The user name or password is wrong.", HTTPStatus.UNAUTHORIZED)

    def _log_in(self, body: Document) -> Response:
        self._check_password(str(body.get("UserName")), str(body.get("Password")))
        token, path = secrets.token_hex(16), f"{resources.SESSIONS}/{secrets.token_hex(4)}"
        self._session_paths[token] = path
        headers = {"X-Auth-Token": token, "Location": path}
        return Response(HTTPStatus.CREATED, resources.session(path, self._bmc.user), headers)

    def _set_boot_override(self, body: Document) -> None:
        boot = body.get("Boot")
        if set(body) != {"Boot"} or not isinstance(boot, dict):
            raise RedfishError("Only Boot can be changed.")
        for name, value in boot.items():
            if value not in resources.BOOT_CHOICES.get(name, ()):
                raise RedfishError(f"{name} cannot be set to {value}.")
        firmware = self._firmware
        firmware.override_target = boot.get("BootSourceOverrideTarget", firmware.override_target)
        firmware.override_enabled = boot.get("BootSourceOverrideEnabled", firmware.override_enabled)

    def _set_bios(self, body: Document) -> None:
        attributes = body.get("Attributes")
        if set(body) - {"Attributes", _APPLY_TIME} or not isinstance(attributes, dict):
            raise RedfishError("Only Attributes can be changed.")
        apply_time = body.get(_APPLY_TIME, {})
        if not isinstance(apply_time, dict) or apply_time.get("ApplyTime", "OnReset") != "OnReset":
            raise RedfishError("ApplyTime must be OnReset.")
        try:
            self._firmware.bios.stage(attributes)
        except ValueError as error:
            raise RedfishError(str(error)) from error

    def _reset(self, body: Document) -> None:
        actions = {
            "On": self._machine.power_on,
            "ForceOff": self._machine.force_off,
            "GracefulShutdown": self._machine.shut_down,
            "ForceRestart": self._machine.force_restart,
            "GracefulRestart": self._machine.restart,
        }
        if body.get("ResetType") not in resources.RESET_TYPES:
            raise RedfishError(f"ResetType must be one of {', '.join(resources.RESET_TYPES)}.")
        actions[body["ResetType"]]()

    def _insert_medium(self, body: Document) -> None:
        url = str(body.get("Image", ""))
        try:
            status = self._head(url)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise RedfishError(f"The image at {url} cannot be fetched: {error}.") from error
        if status != HTTPStatus.OK:
            raise RedfishError(f"The image at {url} cannot be fetched: HTTP status {status}.")
        self._firmware.medium = url

    def _eject_medium(self, body: Document) -> None:
        self._firmware.medium = None

    def _head(self, url: str) -> int:
        parts = urlsplit(url)
        if parts.scheme != "http" or not parts.hostname:
            raise ValueError("this BMC takes only http:// URLs")
        host = self._gateway_address if parts.hostname == GATEWAY else parts.hostname
        connection = http.client.HTTPConnection(host, parts.port, timeout=5)
        try:
            connection.request("HEAD", parts.path or "/")
            return connection.getresponse().status
        finally:
            connection.close()
