"""Gives a server as sushy's System, which knows how each vendor handles virtual media and boot overrides."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import sushy
from sushy.resources.system.system import System

from lifecycle.access.redfish.channel import Answer
from lifecycle.access.redfish.client import Redfish
from lifecycle.errors import TargetError

logging.getLogger("sushy").addHandler(logging.NullHandler())

_Headers = Mapping[str, str | None] | None
_PRECONDITION_FAILED = 412


@contextlib.contextmanager
def sushy_system(redfish: Redfish) -> Iterator[Any]:
    """Yields the host's System. sushy's errors leave the block as TargetError."""
    try:
        yield System(_Connector(redfish), redfish.host()["@odata.id"], redfish.service.get("RedfishVersion"))
    except sushy.exceptions.SushyError as error:
        raise TargetError(str(error)) from None


class _Response:
    """An answer with the attributes that sushy reads."""

    def __init__(self, answer: Answer) -> None:
        self._answer = answer
        self.status_code, self.headers, self.content = answer.status, answer.headers, answer.body

    def json(self) -> Any:
        if (document := self._answer.json()) is None:
            raise ValueError("its answer is not JSON")
        return document


class _Connector:
    """Has the public methods of sushy's Connector, and sends their requests through our login, pins and retries."""

    def __init__(self, redfish: Redfish) -> None:
        self._redfish = redfish

    def get(self, path: str = "", data: Any = None, headers: _Headers = None, **_: Any) -> _Response:
        return self._send("GET", path, data, headers)

    def post(self, path: str = "", data: Any = None, headers: _Headers = None, **_: Any) -> _Response:
        return self._send("POST", path, data, headers)

    def put(self, path: str = "", data: Any = None, headers: _Headers = None, **_: Any) -> _Response:
        return self._send("PUT", path, data, headers)

    def delete(self, path: str = "", data: Any = None, headers: _Headers = None, **_: Any) -> _Response:
        return self._send("DELETE", path, data, headers)

    def patch(
        self, path: str = "", data: Any = None, headers: _Headers = None, etag: str | None = None, **_: Any
    ) -> _Response:
        """Some BMCs refuse their own ETag. As sushy does, it then tries the strong form, and at last none."""
        if not etag:
            return self._send("PATCH", path, data, headers)
        for form in dict.fromkeys((etag, etag.removeprefix("W/"))):
            try:
                return self._send("PATCH", path, data, {**(headers or {}), "If-Match": form})
            except sushy.exceptions.HTTPError as error:
                if form == etag and error.status_code != _PRECONDITION_FAILED:
                    raise
        return self._send("PATCH", path, data, {**(headers or {}), "If-Match": None})

    def _send(self, method: str, path: str, data: Any, headers: _Headers) -> _Response:
        sent = {name: value for name, value in (headers or {}).items() if value}
        response = _Response(self._redfish.request(method, path, data, sent))
        sushy.exceptions.raise_for_response(method, path, response)
        return response
