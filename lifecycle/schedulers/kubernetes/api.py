"""Reads and writes Kubernetes objects as JSON, of any kind that the server has."""

import json
import logging
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from lifecycle.errors import TargetError
from lifecycle.host.http import Response
from lifecycle.host.lease import Lease
from lifecycle.host.waiting import poll
from lifecycle.log import logged
from lifecycle.schedulers.kubernetes.connection import Connection

log = logging.getLogger(__name__)

Object = dict[str, Any]
SendThroughWorker = Callable[[str, str, dict[str, Any]], tuple[int, str, bytes]]
"""Has a worker call `KubernetesApi.send`, and returns the status, media type and body of the answer."""
MANAGER = "lifecycle"
_PAGE_SIZE = 500
_THROTTLED_TRIES = 5


class ApiError(TargetError):
    """The server has refused a request. `code` is the HTTP status."""

    def __init__(self, code: int, status: Object) -> None:
        super().__init__(status.get("message") or f"Kubernetes answered with status {code}")
        self.code = code
        self.causes: list[Object] = (status.get("details") or {}).get("causes") or []


@dataclass(frozen=True)
class Kind:
    """A kind of object, with what is needed to build its URLs."""

    api_version: str
    name: str
    plural: str
    is_namespaced: bool

    def path(self, namespace: str | None = None, name: str | None = None) -> str:
        scope = ("namespaces", namespace) if namespace and self.is_namespaced else ()
        parts = (*scope, self.plural, *filter(None, [name]))
        return "/".join((_root_of(self.api_version), *(quote(part, safe="") for part in parts)))


NODE = Kind("v1", "Node", "nodes", False)
POD = Kind("v1", "Pod", "pods", True)
NAMESPACE = Kind("v1", "Namespace", "namespaces", False)


