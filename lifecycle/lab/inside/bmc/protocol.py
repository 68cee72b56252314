"""Implements the Redfish rules that hold for every resource: errors, ETags and `$expand`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

from lifecycle.lab.inside.bmc.shapes import Document, etag

_EXPAND = re.compile(r"[.*~](\(\$levels=1\))?")


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: dict[str, str]
    body: Document
    authorization: str
    token: str
    if_match: str
    if_none_match: str


@dataclass(frozen=True)
class Response:
    status: HTTPStatus
    document: Document | None = None
    headers: dict[str, str] = field(default_factory=dict)


class RedfishError(Exception):
    """The BMC refuses a request, and sends this error as its answer."""

    def __init__(self, message: str, status: HTTPStatus = HTTPStatus.BAD_REQUEST) -> None:
        super().__init__(message)
        self.response = Response(status, error_document(message))


def error_document(message: str) -> Document:
    details = [{"MessageId": "Base.1.0.GeneralError", "Message": message}]
    return {"error": {"code": "Base.1.0.GeneralError", "message": message, "@Message.ExtendedInfo": details}}


def read(request: Request, documents: Mapping[str, Document]) -> Response:
    """Answers a GET request."""
    document = documents[request.path]
    for name, value in request.query.items():
        if name == "$expand" and _EXPAND.fullmatch(value):
            document = _expanded(document, documents, value[0])
        elif name.startswith("$"):
            raise RedfishError(f"This BMC does not support {name}={value}.", HTTPStatus.NOT_IMPLEMENTED)
    tag = etag(document)
    if _matches(request.if_none_match, tag):
        return Response(HTTPStatus.NOT_MODIFIED, headers={"ETag": tag})
    return Response(HTTPStatus.OK, document | {"@odata.etag": tag}, {"ETag": tag})


def check_if_match(request: Request, document: Document, *, is_required: bool) -> None:
    """Raises RedfishError if the request's If-Match is out of date, or is required and missing."""
    if not request.if_match and is_required:
        raise RedfishError(f"A change of {request.path} needs If-Match.", HTTPStatus.PRECONDITION_REQUIRED)
    if request.if_match and not _matches(request.if_match, etag(document)):
        raise RedfishError(f"{request.path} has changed since it was read.", HTTPStatus.PRECONDITION_FAILED)


def _matches(header: str, tag: str) -> bool:
    return any(candidate.strip().removeprefix("W/") in (tag, "*") for candidate in header.split(","))


def _expanded(value: Any, documents: Mapping[str, Document], which: str, in_links: bool = False) -> Any:
    """Expands links: `~` those under Links, `.` all others, and `*` both. Annotations are left alone."""
    if isinstance(value, list):
        return [_expanded(item, documents, which, in_links) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {"@odata.id"}:
        return documents.get(value["@odata.id"], value) if which in ("*", "~" if in_links else ".") else value
    return {
        name: item if name.startswith("@") else _expanded(item, documents, which, in_links or name == "Links")
        for name, item in value.items()
    }
