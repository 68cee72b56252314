"""Describes the bodies of Redfish requests and errors for the log, without their secrets."""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from lifecycle.access.redfish.documents import at, objects
from lifecycle.host.http import Response

_HIDDEN = "***"
_LONGEST = 20_000
_SECRET_NAME = re.compile(
    r"pass(w|phrase|code)|pwd|pswd|secret|token|credential|community|licen[cs]e|key(?!board)", re.IGNORECASE
)
# The URL of virtual media can hold a login, and its path can be all that protects the image.
_URL = re.compile(r"[a-z][a-z0-9+]{1,15}://\S+", re.IGNORECASE)


class Redaction:
    """Hides the secrets of one request, in its own body and in the error that answers it."""

    def __init__(self, body: Any, headers: Mapping[str, str]) -> None:
        self._body, self._headers = body, headers

    def describe_request(self) -> str:
        return _describe(self._body, [])

    def describe_answer(self, response: Response) -> str:
        """Returns the answer's body. An error often quotes the value that it refuses, so those are hidden too."""
        credentials = [self._headers.get(name, "").rpartition(" ")[2] for name in ("Authorization", "X-Auth-Token")]
        secrets = sorted(filter(None, (*credentials, *_secrets_in(self._body))), key=len, reverse=True)
        document = response.json()
        return _describe(response.text if document is None else document, secrets) if response.body else ""


def message_ids(response: Response) -> str:
    """Returns the identifiers of an error's messages, which quote nothing from the request."""
    error = at(response.json(), "error")
    found = [info.get("MessageId") for info in objects(at(error, "@Message.ExtendedInfo"))] or [at(error, "code")]
    return ", ".join(name for name in found if isinstance(name, str) and re.fullmatch(r"[\w.]{1,100}", name))


def _describe(value: Any, secrets: list[str]) -> str:
    try:
        return json.dumps(_redacted(value, secrets))[:_LONGEST]
    except RecursionError:
        return "a body that is nested too deeply to show"


def _redacted(value: Any, secrets: list[str]) -> Any:
    if isinstance(value, dict):
        return {
            name: _HIDDEN if _SECRET_NAME.search(str(name)) else _redacted(item, secrets)
            for name, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_redacted(item, secrets) for item in value]
    if not isinstance(value, str):
        return _HIDDEN if str(value) in secrets else value
    value = _URL.sub(lambda url: _server_of(url[0]), value)
    for secret in secrets:
        value = value.replace(secret, _HIDDEN)
    return value


def _server_of(url: str) -> str:
    scheme, _, rest = url.partition("://")
    server = re.split(r"[/?#]", rest.rpartition("@")[2], maxsplit=1)[0]
    return f"{scheme}://{server}/{_HIDDEN}"


def _secrets_in(value: Any, is_secret: bool = False) -> list[str]:
    """Returns the values of the attributes whose names suggest a secret, and the secret parts of URLs."""
    if isinstance(value, dict):
        return [
            secret
            for name, item in value.items()
            for secret in _secrets_in(item, is_secret or bool(_SECRET_NAME.search(str(name))))
        ]
    if isinstance(value, list | tuple):
        return [secret for item in value for secret in _secrets_in(item, is_secret)]
    if is_secret:
        return [] if value is None else [str(value)]
    if isinstance(value, str) and _URL.fullmatch(value):
        parts = urlsplit(value)
        return [parts.password or "", parts.path.strip("/"), parts.query]
    return []
