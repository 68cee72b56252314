"""Sends single Redfish requests to one BMC, and logs them without their secrets."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lifecycle.access.errors import UnresponsiveError
from lifecycle.access.redfish.documents import at, objects, request_target
from lifecycle.access.redfish.errors import UnreadableError
from lifecycle.access.redfish.redaction import Redaction, message_ids
from lifecycle.host import http
from lifecycle.units import MIB

MAX_BODY = 16 * MIB
_HEADERS = {"Accept": "application/json", "OData-Version": "4.0"}
# iDRAC's and iLO's messages for a request that comes too soon after a power change.
_NOT_READY = re.compile(rb"SYS518|InvalidOperationForSystemState|UnableToModifyDuringSystemPOST")


@dataclass(frozen=True)
class Answer(http.Response):
    """A BMC's answer, with any status."""

    @property
    def is_not_ready(self) -> bool:
        """Whether the BMC says that it has done nothing, and may accept the same request later."""
        return not self.ok and bool(_NOT_READY.search(self.body))

    @property
    def complaint(self) -> str:
        """The status and the BMC's error messages, in one line."""
        error = at(self.json(), "error")
        details = [info.get("Message") or info.get("MessageId") for info in objects(at(error, "@Message.ExtendedInfo"))]
        text = " ".join(" ".join(str(detail) for detail in details or [at(error, "message")] if detail).split())
        return f"HTTP {self.status} ({text[:300]})" if text else f"HTTP {self.status}"


class Channel:
    """One connection to a BMC, which is opened when it is needed and kept until `close`."""

    def __init__(self, client: http.SocketClient) -> None:
        self._client = client

    def send(
        self, method: str, link: str, headers: Mapping[str, str], body: Any, timeout: float, *, is_secret: bool = False
    ) -> Answer:
        """Returns the answer, whatever its status. Raises SilentBmcError or UnreadableError if there is none.

        `is_secret` marks a login or logout. Its body is not logged, and neither is a session's path, which some BMCs
        build from the token.
        """
        path, redaction = request_target(link), Redaction(body, headers)

        def describe_error(response: http.Response) -> str:
            if response.status < 400:
                return ""
            return message_ids(response) if is_secret else redaction.describe_answer(response)

        try:
            response = self._client.request(
                method,
                path,
                timeout=timeout,
                headers={**_HEADERS, **headers},
                json=body,
                max_bytes=MAX_BODY,
                log_path="its session" if is_secret and method == "DELETE" else None,
                log_body="" if is_secret or body is None else redaction.describe_request(),
                log_answer=describe_error,
            )
        except (http.HttpTimeoutError, http.ConnectionLostError) as error:
            raise UnresponsiveError(str(error)) from None
        except http.HttpError as error:
            raise UnreadableError(f"{path}: {error}") from None
        return Answer(response.status, response.headers, response.body)

    def close(self) -> None:
        self._client.close()