class KubernetesApi:
    """A client for one cluster. Methods raise TargetError, and may be called from any thread."""

    def __init__(
        self, connect: Callable[[], Connection], lease: Lease | None = None, worker: SendThroughWorker | None = None
    ) -> None:
        self._connect, self._lease, self._worker = connect, lease or Lease(), worker
        self._connection: Connection | None = None
        self._lock = threading.Lock()
        self._kinds: dict[tuple[str, str], Kind] = {}

    def close(self) -> None:
        """Closes the connection. The next request reads the credentials again."""
        with self._lock:
            connection, self._connection = self._connection, None
            self._kinds = {}
        if connection:
            connection.close()

    def kind(self, api_version: str, name: str) -> Kind | None:
        """Returns the kind, or None if the server does not have it at this moment."""
        if (api_version, name) not in self._kinds:
            self._kinds |= {(api_version, kind.name): kind for kind in self._kinds_in(api_version, "get")}
        return self._kinds.get((api_version, name))

    def kind_in_any_version(self, api_version: str, name: str) -> Kind | None:
        """Returns the kind in this version or else another, since an object outlives the version it was written in."""
        if (kind := self.kind(api_version, name)) or "/" not in api_version:
            return kind
        group = self._request_or_none("GET", f"/apis/{api_version.partition('/')[0]}") or {}
        kinds = (self.kind(version["groupVersion"], name) for version in group.get("versions", ()))
        return next(filter(None, kinds), None)

    def deletable_kinds(self, but_in_groups: Collection[str]) -> list[Kind]:
        """Returns the kinds whose objects can be deleted as a collection, except those of the given groups."""
        groups = [group for group in self.request("GET", "/apis")["groups"] if group["name"] not in but_in_groups]
        versions = ["v1", *(group["preferredVersion"]["groupVersion"] for group in groups)]
        return [kind for version in versions for kind in self._kinds_in(version, "deletecollection")]

    def get(self, kind: Kind, name: str, namespace: str | None = None) -> Object | None:
        """Returns the object, or None if it does not exist."""
        return self._request_or_none("GET", kind.path(namespace, name))

    def each(self, kind: Kind, namespace: str | None = None, **selectors: str) -> Iterator[Object]:
        """Yields the objects that match the selectors, from all pages."""
        query = {"limit": str(_PAGE_SIZE), **selectors}
        while True:
            page = self.request("GET", kind.path(namespace), query=query)
            yield from page["items"] or ()
            if not page["metadata"].get("continue"):
                return
            query["continue"] = page["metadata"]["continue"]

    def apply(self, kind: Kind, manifest: Object, *, manager: str = MANAGER, dry_run: bool = False) -> Object:
        """Applies a manifest server-side, and takes over its fields from any other manager. Returns the object."""
        metadata = manifest["metadata"]
        query = {"fieldManager": manager, "force": "true", "fieldValidation": "Strict"}
        query |= {"dryRun": "All"} if dry_run else {}
        path = kind.path(metadata.get("namespace"), metadata["name"])
        return self.request("PATCH", path, manifest, query, "application/apply-patch+yaml")

    def merge(
        self, kind: Kind, name: str, patch: Object, *, namespace: str | None = None, dry_run: bool = False
    ) -> Object:
        """Sends a JSON merge patch, and returns the object."""
        query = {"fieldManager": MANAGER} | ({"dryRun": "All"} if dry_run else {})
        return self.request("PATCH", kind.path(namespace, name), patch, query, "application/merge-patch+json")

    def delete(self, kind: Kind, found: Object) -> None:
        """Deletes exactly this object, and not a later one with its name. One that is already gone is no error."""
        metadata = found["metadata"]
        options = {"preconditions": {"uid": metadata["uid"]}, "propagationPolicy": "Background"}
        self._request_or_none("DELETE", kind.path(metadata.get("namespace"), metadata["name"]), options)

    def request(
        self,
        method: str,
        path: str,
        body: Object | None = None,
        query: Mapping[str, str] | None = None,
        content_type: str = "application/json",
    ) -> Object:
        """Returns the answer's JSON. Raises ApiError if the server refuses the request."""
        content = None if body is None else json.dumps(body, ensure_ascii=False).encode()
        response = poll(
            lambda: self.send(method, path, content=content, query=query, content_type=content_type),
            until=lambda response: not _is_throttled(response),
            every=1,
            attempts=_THROTTLED_TRIES,
        )
        answer = response.json()
        if not isinstance(answer, dict):
            answer = {"message": " ".join(response.text.split())[:200]}
            if response.ok:
                raise TargetError(f"{path} did not answer as Kubernetes would: {answer['message']}")
        if not response.ok:
            raise ApiError(response.status, answer)
        return answer

    def send(
        self,
        method: str,
        path: str,
        *,
        content: bytes | None = None,
        query: Mapping[str, str] | None = None,
        content_type: str = "application/json",
    ) -> Response:
        """Sends one request, and returns the answer. Of all statuses, only a refused login raises TargetError."""
        self._lease.wait()
        if self._worker:
            with logged(log, "Kubernetes (through a worker)", f"{method} {path}") as exchange:
                options = {"content": content, "query": query, "content_type": content_type}
                status, media_type, body = self._worker(method, path, options)
                exchange.result = f"HTTP {status}, {len(body)} bytes"
            return Response(status, {"Content-Type": media_type}, body)
        with self._lock:
            connection = self._connection = self._connection or self._connect()
        try:
            response = connection.send(method, path, content, query, content_type)
            if response.status == 401:
                raise TargetError(f"Kubernetes at {connection.server} does not accept the credentials")
        except TargetError:
            self.close()
            raise
        return response

    def _kinds_in(self, api_version: str, verb: str) -> list[Kind]:
        try:
            listing = self._request_or_none("GET", _root_of(api_version)) or {}
        except ApiError as error:
            raise ApiError(error.code, {"message": f"{api_version}: {error}"}) from None
        return [
            Kind(api_version, resource["kind"], resource["name"], resource["namespaced"])
            for resource in listing.get("resources", ())
            if "/" not in resource["name"] and verb in resource["verbs"]
        ]

    def _request_or_none(self, method: str, path: str, body: Object | None = None) -> Object | None:
        """Does the same as `request`, but returns None for the status 404."""
        try:
            return self.request(method, path, body)
        except ApiError as error:
            if error.code != 404:
                raise
            return None


def _is_throttled(response: Response) -> bool:
    # A refused eviction has this status too, but comes as JSON.
    return response.status == 429 and "json" not in response.headers.get("Content-Type", "")


def _root_of(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
